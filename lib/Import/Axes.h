//===- Axes.h - Axes that are given as tensors ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most models give constants. Where axes depend on data, only their number is
// fixed, and the sizes that follow from them are computed when the model runs.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_AXES_H
#define WEFT_LIB_IMPORT_AXES_H

#include "Node.h"

namespace mlir::weft {

/// Returns true if input `index` holds numbers that are not constant.
bool isComputed(Node &node, unsigned index);

class ComputedAxes {
public:
  /// A run ends with an error unless all `axes` exist in `rank`.
  ComputedAxes(Node &node, Value axes, int64_t rank);

  /// Returns a number for every axis: one of `values` for those that are named,
  /// and otherwise that of `defaults`.
  Value spread(Value values, Value defaults);
  /// Returns the sizes of the axes that are not named.
  Shape drop(ArrayRef<SizeExpr> shape);
  /// Returns `shape` with a 1 at each named axis.
  Shape insert(ArrayRef<SizeExpr> shape);
  /// Splits each axis in two, so that the odd ones hold the named axes.
  Shape separate(ArrayRef<SizeExpr> shape);

private:
  Node &node;
  TensorBuilder &b;
  int64_t rank, count;
  Value axes, isNamed;
};

/// A tensor seen as [before, length, after] around one of its axes.
struct AxisCut {
  SizeExpr axis, before, length, after;
};

/// Reads the one axis of `x` that input `index`, or the attribute `axis`,
/// names.
AxisCut readAxis(Node &node, Value x, unsigned index, int64_t fallback);

/// Returns `sizes` as an i64 vector.
Value listSizes(TensorBuilder &b, ArrayRef<SizeExpr> sizes);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_AXES_H
