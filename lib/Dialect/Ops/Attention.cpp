//===- Attention.cpp - Scaled dot-product attention -----------------------===//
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

FailureOr<Shape> AttentionOp::inferShape(ShapeQuery &query) {
  if (failed(checkRank(*this, "query", getQuery(), 4)) ||
      failed(checkRank(*this, "key", getKey(), 4)) ||
      failed(checkRank(*this, "value", getValue(), 4)) ||
      failed(checkRank(*this, "mask", getMask(), 4)) ||
      failed(checkRank(*this, "bias", getBias(), 4)))
    return failure();
  Shape q = query.getShape(getQuery()), k = query.getShape(getKey());
  Shape v = query.getShape(getValue());
  std::optional<int64_t> heads = q[1].getConstant();
  std::optional<int64_t> keyHeads = k[1].getConstant();
  if (!heads || !keyHeads)
    query.requireEqual(k[1], q[1]);
  else if (*heads != *keyHeads && (*keyHeads == 0 || *heads % *keyHeads != 0))
    return emitOpError("cannot share ")
           << *keyHeads << " key heads among " << *heads << " query heads";
  if (getSoftcap() && !(getSoftcap()->convertToFloat() > 0))
    return emitOpError("needs a positive soft cap");

  if (failed(requireVector(*this, query, "lengths", getRowLengths(), q[0])))
    return failure();
  if (getSharedLength()) {
    SizeExpr length = query.getSize(getLength());
    if (minOf(length, k[2] - length).getConstant().value_or(0) < 0)
      return emitOpError("needs a length from 0 to that of its keys");
  }
  query.requireEqual(k[0], q[0]);
  query.requireEqual(k[3], q[3]);
  requireEqual(query, ArrayRef(v).drop_back(), ArrayRef(k).drop_back());
  for (Value term : {Value(getMask()), Value(getBias())})
    if (term)
      requireBroadcast(query, term, {q[0], q[1], q[2], k[2]});
  if (failed(requireVector(*this, query, "sinks", getSinks(), q[1])))
    return failure();
  q.back() = v.back();
  return q;
}

Value weft::repeatHeads(TensorBuilder &b, Value input, const SizeExpr &heads) {
  Shape shape = b.shape(input);
  if (b.areEqual(shape[1], heads))
    return input;
  Value repeated = b.broadcast(
      b.unsqueeze(input, 2),
      {shape[0], shape[1], floorDiv(heads, shape[1]), shape[2], shape[3]});
  shape[1] = heads;
  return b.reshape(repeated, shape);
}

/// Returns T, as a tensor that broadcasts against the scores.
static Value buildLength(TensorBuilder &b, AttentionOp op) {
  if (Value lengths = op.getRowLengths())
    return b.layAlong(lengths, 0, 4);
  return b.fromSize(op.getLength() ? b.size(op.getLength())
                                   : b.size(op.getKey(), 2));
}

/// Returns null for position 0.
static Value buildFirstPosition(TensorBuilder &b, AttentionOp op,
                                std::optional<SizeExpr> first = std::nullopt) {
  SizeExpr queries = b.size(op.getQuery(), 2);
  if (!first && op.getRowLengths())
    return b.sub(buildLength(b, op), b.fromSize(queries));
  if (!first)
    first = (op.getLength() ? b.size(op.getLength()) : b.size(op.getKey(), 2)) -
            queries;
  return *first == 0 ? Value() : b.fromSize(*first);
}

static Value findVisible(TensorBuilder &b, AttentionOp::Adaptor op,
                         Value first) {
  Value visible = op.getMask();
  if (!op.getCausal() && !op.getWindow())
    return visible;
  Value key = b.iotaAlong(b.size(op.getKey(), 2), 3, 4);
  Value position = b.iotaAlong(b.size(op.getQuery(), 2), 2, 4);
  if (first)
    position = b.add(position, first);
  if (op.getCausal())
    visible = b.both(visible, b.le(key, position));
  if (std::optional<uint64_t> window = op.getWindow())
    visible = b.both(visible, b.lt(b.sub(position, b.fromSize(*window)), key));
  return visible;
}

Value weft::buildVisibility(TensorBuilder &b, AttentionOp op) {
  return findVisible(b, op, buildFirstPosition(b, op));
}

Value weft::buildValidity(TensorBuilder &b, AttentionOp op, int64_t axis) {
  if (!op.getLength())
    return nullptr;
  Value key = b.iotaAlong(b.size(op.getKey(), 2), axis, 4);
  return b.lt(key, buildLength(b, op));
}

/// Heads of `lhs` that share a head of `rhs` are stacked into one matrix.
static Value multiplyHeads(TensorBuilder &b, Value lhs, Value rhs) {
  Shape shape = b.shape(lhs);
  SizeExpr groups = b.size(rhs, 1);
  if (b.areEqual(shape[1], groups))
    return b.matmul(lhs, rhs);
  lhs = b.reshape(
      lhs, {shape[0], groups, floorDiv(shape[1], groups) * shape[2], shape[3]});
  shape[3] = b.size(rhs, 3);
  return b.reshape(b.matmul(lhs, rhs), shape);
}

Value weft::decomposeAttention(TensorBuilder &b, AttentionOp op,
                               ValueRange operands,
                               const std::optional<SizeExpr> &first,
                               bool stacksGroups) {
  AttentionOp::Adaptor given(operands, op);
  SizeExpr heads = b.size(given.getQuery(), 1),
           keys = b.size(given.getKey(), 2);
  Value query = b.widen(given.getQuery());
  auto repeat = [&](Value shared) {
    return stacksGroups ? shared : repeatHeads(b, shared, heads);
  };
  Value key = repeat(b.widen(given.getKey()));
  Value value = b.widen(given.getValue());
  Type wide = elementOf(query);
  if (Value isValid = buildValidity(b, op, 2))
    value = b.select(isValid, value, b.scalar(wide, 0));
  value = repeat(value);

  Value scores = multiplyHeads(b, query, b.swapAxes(key, 2, 3));
  scores = b.scale(scores, op.getScale().convertToDouble());
  if (op.getSoftcap())
    scores = b.softcap(scores, op.getSoftcap()->convertToDouble());
  auto hide = [&](bool isDue) {
    if (Value visible =
            isDue ? findVisible(b, given, buildFirstPosition(b, op, first))
                  : Value())
      scores = b.select(visible, scores, b.scalar(wide, op.getFillValue()));
  };
  bool hidesLast = op.getFillValue() == -HUGE_VALF;
  hide(!hidesLast);
  if (given.getBias())
    scores = b.add(scores, b.cast(given.getBias(), wide));
  hide(hidesLast);
  if (Value isValid = buildValidity(b, op, 3))
    scores = b.select(isValid, scores, b.scalar(wide, -HUGE_VAL));
  if (given.getSinks()) {
    Shape column = b.shape(scores);
    column.back() = 1;
    Value sinks = b.reshape(b.cast(given.getSinks(), wide), {heads, 1, 1});
    scores = b.concat({scores, b.broadcast(sinks, column)}, 3);
  }

  Value weights = b.slice(b.softmax(scores, 3), 3, 0, keys);
  if (op.getNanGuard()) {
    Value isNumber = b.eq(weights, weights);
    weights = b.select(isNumber, weights, b.scalar(wide, 0));
  }
  return b.cast(multiplyHeads(b, weights, value), elementOf(given.getQuery()));
}

SmallVector<Value> AttentionOp::decompose(TensorBuilder &b) {
  return {decomposeAttention(b, *this, getOperands(), std::nullopt)};
}

Factors AttentionOp::getFactors() {
  Factors factors(*this);
  auto addWithScores = [&](int64_t axis) -> Factor & {
    Factor &factor = factors.add(axis).on(0, axis);
    for (MutableOperandRange term : {getMaskMutable(), getBiasMutable()})
      for (OpOperand &operand : term)
        factor.onUnlessRepeated(operand, axis);
    return factor;
  };
  Factor &rows = addWithScores(0).on(1, 0).on(2, 0);
  if (getRowLengths())
    rows.on(getNumOperands() - 1, 0);
  Factor &heads = addWithScores(1).onGroups(1, 1).onGroups(2, 1);
  for (OpOperand &sinks : getSinksMutable())
    heads.on(sinks.getOperandNumber(), 0);
  if (!getCausal() && !getWindow())
    addWithScores(2);
  factors.add(3).on(2, 3);
  return factors;
}

Precision AttentionOp::getPrecision() { return Precision::Narrow; }

OperandRole AttentionOp::getOperandRole(unsigned operand) {
  if (operand >= 3)
    return OperandRole::ScoreTerm;
  return operand == 1 && getLength() ? OperandRole::Cache : OperandRole::Data;
}

double AttentionOp::estimateReach(ReachQuery &query) {
  return query.getReach(getValue());
}

bool AttentionOp::normalizes() { return true; }
bool AttentionOp::takesMasks() { return true; }

bool AttentionOp::isProduct() { return true; }

void AttentionOp::refineCost(CostQuery &query, Cost &cost) {
  cost.operations *=
      4 * (getLength() ? query.getTypicalLength() : query.getSize(getKey(), 2));
}
