//===- SetHead.cpp - Adds a consumer to the logits ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Place/RowSelection.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTSETHEAD
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

static bool comesFromHead(Value value, int depth = 8) {
  Operation *op = value.getDefiningOp();
  if (depth == 0 || !isa_and_present<ElementwiseOp, ReshapeOp, SliceOp>(op))
    return isa_and_present<LMHeadOp>(op);
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return comesFromHead(operand, depth - 1);
  });
}

static OpOperand *findLogits(func::FuncOp function) {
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

static bool hasTensorNamed(func::FuncOp function, StringRef name) {
  return llvm::any_of(function.getArguments(),
                      [&](BlockArgument input) {
                        return getInputName(input) == name;
                      }) ||
         llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned i) {
           return getOutputName(function, i) == name;
         });
}

/// Returns the log-probability of each label, or 0 where `counts` is false.
static Value score(TensorBuilder &b, Value logits, Value labels, Value counts) {
  int64_t last = rankOf(logits) - 1;
  SizeExpr vocabulary = b.size(logits, last);
  Value token = b.select(counts, labels, b.fromSize(0));

  // A gather would take a negative label to count from the end.
  Value isKnown =
      b.both(b.le(b.fromSize(0), token), b.lt(token, b.fromSize(vocabulary)));
  Value unknown = b.cast(b.negate(isKnown), elementOf(labels));
  unknown = b.reduce(Combiner::Add, unknown, llvm::to_vector(llvm::seq(last)));
  b.assumeEqual(b.toSize(b.reshape(unknown, {})), 0,
                "each of the labels must be from 0 to " +
                    (vocabulary - 1).str() + ", or " + Twine(ignoredLabel));

  SmallVector<Value> indices;
  for (int64_t axis = 0; axis < last; ++axis)
    indices.push_back(b.iotaAlong(b.size(logits, axis), axis, last));
  indices.push_back(b.select(isKnown, token, b.fromSize(0)));
  Value picked = b.gather(b.logSoftmax(logits, last), indices, 0);
  return b.select(counts, picked, b.scalarLike(picked, 0));
}

static Value buildHead(TensorBuilder &b, func::FuncOp function, Value logits,
                       Head head) {
  Shape positions = b.shape(logits);
  positions.pop_back();
  if (head == Head::Argmax)
    return b.reshape(b.topK(logits, 1, /*smallest=*/false), positions);

  Value labels =
      addInput(function, "labels", b.getBuilder().getI64Type(), positions);
  labels = b.broadcast(labels, positions);
  Value counts = b.negate(b.eq(labels, b.fromSize(ignoredLabel)));
  Type f32 = b.getBuilder().getF32Type();
  Value scores = b.cast(score(b, logits, labels, counts), f32);
  if (head == Head::Logprobs)
    return scores;

  auto sum = [&](Value terms) {
    return b.reshape(b.reduce(Combiner::Add, terms,
                              llvm::to_vector(llvm::seq(rankOf(terms)))),
                     {});
  };
  Value count = b.max(sum(b.cast(counts, f32)), b.scalar(f32, 1));
  return b.neg(b.div(sum(scores), count));
}

static StringRef getHeadName(Head head) {
  return head == Head::Argmax     ? "argmax"
         : head == Head::Logprobs ? "logprobs"
                                  : "loss";
}

namespace {
struct SetHeadPass : weft::impl::WeftSetHeadBase<SetHeadPass> {
  using Base::Base;

  LogicalResult replace(func::FuncOp function, OpOperand &result) {
    Value value = result.get();
    std::string name = getOutputName(function, result.getOperandNumber());
    if (logits == Logits::Last && rankOf(value) != 3)
      return emitError(function.getLoc(), "to keep only the last position, '")
             << name << "' must be [batch, positions, vocabulary]";
    for (StringRef added :
         {getHeadName(head), StringRef(head == Head::Argmax ? "" : "labels")})
      if (head != Head::Logits && !added.empty() &&
          hasTensorNamed(function, added))
        return emitError(function.getLoc(),
                         "the model has an input or output '")
               << added << "' already";

    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    rewriter.moveBefore(result.getOwner());
    if (logits == Logits::Last) {
      b.assumeNonNegative(b.size(value, 1) - 1,
                          "an empty sequence has no last position");
      value = b.slice(value, 1, b.size(value, 1) - 1, 1);
    }
    if (head != Head::Logits) {
      name = getHeadName(head);
      b.setLoc(NameLoc::get(b.getBuilder().getStringAttr(name)));
      value = buildHead(b, function, value, head);
    }
    result.set(value);
    updateType(function);
    function.setResultAttrs(
        result.getOperandNumber(),
        describeTensor(&getContext(), name, b.shape(value)));
    return success();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal() ||
        (logits == Logits::All && head == Head::Logits))
      return;
    OpOperand *result = findLogits(function);
    if (!result)
      emitError(function.getLoc(),
                "the model gives no logits: no output comes from "
                "an LM head, or is called 'logits'");
    if (!result || failed(checkNotStaged(function)) ||
        failed(stateAssumptions(function)) ||
        failed(replace(function, *result)))
      return signalPassFailure();
    tidyUp(function);
    selectRowsBeforeHeads(function);
  }
};
} // namespace
