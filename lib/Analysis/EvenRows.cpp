//===- EvenRows.cpp - Activations that can share a scale ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/EvenRows.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

static bool isAddedOn(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) {
    return isa<AddOp>(user) ||
           (isFloatCast(user) && isAddedOn(user->getResult(0)));
  });
}

/// Looks through ops that leave magnitudes alike.
static Value skipNeutralOps(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (!isFloatCast(op) &&
        !isa<FakeQuantizeOp, HadamardOp, ReshapeOp, SliceOp, TransposeOp>(op))
      break;
    tensor = op->getOperand(0);
  }
  return tensor;
}

NormOp weft::findNorm(Value tensor) {
  return skipNeutralOps(tensor).getDefiningOp<NormOp>();
}

bool weft::hasEvenRows(Value tensor) {
  if (auto attention = skipNeutralOps(tensor).getDefiningOp<AttentionOp>())
    if (auto values =
            skipNeutralOps(attention.getValue()).getDefiningOp<LinearOp>())
      tensor = values.getInput();
  NormOp norm = findNorm(tensor);
  return norm &&
         (isAddedOn(norm) || isAddedOn(skipFloatCasts(norm.getInput())));
}
