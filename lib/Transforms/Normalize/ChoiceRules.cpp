//===- ChoiceRules.cpp - Masks become selects -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Exporters compute masks with casts, products, sums and comparisons. Where
// the result can take only two values, these rules find the condition that
// tells them apart, by trying each case.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

using namespace mlir;
using namespace mlir::weft;

static Value buildChoice(TensorBuilder &b, const Choice &choice, Value like) {
  Value result;
  if (elementOf(like).isInteger(1)) {
    result = choice.ifTrue != 0 ? choice.condition : b.negate(choice.condition);
  } else {
    Value ifTrue = b.scalarLike(like, choice.ifTrue);
    result =
        b.select(choice.condition, ifTrue, b.scalarLike(like, choice.ifFalse));
  }
  return b.broadcast(result, b.shape(like));
}

static Value tabulateChoices(TensorBuilder &b, ElementwiseOp op) {
  Value result = op->getResult(0);
  SmallVector<Choice> operands;
  SetVector<Value> conditions;
  bool hasNumericChoice = false;
  for (Value operand : op->getOperands()) {
    if (std::optional<double> splat = getSplat(operand)) {
      operands.push_back({nullptr, *splat, *splat});
      continue;
    }
    std::optional<Choice> choice = matchChoice(operand);
    hasNumericChoice |= choice.has_value();
    if (!choice && !elementOf(operand).isInteger(1))
      return nullptr;
    operands.push_back(choice.value_or(Choice{operand, 1, 0}));
    operands.back().condition = skipBroadcast(operands.back().condition);
    conditions.insert(operands.back().condition);
  }
  bool picksBooleans = isa<SelectOp, EqOp>(op) && conditions.size() == 1 &&
                       elementOf(op->getOperands().back()).isInteger(1);
  if ((!hasNumericChoice && !picksBooleans) || conditions.size() > 2)
    return nullptr;

  // Bit i of a case is the value of condition i.
  SmallVector<double> cases;
  for (unsigned bits = 0; bits < 1u << conditions.size(); ++bits) {
    std::optional<double> value = evaluateScalar(
        op, llvm::map_to_vector(operands, [&](const Choice &each) {
          return bits >> (each.condition != conditions.front()) & 1
                     ? each.ifTrue
                     : each.ifFalse;
        }));
    if (!value || std::isnan(*value))
      return nullptr;
    cases.push_back(*value);
  }
  if (llvm::all_equal(cases))
    return b.broadcast(b.scalarLike(result, cases[0]), b.shape(result));

  // One case must stand out from all the others.
  for (unsigned bits = cases.size(); bits-- > 0;) {
    double usual = cases[bits ^ 1];
    if (cases[bits] == usual ||
        static_cast<size_t>(llvm::count(cases, usual)) != cases.size() - 1)
      continue;
    Value all;
    for (auto [i, condition] : llvm::enumerate(conditions))
      all = b.both(all, bits >> i & 1 ? condition : b.negate(condition));
    return buildChoice(b, {all, cases[bits], usual}, result);
  }
  return nullptr;
}

/// Applies a layout op to the condition of a choice.
template <typename LayoutOp>
static Value rearrangeCondition(TensorBuilder &b, LayoutOp op) {
  std::optional<Choice> choice = matchChoice(op.getInput());
  if (!choice || !op.getInput().template getDefiningOp<ElementwiseOp>())
    return nullptr;
  Operation *moved = b.getBuilder().clone(*op);
  moved->setOperand(0, choice->condition);
  choice->condition = moved->getResult(0);
  choice->condition.setType(op.getType().clone(b.getBuilder().getI1Type()));
  return buildChoice(b, *choice, op);
}

void weft::addChoiceRules(RewritePatternSet &patterns, SizeAnalysis &sizes) {
  addRule(patterns, sizes, tabulateChoices);
  addRule(patterns, sizes, rearrangeCondition<ReshapeOp>);
  addRule(patterns, sizes, rearrangeCondition<SliceOp>);
  addRule(patterns, sizes, rearrangeCondition<TransposeOp>);
}
