//===- Sensitive.cpp - Ops that must not be rounded -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Sensitive.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// How far a search has come from the function that it started at.
enum class Reach {
  /// It ends at the first product.
  Integer,
  /// Any op leads on, up to a product.
  Angle,
  /// The same, but a logarithm undoes an exponential, and so ends at one.
  Logarithm,
  /// Beyond a product only more arithmetic counts, as from a transform over its
  /// power to a filter bank. Anything else is part of a layer.
  BeyondProduct,
};

struct Step {
  Value value;
  Reach reach;
  StringRef cause;
};
} // namespace

static bool leadsOn(Operation *op, Reach reach) {
  if (reach == Reach::Logarithm)
    return !isa<ExpOp, SigmoidOp>(op) && !normalizes(op);
  if (reach != Reach::BeyondProduct || !isa<ElementwiseOp, CompositeOp>(op))
    return true;
  return isa<AddOp, SubOp, MulOp, DivOp, NegOp, AbsOp, SqrtOp, PowOp, CastOp>(
             op) ||
         hasWeight(op, {WeightUse::Layer, WeightUse::Filter});
}

/// Returns what a branch or a loop gives or carries as `value`.
static SmallVector<Value> findIncoming(Value value) {
  auto result = dyn_cast<OpResult>(value);
  Operation *owner =
      result ? result.getOwner() : value.getParentBlock()->getParentOp();
  if (!isa<scf::IfOp, scf::ForOp, scf::WhileOp, AutocastOp>(owner))
    return {};
  size_t index = result ? result.getResultNumber()
                        : cast<BlockArgument>(value).getArgNumber() -
                              isa<scf::ForOp>(owner);
  SmallVector<Value> incoming;
  if (auto loop = dyn_cast<LoopLikeOpInterface>(owner);
      loop && index < loop.getInits().size())
    incoming.push_back(loop.getInits()[index]);
  for (Region &region : owner->getRegions())
    if (Operation *end = region.front().getTerminator();
        !isa<scf::ConditionOp>(end) && index < end->getNumOperands())
      incoming.push_back(end->getOperand(index));
  return incoming;
}

/// Matches `x - floor(x)`.
static bool isFraction(Operation *op) {
  auto whole =
      isa<SubOp>(op) ? op->getOperand(1).getDefiningOp<FloorOp>() : nullptr;
  return whole && whole->getOperand(0) == op->getOperand(0);
}

DenseMap<Operation *, StringRef> weft::findSensitiveOps(func::FuncOp function,
                                                        bool countsIntegers) {
  SmallVector<Step> pending;
  function.walk([&](ElementwiseOp op) {
    Value result = op->getResult(0);
    if (isa<SinOp, CosOp>(op))
      pending.push_back({result, Reach::Angle, "a sine"});
    else if (isa<RemOp>(op) || isFraction(op))
      pending.push_back({result, Reach::Angle, "a remainder"});
    else if (isa<LogOp>(op))
      pending.push_back({result, Reach::Logarithm, "a logarithm"});
    else if (countsIntegers && isa<CastOp>(op) &&
             elementOf(result).isInteger() && !elementOf(result).isInteger(1))
      pending.push_back({op->getOperand(0), Reach::Integer, "an integer"});
  });

  DenseMap<Operation *, StringRef> sensitive;
  DenseSet<std::pair<Value, Reach>> seen;
  while (!pending.empty()) {
    auto [value, reach, cause] = pending.pop_back_val();
    if (!isa<FloatType>(getElementTypeOrSelf(value)) ||
        !seen.insert({value, reach}).second)
      continue;
    for (Value incoming : findIncoming(value))
      pending.push_back({incoming, reach, cause});
    Operation *op = value.getDefiningOp();
    if (!op || !hasShapeRule(op) || !leadsOn(op, reach))
      continue;
    sensitive.try_emplace(op, cause);
    if (isProduct(op) && (reach == Reach::Integer || normalizes(op)))
      continue;
    for (Value operand : op->getOperands())
      pending.push_back(
          {operand, isProduct(op) ? Reach::BeyondProduct : reach, cause});
  }
  return sensitive;
}
