//===- Masks.h - Finding masks by data flow -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PRECISION_MASKS_H
#define WEFT_LIB_TRANSFORMS_PRECISION_MASKS_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Tells scores, which come from some product, from masks, which do not.
class MaskFinder {
public:
  explicit MaskFinder(func::FuncOp function);

  bool comesFromProduct(Value value) const { return computed.contains(value); }

  /// Returns true for a softmax, an attention, or the exponential of scores.
  bool takesMasks(Operation *op) const {
    auto composite = dyn_cast<PrecisionOp>(op);
    return (composite && composite.takesMasks()) ||
           (isa<ExpOp>(op) && comesFromProduct(op->getOperand(0)));
  }

  /// Returns the operands by which masks and biases reach such an op's scores.
  SmallVector<OpOperand *> findMasks(Operation *consumer) const;

private:
  DenseSet<Value> computed;
};

/// Computes in f32 the masks that would overflow a 16-bit type. With
/// `onlyInfinite`, a mask that needs a score's help to overflow is left.
void repairMasks(func::FuncOp function, bool onlyInfinite);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PRECISION_MASKS_H
