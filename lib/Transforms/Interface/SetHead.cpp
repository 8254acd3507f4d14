//===- SetHead.cpp - Adds a consumer to the logits ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Place/RowSelection.h"
#include "Loss.h"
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

static Value buildHead(TensorBuilder &b, func::FuncOp function, Value logits,
                       Head head) {
  Shape positions = b.shape(logits);
  positions.pop_back();
  if (head == Head::Argmax)
    return b.reshape(b.topK(logits, 1, /*smallest=*/false), positions);

  Labels labels = addLabels(b, function, logits);
  return (head == Head::Logprobs ? scoreLabels : buildLoss)(b, logits, labels);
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
