//===- ShapeChecks.cpp - Parts of shape rules -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/ShapeChecks.h"

using namespace mlir;
using namespace mlir::weft;

LogicalResult shapes::checkAxis(Operation *op, int64_t axis, Value tensor) {
  if (axis < 0 || axis >= rankOf(tensor))
    return op->emitOpError("has no axis ")
           << axis << " in a tensor of rank " << rankOf(tensor);
  return success();
}

LogicalResult shapes::checkRank(Operation *op, StringRef role, Value tensor,
                                int64_t rank) {
  if (tensor && rankOf(tensor) != rank)
    return op->emitOpError("needs rank ")
           << rank << " for its " << role << ", not " << rankOf(tensor);
  return success();
}

LogicalResult shapes::checkHasAxes(Operation *op, Value tensor) {
  if (rankOf(tensor) == 0)
    return op->emitOpError("needs an input of rank 1 or more");
  return success();
}

void shapes::requireEqual(ShapeQuery &query, ArrayRef<SizeExpr> lhs,
                          ArrayRef<SizeExpr> rhs) {
  for (auto [left, right] : llvm::zip_equal(lhs, rhs))
    query.requireEqual(left, right);
}

void shapes::requireBroadcast(ShapeQuery &query, Value tensor,
                              ArrayRef<SizeExpr> target) {
  Shape shape = query.getShape(tensor);
  for (auto [axis, size] : llvm::enumerate(target))
    if (typeOf(tensor).getDimSize(axis) != 1)
      query.requireEqual(shape[axis], size);
}

LogicalResult shapes::requireVector(Operation *op, ShapeQuery &query,
                                    StringRef role, Value vector,
                                    const SizeExpr &length) {
  if (failed(checkRank(op, role, vector, 1)))
    return failure();
  if (vector)
    query.requireEqual(query.getShape(vector)[0], length);
  return success();
}

FailureOr<Shape> shapes::getIndexedShape(Operation *op, ShapeQuery &query,
                                         Value input, ValueRange indices,
                                         int64_t axis) {
  FailureOr<Shape> picked = getCommonShape(op, query, "indices", indices);
  if (failed(picked) || failed(checkAxis(op, axis, input)) ||
      failed(checkAxis(op, axis + indices.size() - 1, input)))
    return failure();
  Shape shape = query.getShape(input);
  return joinShapes(ArrayRef(shape).take_front(axis), *picked,
                    ArrayRef(shape).drop_front(axis + indices.size()));
}

FailureOr<Shape> shapes::getOverwrittenShape(Operation *op, ShapeQuery &query,
                                             int64_t axis) {
  Value input = op->getOperand(0), written = op->getOperand(1);
  if (failed(checkAxis(op, axis, input)) ||
      failed(checkRank(op, "part", written, rankOf(input))))
    return failure();
  Shape shape = query.getShape(input), part = query.getShape(written);
  SizeExpr start = query.getSize(op->getOperand(2));
  if (start.getConstant().value_or(0) < 0 ||
      (shape[axis] - part[axis]).getConstant().value_or(0) < 0 ||
      (shape[axis] - start - part[axis]).getConstant().value_or(0) < 0)
    return op->emitOpError("reaches outside an axis of size ")
           << shape[axis].str();
  part[axis] = shape[axis];
  requireEqual(query, part, shape);
  return shape;
}

FailureOr<Shape> shapes::getCommonShape(Operation *op, ShapeQuery &query,
                                        StringRef role, ValueRange tensors) {
  if (tensors.empty())
    return op->emitOpError("needs ") << role;
  Shape shape = query.getShape(tensors.front());
  for (Value other : tensors.drop_front()) {
    if (failed(checkRank(op, role, other, shape.size())))
      return failure();
    requireEqual(query, query.getShape(other), shape);
  }
  return shape;
}
