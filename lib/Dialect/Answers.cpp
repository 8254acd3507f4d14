//===- Answers.cpp - What ops tell passes about themselves ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Factors
//===----------------------------------------------------------------------===//

Factor &Factor::onUnlessRepeated(OpOperand &operand, int64_t axis) {
  return typeOf(operand.get()).getDimSize(axis) == 1
             ? *this
             : on(operand.getOperandNumber(), axis);
}

Factor &Factors::add(int64_t axis) {
  factors.push_back({OperandAxes(op->getNumOperands(), noAxis),
                     OperandAxes(op->getNumResults(), noAxis)});
  factors.back().results[0] = axis;
  return factors.back();
}

const Factor *Factors::find(int64_t axis, unsigned result) const {
  const Factor *found = llvm::find_if(factors, [&](const Factor &each) {
    return each.results[result] == axis;
  });
  return found == factors.end() ? nullptr : found;
}

Factors Factors::getElementwise(Operation *op, int64_t except) {
  Factors factors(op);
  for (int64_t axis : llvm::seq(rankOf(op->getResult(0)))) {
    if (axis == except)
      continue;
    Factor &factor = factors.add(axis);
    for (auto [operand, type] : llvm::enumerate(op->getOperandTypes()))
      if (!type.isIndex())
        factor.on(operand, axis);
  }
  return factors;
}

Factors Factors::getRows(Operation *op) {
  Factors factors(op);
  for (int64_t axis = 0; axis + 1 < rankOf(op->getResult(0)); ++axis)
    factors.add(axis).on(0, axis);
  return factors;
}

Factors Factors::getLookUp(Operation *op, int64_t first) {
  int64_t count = op->getNumOperands() - 1,
          indexRank = rankOf(op->getOperand(1));
  Factors factors(op);
  for (int64_t axis : llvm::seq(rankOf(op->getResult(0)))) {
    Factor &factor = factors.add(axis);
    if (axis < first || axis >= first + indexRank)
      factor.on(0, axis < first ? axis : axis - indexRank + count);
    else
      for (int64_t operand = 1; operand <= count; ++operand)
        factor.on(operand, axis - first);
  }
  return factors;
}

Value weft::detail::buildSumOverRanks(TensorBuilder &b, Operation *op,
                                      ValueRange parts) {
  Operation *part = b.getBuilder().clone(*op);
  part->setOperands(parts);
  Value wide = b.widen(part->getResult(0));
  return b.cast(b.create<AllReduceOp>(elementOf(wide), wide, IntegerAttr()),
                elementOf(op->getResult(0)));
}

//===----------------------------------------------------------------------===//
// Questions that any op can be asked
//===----------------------------------------------------------------------===//

SmallVector<WeightUse> weft::getWeights(Operation *op) {
  auto weighted = dyn_cast_if_present<WeightedOp>(op);
  return weighted ? weighted.getWeights() : SmallVector<WeightUse>();
}

bool weft::hasWeight(Operation *op, ArrayRef<WeightUse::Role> roles) {
  return llvm::any_of(getWeights(op), [&](const WeightUse &use) {
    return llvm::is_contained(roles, use.role);
  });
}

SmallVector<StateUse> weft::getStates(Operation *op) {
  auto stateful = dyn_cast<StatefulOp>(op);
  return stateful ? stateful.getStates() : SmallVector<StateUse>();
}

OperandRole weft::getOperandRole(OpOperand &operand) {
  auto op = dyn_cast<PrecisionOp>(operand.getOwner());
  return op ? op.getOperandRole(operand.getOperandNumber()) : OperandRole::Data;
}

bool weft::normalizes(Operation *op) {
  auto precise = dyn_cast<PrecisionOp>(op);
  return precise && precise.normalizes();
}

double weft::detail::getLargestReach(Operation *op, ReachQuery &query) {
  double reach = 0;
  for (OpOperand &operand : op->getOpOperands())
    if (getOperandRole(operand) != OperandRole::Angles)
      reach = std::max(reach, query.getReach(operand.get()));
  return reach;
}

SmallVector<StateUse> InsertOp::getStates() {
  return {{/*operand=*/0, /*result=*/0, getAxis()}};
}

template <typename Interface>
static void noteIfSilent(OperationName op, StringRef name,
                         SmallVectorImpl<StringRef> &unanswered) {
  if (!op.hasInterface<Interface>() &&
      !op.hasTrait<OptsOutOf<Interface>::template Impl>())
    unanswered.push_back(name);
}

SmallVector<StringRef> weft::findUnansweredInterfaces(OperationName op) {
  SmallVector<StringRef> unanswered;
  noteIfSilent<FactoredOp>(op, "FactoredOp", unanswered);
  noteIfSilent<WeightedOp>(op, "WeightedOp", unanswered);
  noteIfSilent<PrecisionOp>(op, "PrecisionOp", unanswered);
  noteIfSilent<CostedOp>(op, "CostedOp", unanswered);
  noteIfSilent<StatefulOp>(op, "StatefulOp", unanswered);
  noteIfSilent<DifferentiableOp>(op, "DifferentiableOp", unanswered);
  return unanswered;
}
