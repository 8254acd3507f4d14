//===- Lowering.h - Primitives in upstream dialects -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LINALG_LOWERING_H
#define WEFT_LINALG_LOWERING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Returns the element type that upstream dialects use for `element`.
Type getSignlessType(Type element);

/// Applies a scalar function. `source` is the type of the last operand and
/// `target` that of the result, both as the weft dialect spells them.
Value emitScalar(ImplicitLocOpBuilder &b, ScalarKind kind, Type source,
                 Type target, ValueRange operands);

Value emitConstant(ImplicitLocOpBuilder &b, TypedAttr value);

/// Rewrites sums of 16-bit floats as sums in f32 between casts, which
/// `lowerPrimitive` requires. A target that `keepsMatmuls` sums those in f32
/// itself.
void widenSums(func::FuncOp function, bool keepsMatmuls = false);

/// Computes the result of a primitive into the tensor `init`, from operands of
/// signless types. Indices are not checked.
Value lowerPrimitive(ImplicitLocOpBuilder &b, SizedOp op, ValueRange operands,
                     Value init);

/// An operand that holds indices, and the axis of the input that they address.
struct IndexedAxis {
  unsigned operand;
  int64_t axis;
};
SmallVector<IndexedAxis> getIndexedAxes(Operation *op);

/// Returns "node 'NAME': " for a message about `op`, or nothing.
std::string getNodePrefix(Operation *op);

} // namespace mlir::weft

#endif // WEFT_LINALG_LOWERING_H
