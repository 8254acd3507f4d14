//===- LinearAttention.cpp - Linear attention and the delta rule ----------===//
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

FailureOr<SmallVector<Shape>>
LinearAttentionOp::inferShapes(ShapeQuery &query) {
  if (failed(checkRank(*this, "query", getQuery(), 4)) ||
      failed(checkRank(*this, "key", getKey(), 4)) ||
      failed(checkRank(*this, "value", getValue(), 4)) ||
      failed(checkRank(*this, "state", getState(), 4)) ||
      failed(checkRank(*this, "decay", getDecay(), 4)) ||
      failed(checkRank(*this, "rate", getRate(), 3)))
    return failure();
  for (Value operand : getOperands().take_front(3))
    if (typeOf(operand).getDimSize(2) <= 0 ||
        typeOf(operand).getDimSize(3) <= 0)
      return emitOpError("needs heads of a fixed number and size");
  int64_t queries = typeOf(getQuery()).getDimSize(2);
  int64_t heads = typeOf(getValue()).getDimSize(2);
  if (heads % typeOf(getKey()).getDimSize(2) != 0 ||
      std::max(queries, heads) % std::min(queries, heads) != 0)
    return emitOpError("cannot share its heads evenly");

  Shape q = query.getShape(getQuery()), k = query.getShape(getKey());
  Shape v = query.getShape(getValue()), state = query.getShape(getState());
  requireEqual(query, k, {q[0], q[1], k[2], q[3]});
  requireEqual(query, v, {q[0], q[1], v[2], v[3]});
  requireEqual(query, state, {q[0], heads, q[3], v[3]});
  if (Value decay = getDecay())
    requireEqual(
        query, query.getShape(decay),
        {q[0], q[1], heads, typeOf(decay).getDimSize(3) == 1 ? 1 : q[3]});
  if (Value rate = getRate())
    requireEqual(query, query.getShape(rate), {q[0], q[1], heads});
  return SmallVector<Shape>{{q[0], q[1], std::max(queries, heads), v[3]},
                            state};
}

SmallVector<Value> LinearAttentionOp::decompose(TensorBuilder &b) {
  Shape shape = b.shape(getOutput());
  SizeExpr heads = b.size(getValue(), 2);
  Value start = b.widen(getState());
  auto step = [&](const SizeExpr &position, const SizeExpr &,
                  ValueRange carried) -> SmallVector<Value> {
    // Each operand becomes [batch, heads, 1, size].
    auto take = [&](Value operand, const SizeExpr &count) {
      Value row = b.widen(b.slice(operand, 1, position, 1));
      Shape sizes = b.shape(row);
      row = b.reshape(
          row, {sizes[0], sizes[2], 1, product(ArrayRef(sizes).drop_front(3))});
      return repeatHeads(b, row, count);
    };
    Value state = carried[1], key = take(getKey(), heads);
    Value update = take(getValue(), heads);
    if (getDecay())
      state = b.mul(state, b.map(ScalarKind::Exp,
                                 b.swapAxes(take(getDecay(), heads), 2, 3)));
    if (getRate())
      update =
          b.mul(take(getRate(), heads), b.sub(update, b.matmul(key, state)));
    state = b.add(state, b.mul(b.swapAxes(key, 2, 3), update));

    Value query = take(getQuery(), shape[2]);
    query = b.reshape(
        query, {shape[0], heads, floorDiv(shape[2], heads), b.size(query, 3)});
    Value output =
        b.scale(b.matmul(query, state), getScale().convertToDouble());
    output = b.reshape(output, {shape[0], 1, shape[2], shape[3]});
    return {b.insert(carried[0], output, 1, position), state};
  };
  SmallVector<Value> results = b.forEachSlice(
      shape[1], 1, {b.broadcast(b.scalarLike(start, 0), shape), start}, step);
  for (Value &result : results)
    result = b.cast(result, elementOf(getOutput()));
  return results;
}

Factors LinearAttentionOp::getFactors() {
  constexpr unsigned state = 3;
  Factors factors(*this);
  Factor &rows = factors.add(0).onResult(1, 0);
  for (unsigned operand : llvm::seq(getNumOperands()))
    rows.on(operand, 0);
  Factor &heads = factors.add(2).onResult(1, 1);
  for (unsigned operand : llvm::seq(getNumOperands()))
    heads.onGroups(operand, operand == state ? 1 : 2);
  factors.add(3).onResult(1, 3).on(2, 3).on(state, 3);
  return factors;
}

Precision LinearAttentionOp::getPrecision() { return Precision::Wide; }

SmallVector<StateUse> LinearAttentionOp::getStates() {
  return {{/*operand=*/3, /*result=*/1, noAxis}};
}

bool LinearAttentionOp::isProduct() { return true; }

void LinearAttentionOp::refineCost(CostQuery &query, Cost &cost) {
  cost.operations = query.countElements(getOutput()) *
                    query.getSize(getKey(), 3) * (getRate() ? 6 : 4);
}
