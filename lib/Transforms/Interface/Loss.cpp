//===- Loss.cpp - Scoring logits against labels ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Loss.h"
#include "weft/Dialect/Entry.h"
#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

static bool comesFromHead(Value value, int depth = 8) {
  Operation *op = value.getDefiningOp();
  if (depth == 0 ||
      !isa_and_present<ElementwiseOp, ReshapeOp, SliceOp, AllGatherOp>(op))
    return isa_and_present<LMHeadOp>(op);
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return comesFromHead(operand, depth - 1);
  });
}

OpOperand *weft::findLogits(func::FuncOp function) {
  OpOperand *found = nullptr;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    auto type = dyn_cast<RankedTensorType>(result.get().getType());
    if (!type || type.getRank() < 2 || !isa<FloatType>(type.getElementType()))
      continue;
    if (getOutputName(function, result.getOperandNumber()) == "logits")
      return &result;
    if (!found && comesFromHead(result.get()))
      found = &result;
  }
  return found;
}

bool weft::hasTensorNamed(func::FuncOp function, StringRef name) {
  return llvm::any_of(function.getArguments(),
                      [&](BlockArgument input) {
                        return getInputName(input) == name;
                      }) ||
         llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned i) {
           return getOutputName(function, i) == name;
         });
}

Labels weft::addLabels(TensorBuilder &b, func::FuncOp function, Value logits) {
  Shape positions = b.shape(logits);
  SizeExpr vocabulary = positions.pop_back_val();
  Value labels =
      addInput(function, "labels", b.getBuilder().getI64Type(), positions);
  labels = b.broadcast(labels, positions);
  Value counts = b.negate(b.eq(labels, b.fromSize(ignoredLabel)));
  Value token = b.select(counts, labels, b.fromSize(0));

  // A gather would take a negative label to count from the end.
  Value isKnown =
      b.both(b.le(b.fromSize(0), token), b.lt(token, b.fromSize(vocabulary)));
  b.assumeEqual(
      b.toSize(b.sumAll(b.cast(b.negate(isKnown), elementOf(labels)))), 0,
      "each of the labels must be from 0 to " + (vocabulary - 1).str() +
          ", or " + Twine(ignoredLabel));
  return {b.select(isKnown, token, b.fromSize(0)), counts};
}

Value weft::scoreLabels(TensorBuilder &b, Value logits, Labels labels) {
  int64_t last = rankOf(logits) - 1;
  SmallVector<Value> indices;
  for (int64_t axis = 0; axis < last; ++axis)
    indices.push_back(b.iotaAlong(b.size(logits, axis), axis, last));
  indices.push_back(labels.tokens);
  Value picked = b.gather(b.logSoftmax(logits, last), indices, 0);
  return b.cast(b.select(labels.counts, picked, b.scalarLike(picked, 0)),
                b.getBuilder().getF32Type());
}

Value weft::countLabels(TensorBuilder &b, Labels labels) {
  Value count = b.sumAll(b.cast(labels.counts, b.getBuilder().getF32Type()));
  return b.max(count, b.scalarLike(count, 1));
}

Value weft::buildLoss(TensorBuilder &b, Value logits, Labels labels) {
  Value sum = b.sumAll(scoreLabels(b, logits, labels));
  return b.neg(b.div(sum, countLabels(b, labels)));
}
