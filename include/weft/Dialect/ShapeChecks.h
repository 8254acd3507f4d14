//===- ShapeChecks.h - Parts of shape rules ---------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_SHAPECHECKS_H
#define WEFT_DIALECT_SHAPECHECKS_H

#include "weft/Dialect/Ops.h"

/// Those that can fail report on `op`. A tensor that is null passes.
namespace mlir::weft::shapes {

LogicalResult checkAxis(Operation *op, int64_t axis, Value tensor);
LogicalResult checkRank(Operation *op, StringRef role, Value tensor,
                        int64_t rank);
LogicalResult checkHasAxes(Operation *op, Value tensor);

void requireEqual(ShapeQuery &query, ArrayRef<SizeExpr> lhs,
                  ArrayRef<SizeExpr> rhs);
/// Demands that the leading axes of `tensor` broadcast to `target`.
void requireBroadcast(ShapeQuery &query, Value tensor,
                      ArrayRef<SizeExpr> target);
LogicalResult requireVector(Operation *op, ShapeQuery &query, StringRef role,
                            Value vector, const SizeExpr &length);

FailureOr<Shape> getCommonShape(Operation *op, ShapeQuery &query,
                                StringRef role, ValueRange tensors);
FailureOr<Shape> getIndexedShape(Operation *op, ShapeQuery &query, Value input,
                                 ValueRange indices, int64_t axis);
/// The operands of `op` are a tensor, the part to write, and where that starts.
FailureOr<Shape> getOverwrittenShape(Operation *op, ShapeQuery &query,
                                     int64_t axis);

} // namespace mlir::weft::shapes

#endif // WEFT_DIALECT_SHAPECHECKS_H
