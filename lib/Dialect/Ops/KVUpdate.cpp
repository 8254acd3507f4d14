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
  return getOverwrittenShape(*this, query, getAxis());
}

SmallVector<Value> KVUpdateOp::decompose(TensorBuilder &b) {
  return {b.insert(getInput(), getPart(), getAxis(), b.size(getStart()))};
}

Factors KVUpdateOp::getFactors() {
  return Factors::getElementwise(*this, /*except=*/getAxis());
}

SmallVector<StateUse> KVUpdateOp::getStates() {
  return {{/*operand=*/0, /*result=*/0, getAxis()}};
}

void KVUpdateOp::refineCost(CostQuery &query, Cost &cost) {
  cost.bytes = cost.operations = query.countBytes(getPart());
}
