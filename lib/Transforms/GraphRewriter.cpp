//===- GraphRewriter.cpp - What passes change IR through ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/GraphRewriter.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;
using namespace mlir::weft;

GraphRewriter::GraphRewriter(func::FuncOp function)
    : function(function), sizes(function),
      rewriter(function.getContext(), &sizes),
      b(rewriter, sizes, function.getLoc()) {}

void RewriteListener::notifyOperationInserted(Operation *op,
                                              OpBuilder::InsertPoint previous) {
  SizeAnalysis::notifyOperationInserted(op, previous);
  if (marksWide && !previous.isSet())
    keepWide(op);
}

void GraphRewriter::moveBefore(Operation *op) {
  sizes.startRewriting(op);
  rewriter.setInsertionPoint(op);
  b.setLoc(op->getLoc());
}

/// Marks the op that does the work, behind any reshapes and casts.
static void passOnWideMark(Value replacement) {
  for (Operation *op = replacement.getDefiningOp(); op;
       op = isa<ReshapeOp, CastOp>(op) ? op->getOperand(0).getDefiningOp()
                                       : nullptr)
    keepWide(op);
}

void GraphRewriter::replace(Value old, Value replacement) {
  hasReplaced = true;
  rewriter.replaceAllUsesWith(old, b.conform(replacement, old.getType()));
  SetVector<Operation *> candidates;
  candidates.insert(old.getDefiningOp());
  while (!candidates.empty()) {
    Operation *op = candidates.pop_back_val();
    if (!hasShapeRule(op) || !op->use_empty())
      continue;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        candidates.insert(producer);
    if (rewriter.getInsertionPoint() == op->getIterator())
      rewriter.setInsertionPointAfter(op);
    if (isKeptWide(op))
      passOnWideMark(replacement);
    erased.insert(op);
    rewriter.eraseOp(op);
  }
}

void GraphRewriter::replaceOp(Operation *op, ValueRange replacements) {
  // The op goes with the last of its results that is in use.
  for (auto [old, replacement] :
       llvm::zip_equal(llvm::to_vector(op->getResults()), replacements))
    if (!isErased(op))
      replace(old, replacement);
}

static remark::RemarkOpts describe(StringRef what) {
  return remark::RemarkOpts::name(what).category("weft");
}

void weft::remarkFused(Location loc, StringRef what, const Twine &details) {
  remark::passed(loc, describe(what)) << StringRef(details.str());
}

void weft::remarkMissed(Location loc, StringRef what, const Twine &reason) {
  remark::missed(loc, describe(what)) << StringRef(reason.str());
}

void weft::remarkNote(Location loc, StringRef what, const Twine &text) {
  remark::analysis(loc, describe(what)) << StringRef(text.str());
}
