//===- KVUpdate.cpp - Writing into a cache --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/ShapeChecks.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::shapes;

FailureOr<Shape> KVUpdateOp::inferShape(ShapeQuery &query) {
  if (!hasRowStarts() && getClips())
    return emitOpError("clips only with a tensor of starts");
  if (!hasRowStarts())
    return getOverwrittenShape(*this, query, getAxis());
  if (failed(checkAxis(*this, getAxis(), getInput())) ||
      failed(checkRank(*this, "part", getPart(), rankOf(getInput()))) ||
      failed(checkRank(*this, "starts", getStart(), getAxis())))
    return failure();
  Shape shape = query.getShape(getInput()), part = query.getShape(getPart());
  part[getAxis()] = shape[getAxis()];
  requireEqual(query, part, shape);
  requireBroadcast(query, getStart(), ArrayRef(shape).take_front(getAxis()));
  return shape;
}

SmallVector<Value> KVUpdateOp::decompose(TensorBuilder &b) {
  int64_t axis = getAxis();
  if (!hasRowStarts())
    return {b.insert(getInput(), getPart(), axis, b.size(getStart()))};
  Shape shape = b.shape(getInput());
  SmallVector<Value> indices;
  for (int64_t each : llvm::seq(axis + 1))
    indices.push_back(b.iotaAlong(shape[each], each, axis + 1));
  Value offset = b.sub(indices.back(), b.unsqueeze(getStart(), axis));
  Value isNew = b.both(b.le(b.fromSize(0), offset),
                       b.lt(offset, b.fromSize(b.size(getPart(), axis))));
  indices.back() =
      b.select(isNew, b.add(offset, b.fromSize(shape[axis])), indices.back());
  return {b.gather(b.concat({getInput(), getPart()}, axis), indices, 0)};
}

Factors KVUpdateOp::getFactors() {
  Factors factors(*this);
  for (int64_t axis : llvm::seq(rankOf(getInput()))) {
    if (axis == getAxis())
      continue;
    Factor &factor = factors.add(axis).on(0, axis).on(1, axis);
    if (hasRowStarts() && axis < getAxis())
      factor.onUnlessRepeated(getStartMutable(), axis);
  }
  return factors;
}

SmallVector<StateUse> KVUpdateOp::getStates() {
  return {{/*operand=*/0, /*result=*/0, getAxis()}};
}

void KVUpdateOp::refineCost(CostQuery &query, Cost &cost) {
  cost.bytes = cost.operations = query.countBytes(getPart());
}
