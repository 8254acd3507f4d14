//===- Moe.cpp - A layer of routed experts --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Placement.h"
#include "weft/Dialect/ShapeChecks.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::shapes;

FailureOr<Shape> MoeOp::inferShape(ShapeQuery &query) {
  if (failed(checkRank(*this, "input", getInput(), 2)) ||
      failed(checkRank(*this, "indices", getIndices(), 2)) ||
      failed(checkRank(*this, "shares", getShares(), 2)) ||
      failed(checkRank(*this, "gate", getGate(), 3)) ||
      failed(checkRank(*this, "down", getDown(), 3)))
    return failure();
  RankedTensorType gate = getGate().getType(), down = getDown().getType();
  if (!gate.hasStaticShape() || !down.hasStaticShape() ||
      gate.getNumElements() == 0 || down.getNumElements() == 0)
    return emitOpError("needs matrices of static shapes that are not empty");
  int64_t experts = gate.getDimSize(0), hidden = gate.getDimSize(2);
  auto fits = [&](Value tensor, ArrayRef<int64_t> shape) {
    return !tensor || tensor.getType() == gate.clone(shape);
  };
  if (!fits(getUp(), gate.getShape()) ||
      !fits(getDown(), {experts, hidden, down.getDimSize(2)}) ||
      !fits(getGateBias(), {experts, hidden}) ||
      !fits(getUpBias(), {experts, hidden}) ||
      !fits(getDownBias(), {experts, down.getDimSize(2)}))
    return emitOpError("needs matrices and biases that fit its gate");
  if (!getUp() && (getUpBias() || getShift()))
    return emitOpError("takes an up bias or a shift only with an up matrix");

  Shape shape = query.getShape(getInput()),
        slots = query.getShape(getIndices());
  query.requireEqual(shape[1], gate.getDimSize(1));
  query.requireEqual(slots[0], shape[0]);
  requireEqual(query, query.getShape(getShares()), slots);
  return Shape{shape[0], down.getDimSize(2)};
}

static Value applyActivation(TensorBuilder &b, MoeOp op, Value x) {
  switch (op.getActivation()) {
  case Activation::Identity:
    return x;
  case Activation::Relu:
  case Activation::ReluSquared:
    x = b.max(x, b.scalarLike(x, 0));
    return op.getActivation() == Activation::Relu ? x : b.mul(x, x);
  case Activation::Gelu:
    return b.map(ScalarKind::Gelu, x);
  case Activation::GeluTanh:
    return b.map(ScalarKind::GeluTanh, x);
  case Activation::Silu:
    if (std::optional<APFloat> slope = op.getSlope())
      return b.mul(
          x, b.map(ScalarKind::Sigmoid, b.scale(x, slope->convertToDouble())));
    return b.map(ScalarKind::Silu, x);
  }
  llvm_unreachable("the verifier checks the activation");
}

Value MoeOp::activate(TensorBuilder &b, Value g, Value u) {
  double limit = getLimit() ? getLimit()->convertToDouble() : HUGE_VAL;
  auto cap = [&](Value x, bool isDue) {
    return getLimit() && isDue ? b.min(x, b.scalarLike(x, limit)) : x;
  };
  g = cap(applyActivation(b, *this, cap(g, !getLateLimit())), getLateLimit());
  if (!u)
    return g;
  if (getLimit())
    u = b.clamp(u, b.scalarLike(u, -limit), b.scalarLike(u, limit));
  return b.mul(g, getShift() ? b.shift(u, getShift()->convertToDouble()) : u);
}

static Value getMatrix(TensorBuilder &b, Value stack, int64_t expert) {
  auto parts = stack.getDefiningOp<ConcatOp>();
  if (parts && parts.getAxis() == 0 &&
      llvm::all_equal(parts->getOperandTypes()) &&
      parts->getNumOperands() == typeOf(stack).getDimSize(0))
    if (auto part = parts->getOperand(expert).getDefiningOp<ReshapeOp>();
        part && typeOf(part.getInput()).getShape() ==
                    typeOf(stack).getShape().drop_front())
      return part.getInput();
  return b.squeeze(b.slice(stack, 0, expert, 1), 0);
}

/// Sorts the slots by expert, so that each multiplies a run of rows.
SmallVector<Value> MoeOp::decompose(TensorBuilder &b) {
  int64_t experts = getGate().getType().getDimSize(0);
  Shape slots = b.shape(getIndices());
  SizeExpr count = product(slots);
  Value chosen = b.gather(b.iota(experts), b.flatten(getIndices()), 0);
  Value order = b.topK(chosen, count, /*smallest=*/true);
  chosen = b.gather(chosen, order, 0);

  Value isEarlier = b.lt(chosen, b.iotaAlong(experts, 0, 2));
  Value starts =
      b.reduce(Combiner::Add, b.cast(isEarlier, elementOf(order)), 1);
  Shape bounds = {0};
  for (int64_t expert = 1; expert < experts; ++expert)
    bounds.push_back(b.toSize(b.reshape(b.slice(starts, 0, expert, 1), {})));
  bounds.push_back(count);

  auto project = [&](Value rows, Value stack, Value bias) -> Value {
    if (!stack)
      return nullptr;
    if (getRounding())
      rows = b.create<FakeQuantizeOp>(elementOf(rows), rows,
                                      b.getBuilder().getI8Type(),
                                      getRoundingAttr(), FloatAttr());
    SmallVector<Value> parts;
    for (int64_t expert : llvm::seq(experts)) {
      Value matrix = getMatrix(b, stack, expert);
      Value own =
          b.slice(rows, 0, bounds[expert], bounds[expert + 1] - bounds[expert]);
      parts.push_back(b.create<LinearOp>(elementOf(rows), own, b.widen(matrix),
                                         Value(), false));
    }
    rows = b.reshape(b.concat(parts, 0), {count, b.size(stack, 2)});
    return bias ? b.add(rows, b.widen(b.gather(bias, chosen, 0))) : rows;
  };

  Value tokens = b.div(order, b.fromSize(maxOf(slots[1], 1)));
  Value x = b.widen(b.gather(getInput(), tokens, 0));
  Value shares = b.gather(b.reshape(getShares(), {count, 1}), order, 0);
  shares = b.cast(shares, elementOf(x));
  x = getWeighsInput() ? b.mul(x, shares) : x;
  Value g = project(x, getGate(), getGateBias());
  Value hidden = activate(b, g, project(x, getUp(), getUpBias()));
  Value y = project(hidden, getDown(), getDownBias());
  y = getWeighsInput() ? y : b.mul(y, shares);
  y = b.gather(y, b.reshape(b.topK(order, count, /*smallest=*/true), slots), 0);
  return {
      b.cast(b.squeeze(b.reduce(Combiner::Add, y, 1), 1), elementOf(*this))};
}

/// Puts `factor` on an operand that may be absent.
static void addIfGiven(Factor &factor, MutableOperandRange operand,
                       int64_t axis) {
  for (OpOperand &use : operand)
    factor.on(use.getOperandNumber(), axis);
}

Factors MoeOp::getFactors() {
  Factors factors(*this);
  factors.add(0).on(0, 0).on(1, 0).on(2, 0);
  Factor &hidden = factors.addSummed()
                       .on(getGateMutable().getOperandNumber(), 2)
                       .on(getDownMutable().getOperandNumber(), 1);
  addIfGiven(hidden, getUpMutable(), 2);
  addIfGiven(hidden, getGateBiasMutable(), 1);
  addIfGiven(hidden, getUpBiasMutable(), 1);
  return factors;
}

Value MoeOp::buildSumOverRanks(TensorBuilder &b, ValueRange parts) {
  SmallVector<Value> operands(parts);
  // Only the first rank adds the last bias.
  if (Value bias = getDownBias()) {
    int64_t experts = typeOf(bias).getDimSize(0);
    Partition partition;
    partition.positions.assign(
        getShardCount((*this)->getParentOfType<func::FuncOp>()),
        SmallVector<int64_t>(experts, Partition::zero));
    partition.positions[0] = llvm::to_vector(llvm::seq(experts));
    operands.back() =
        ShardOp::create(b.getBuilder(), b.getLoc(), bias.getType(), bias, 0,
                        partition.encode(getContext()));
  }
  return detail::buildSumOverRanks(b, *this, operands);
}

SmallVector<WeightUse> MoeOp::getWeights() {
  SmallVector<WeightUse> uses;
  for (unsigned operand = getGateMutable().getOperandNumber();
       operand <= getDownMutable().getOperandNumber(); ++operand)
    uses.push_back({WeightUse::Layer, operand, /*summedAxis=*/1});
  return uses;
}

bool MoeOp::roundActivations(int64_t block) {
  setRounding(block);
  return true;
}

Precision MoeOp::getPrecision() { return Precision::Narrow; }

OperandRole MoeOp::getOperandRole(unsigned operand) {
  return operand == getSharesMutable().getOperandNumber()
             ? OperandRole::ScoreTerm
             : OperandRole::Data;
}

double MoeOp::estimateReach(ReachQuery &query) {
  double input = query.getReach(getInput());
  double hidden = input * query.getReach(getGate()) *
                  (getUp() ? input * query.getReach(getUp()) : 1);
  return hidden * query.getReach(getDown());
}

bool MoeOp::isProduct() { return true; }

void MoeOp::refineCost(CostQuery &query, Cost &cost) {
  double slots = query.countElements(getIndices());
  double experts = query.getSize(getGate(), 0);
  cost.operations = 0;
  for (const WeightUse &use : getWeights()) {
    Value stack = getOperand(use.operand);
    cost.operations += 2 * slots * query.countElements(stack) / experts;
    cost.bytes -= query.countBytes(stack) * std::max(1 - slots / experts, 0.);
  }
  cost.bytes = std::max(cost.bytes, 0.);
}

/// The backward pass cannot follow sizes that the op finds in its data.
SmallVector<Value> MoeOp::simplifyForTraining(TensorBuilder &b) {
  return decompose(b);
}
