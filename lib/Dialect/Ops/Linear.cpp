//===- Linear.cpp - Linear layers and the LM head -------------------------===//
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

//===----------------------------------------------------------------------===//
// What both ops share
//===----------------------------------------------------------------------===//

template <typename ProjectionOp>
static FailureOr<Shape> getProjectedShape(ProjectionOp op, ShapeQuery &query) {
  if (failed(checkHasAxes(op, op.getInput())) ||
      failed(checkRank(op, "weight", op.getWeight(), 2)))
    return failure();
  if (op.getBias() && elementOf(op.getBias()) != elementOf(op.getInput()))
    return op.emitOpError("needs a bias of the input's element type");
  Shape shape = query.getShape(op.getInput());
  Shape weight = query.getShape(op.getWeight());
  if (op.getTransposed())
    std::swap(weight[0], weight[1]);
  query.requireEqual(shape.back(), weight[0]);
  shape.back() = weight[1];
  if (failed(requireVector(op, query, "bias", op.getBias(), weight[1])))
    return failure();
  return shape;
}

template <typename ProjectionOp>
static void addColumns(ProjectionOp op, Factors &factors) {
  Factor &columns =
      factors.add(op.getType().getRank() - 1).on(1, !op.getTransposed());
  if (op.getBias())
    columns.on(2, 0);
}

template <typename ProjectionOp>
static double estimateProjection(ProjectionOp op, ReachQuery &query) {
  return query.getProductReach(op.getInput(), op.getWeight(),
                               !op.getTransposed()) +
         query.getReach(op.getBias());
}

static void countProducts(Value input, CostQuery &query, Cost &cost) {
  cost.operations *= 2 * query.getSize(input, rankOf(input) - 1);
}

//===----------------------------------------------------------------------===//
// Linear
//===----------------------------------------------------------------------===//

FailureOr<Shape> LinearOp::inferShape(ShapeQuery &query) {
  return getProjectedShape(*this, query);
}

SmallVector<Value> LinearOp::decompose(TensorBuilder &b) {
  Value weight = getWeight(), input = getInput();
  if (getReduces()) {
    input = b.widen(input);
    Type wide = elementOf(input);
    Value sum =
        b.create<AllReduceOp>(wide,
                              b.create<LinearOp>(wide, input, b.widen(weight),
                                                 Value(), getTransposed()),
                              IntegerAttr());
    return {b.cast(getBias() ? b.add(sum, b.widen(getBias())) : sum,
                   elementOf(*this))};
  }
  if (getTransposed())
    weight = b.swapAxes(weight, 0, 1);
  if (rankOf(input) == 1)
    input = b.unsqueeze(input, 0);
  Value result = b.reshape(b.matmul(input, weight), b.shape(getResult()));
  return {getBias() ? b.add(result, getBias()) : result};
}

Factors LinearOp::getFactors() {
  Factors factors = Factors::getRows(*this);
  if (!getReduces())
    addColumns(*this, factors);
  factors.addSummed().on(0, getType().getRank() - 1).on(1, getTransposed());
  return factors;
}

Value LinearOp::buildSumOverRanks(TensorBuilder &b, ValueRange parts) {
  return b.create<LinearOp>(elementOf(*this), parts[0], parts[1], getBias(),
                            getTransposed(), /*reduces=*/true);
}

SmallVector<WeightUse> LinearOp::getWeights() {
  return {{WeightUse::Layer, 1, getTransposed()}};
}

bool LinearOp::putSummedAxisFirst(unsigned) {
  setTransposed(false);
  return true;
}

Precision LinearOp::getPrecision() { return Precision::Narrow; }

double LinearOp::estimateReach(ReachQuery &query) {
  return estimateProjection(*this, query);
}

bool LinearOp::isProduct() { return true; }

void LinearOp::refineCost(CostQuery &query, Cost &cost) {
  countProducts(getInput(), query, cost);
}

static Value deriveOperand(TensorBuilder &b, LinearOp op, Value gradient,
                           unsigned operand) {
  Type element = elementOf(gradient);
  if (operand == 0)
    return b.create<LinearOp>(element, gradient, op.getWeight(), Value(),
                              !op.getTransposed());
  auto asMatrix = [&](Value tensor) {
    Shape shape = b.shape(tensor);
    return b.reshape(tensor,
                     {product(ArrayRef(shape).drop_back()), shape.back()});
  };
  if (operand == 2)
    return b.reduce(Combiner::Add, asMatrix(gradient), 0);
  Value lhs = asMatrix(op.getInput()), rhs = asMatrix(gradient);
  if (op.getTransposed())
    std::swap(lhs, rhs);
  return b.create<LinearOp>(element, b.swapAxes(lhs, 0, 1), rhs, Value(),
                            false);
}

FailureOr<Gradients> LinearOp::differentiate(TensorBuilder &b, Value gradient,
                                             GradientQuery &query) {
  // A sum over ranks must be split off first.
  if (getReduces())
    return query.refuse();
  return query.byOperand([&](unsigned operand) {
    return deriveOperand(b, *this, gradient, operand);
  });
}

//===----------------------------------------------------------------------===//
// LM head
//===----------------------------------------------------------------------===//

FailureOr<Shape> LMHeadOp::inferShape(ShapeQuery &query) {
  if (getSoftcap() && !(getSoftcap()->convertToFloat() > 0))
    return emitOpError("needs a positive soft cap");
  return getProjectedShape(*this, query);
}

SmallVector<Value> LMHeadOp::decompose(TensorBuilder &b) {
  Value logits = b.create<LinearOp>(getType().getElementType(), getInput(),
                                    getWeight(), getBias(), getTransposed());
  if (getScale())
    logits = b.scale(logits, getScale()->convertToDouble());
  if (getSoftcap())
    logits = b.softcap(logits, getSoftcap()->convertToDouble());
  return {logits};
}

Factors LMHeadOp::getFactors() {
  Factors factors = Factors::getRows(*this);
  addColumns(*this, factors);
  return factors;
}

SmallVector<WeightUse> LMHeadOp::getWeights() {
  return {{WeightUse::Head, 1, getTransposed()}};
}

bool LMHeadOp::putSummedAxisFirst(unsigned) {
  setTransposed(false);
  return true;
}

Precision LMHeadOp::getPrecision() { return Precision::Narrow; }

double LMHeadOp::estimateReach(ReachQuery &query) {
  return estimateProjection(*this, query);
}

bool LMHeadOp::isProduct() { return true; }

void LMHeadOp::refineCost(CostQuery &query, Cost &cost) {
  countProducts(getInput(), query, cost);
}
