//===- WeightSource.h - Where a product's weight is stored ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_WEIGHTSOURCE_H
#define WEFT_LIB_TARGET_CPU_WEIGHTSOURCE_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft::cpu {

/// A weight as some columns of a stored matrix, which may be narrower.
struct WeightSource {
  Value matrix;
  /// The matrix is [columns, depth].
  bool isTransposed;
  /// Null for 0. Only a loop's slices start elsewhere: they share one packing.
  Value firstColumn;
};

WeightSource findWeightSource(LinearOp op);
/// The table's rows count as columns, as they do in a tied head.
WeightSource findWeightSource(EmbeddingOp op);

/// Returns true if `value` is a weight or a constant.
bool isStored(Value value);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_WEIGHTSOURCE_H
