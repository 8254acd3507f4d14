//===- Sums.cpp - The terms of a sum of tensors ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sums.h"

#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

static SmallVector<Term> getDirectTerms(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<AddOp>(op))
    return {{op->getOperand(0), 1}, {op->getOperand(1), 1}};
  if (isa_and_present<BroadcastOp>(op) || isFloatCast(op))
    return {{op->getOperand(0), 1}};
  if (std::optional<Scaled> scaled = matchScaled(value))
    return {{scaled->input, scaled->factor}};
  return {};
}

SmallVector<Term> weft::findTerms(Value sum,
                                  function_ref<bool(Value)> isWanted) {
  SmallVector<Term> terms;
  for (Term direct : getDirectTerms(sum)) {
    if (!direct.value.hasOneUse())
      terms.push_back(direct);
    else
      for (Term inner : findTerms(direct.value, isWanted))
        terms.push_back({inner.value, inner.factor * direct.factor});
  }
  if (llvm::none_of(terms, [&](Term term) { return isWanted(term.value); }))
    return {{sum, 1}};
  return terms;
}

Value weft::findEnclosingSum(Value term) {
  Operation *user = term.hasOneUse() ? getSoleUser(term) : nullptr;
  if (!isa_and_present<SizedOp>(user) ||
      llvm::none_of(getDirectTerms(user->getResult(0)),
                    [&](Term each) { return each.value == term; }))
    return term;
  return findEnclosingSum(user->getResult(0));
}
