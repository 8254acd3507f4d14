//===- State.cpp - What the targets' kernels for state share --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "State.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using exec::View;

native::RowWrite native::viewRowWrite(exec::Lowering &l, KVUpdateOp op) {
  int64_t axis = op.getAxis();
  View cache = l.takeState(op.getInput(), op);
  l.bind(op, cache);
  ArrayRef<SizeExpr> before = ArrayRef(cache.sizes).take_front(axis);
  Shape rows = {1, 1};
  if (axis > 0)
    rows = {product(before.drop_back()), before.back()};
  auto flatten = [&](const View &view) {
    ArrayRef<SizeExpr> sizes = view.sizes;
    return l.reshape(view, joinShapes(rows, sizes[axis],
                                      product(sizes.drop_front(axis + 1))));
  };
  return {flatten(cache), l.withDenseRows(flatten(l.getView(op.getPart()))),
          l.reshape(l.getView(op.getStart()).broadcast(before), rows)};
}

native::Recurrence native::viewRecurrence(exec::Lowering &l, StatefulOp op) {
  StateUse use = op.getStates().front();
  Value result = op->getResult(0);
  View state = l.takeState(op->getOperand(use.operand), op);
  View output = l.allocateLike(result);
  l.bind(result, output);
  l.bind(op->getResult(use.result), state);
  bool isRead = !llvm::all_of(result.getUsers(), llvm::IsaPred<tensor::DimOp>);
  return {output, state, isRead ? output.buffer : state.buffer};
}

Value native::skipCacheWidening(Value value) {
  value = skipWidening(value);
  auto cast = value.getDefiningOp<CastOp>();
  return cast && isa<Float8E4M3FNType>(elementOf(cast.getInput()))
             ? cast.getInput()
             : value;
}
