//===- View.h - Tensors as strided parts of buffers -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_VIEW_H
#define WEFT_EXEC_VIEW_H

#include "weft/Dialect/SizeExpr.h"

namespace mlir::weft::exec {

/// Reshapes, transposes, slices and broadcasts only make another view. Offsets
/// and strides count elements, and are never negative.
struct View {
  Value buffer;
  Type element;
  SizeExpr offset;
  Shape sizes, strides;

  static View getDense(Value buffer, Type element, ArrayRef<SizeExpr> sizes);

  int64_t getRank() const { return sizes.size(); }
  /// Returns the view of rank 0 at the first element.
  View getAddress() const { return {buffer, element, offset, {}, {}}; }
  bool isDense() const;
  bool operator==(const View &other) const {
    return buffer == other.buffer && offset == other.offset &&
           sizes == other.sizes && strides == other.strides;
  }
  bool hasDenseRows() const { return sizes.back() == 1 || strides.back() == 1; }

  /// Returns nothing if the elements would have to move.
  std::optional<View> reshape(ArrayRef<SizeExpr> shape) const;
  /// Repeats along new leading axes and axes of size 1.
  View broadcast(ArrayRef<SizeExpr> shape) const;
  View transpose(ArrayRef<int64_t> permutation) const;
  View slice(int64_t axis, const SizeExpr &start, const SizeExpr &count,
             int64_t step = 1) const;
  /// Gives size 1 to each axis that only repeats.
  View withoutRepeats() const;
};

/// Gives views of one shape the lowest rank that they can share.
void mergeAxes(MutableArrayRef<View> views);

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_VIEW_H
