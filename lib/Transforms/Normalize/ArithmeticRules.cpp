//===- ArithmeticRules.cpp - Exact identities -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

using namespace mlir;
using namespace mlir::weft;

static Value dropNeutralOperand(TensorBuilder &b, ElementwiseOp op) {
  bool isBoolean = elementOf(op->getResult(0)).isInteger(1);
  std::optional<double> neutral;
  if (isa<AddOp, SubOp, OrOp, XorOp>(op))
    neutral = 0;
  else if (isa<MulOp, DivOp>(op) || (isa<AndOp>(op) && isBoolean))
    neutral = 1;
  else if (isa<MaxOp, MinOp>(op) && isa<FloatType>(elementOf(op->getResult(0))))
    neutral = isa<MaxOp>(op) ? -HUGE_VAL : HUGE_VAL;
  if (!neutral)
    return nullptr;
  for (unsigned side : {1, 0}) {
    std::optional<double> constant = getSplat(op->getOperand(side));
    if (!constant || (side == 0 && isa<SubOp, DivOp>(op)))
      continue;
    Value other = op->getOperand(1 - side);
    if (*constant == *neutral)
      return other;
    if (isa<MulOp>(op) && *constant == -1)
      return b.neg(other);
    if (isBoolean)
      return isa<XorOp>(op) ? b.negate(other) : op->getOperand(side);
  }
  return nullptr;
}

/// Spells `a + -b` as `a - b`, `a - -b` as `a + b`, and `0 - a` as `-a`.
static Value absorbNegation(TensorBuilder &b, ElementwiseOp op) {
  if (!isa<AddOp, SubOp>(op))
    return nullptr;
  if (isa<SubOp>(op) && getSplat(op->getOperand(0)) == 0.0)
    return b.neg(op->getOperand(1));
  for (unsigned side : {1, 0}) {
    auto negation = skipBroadcast(op->getOperand(side)).getDefiningOp<NegOp>();
    if (!negation || (side == 0 && isa<SubOp>(op)))
      continue;
    return b.map(isa<AddOp>(op) ? ScalarKind::Sub : ScalarKind::Add,
                 {op->getOperand(1 - side), negation.getInput()});
  }
  return nullptr;
}

template <typename Involution>
static Value cancelPair(TensorBuilder &, Involution op) {
  auto inner = op.getInput().template getDefiningOp<Involution>();
  return inner ? inner.getInput() : Value();
}

static Value mergeCasts(TensorBuilder &b, CastOp op) {
  Value input = op.getInput();
  if (input.getType() == op.getType())
    return input;
  auto inner = input.getDefiningOp<CastOp>();
  if (!inner || !isLossless(elementOf(inner.getInput()), elementOf(input)))
    return nullptr;
  return b.cast(inner.getInput(), elementOf(op));
}

static Value simplifySelect(TensorBuilder &b, SelectOp op) {
  if (std::optional<double> condition = getSplat(op.getCondition()))
    return *condition != 0 ? op.getIfTrue() : op.getIfFalse();
  if (auto negation = skipBroadcast(op.getCondition()).getDefiningOp<NotOp>())
    return b.select(negation.getInput(), op.getIfFalse(), op.getIfTrue());
  return nullptr;
}

/// A softmax subtracts the maximum itself.
static Value dropShift(TensorBuilder &b, SoftmaxOp op) {
  Value x = matchShifted(skipWidening(op.getInput()), op.getAxis());
  return x ? b.softmax(b.cast(x, elementOf(op)), op.getAxis()) : x;
}

/// Computes on the one value of operands that each hold only one.
static Value foldSplats(TensorBuilder &b, ElementwiseOp op) {
  if (!llvm::all_of(op->getOperands(), [](Value operand) {
        return getSplat(operand).has_value();
      }))
    return nullptr;
  std::optional<double> value = evaluateScalar(
      op, llvm::map_to_vector(op->getOperands(), [](Value operand) {
        return *getSplat(operand);
      }));
  Value result = op->getResult(0);
  return value ? b.broadcast(b.scalarLike(result, *value), b.shape(result))
               : Value();
}

/// Decides comparisons of positions, such as `iota >= 0`.
template <typename Comparison>
static Value decideInequality(TensorBuilder &b, Comparison op) {
  std::optional<AffineIndex> index = matchInequality(b, op);
  if (!index)
    return nullptr;
  Shape shape = b.shape(op);
  SizeExpr lowest = index->offset, highest = index->offset;
  for (auto [slope, size] : llvm::zip_equal(index->slopes, shape)) {
    SizeExpr &bound = slope < 0 ? lowest : highest;
    bound = bound + (size - 1) * slope;
  }
  bool always = lowest.isNonNegative();
  if (!always && !(-1 - highest).isNonNegative())
    return nullptr;
  return b.broadcast(b.scalarLike(op, always), shape);
}

void weft::addArithmeticRules(RewritePatternSet &patterns,
                              SizeAnalysis &sizes) {
  addRule(patterns, sizes, foldSplats);
  addRule(patterns, sizes, dropNeutralOperand);
  addRule(patterns, sizes, absorbNegation);
  addRule(patterns, sizes, cancelPair<NegOp>);
  addRule(patterns, sizes, cancelPair<NotOp>);
  addRule(patterns, sizes, mergeCasts);
  addRule(patterns, sizes, simplifySelect);
  addRule(patterns, sizes, dropShift);
  addRule(patterns, sizes, decideInequality<LtOp>);
  addRule(patterns, sizes, decideInequality<LeOp>);
}
