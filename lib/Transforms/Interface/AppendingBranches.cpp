//===- AppendingBranches.cpp - Caches in branches -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

static bool appendsToInput(Block &block) {
  return llvm::any_of(block.getTerminator()->getOperands(), [](Value result) {
    while (auto reshape = result.getDefiningOp<ReshapeOp>())
      result = reshape.getInput();
    auto concat = result.getDefiningOp<ConcatOp>();
    return concat && concat.getInputs().size() == 2 &&
           isa<BlockArgument>(skipWidening(concat.getInputs()[0]));
  });
}

void weft::takeAppendingBranches(func::FuncOp function) {
  bool hasChanged = false;
  for (scf::IfOp branch : llvm::to_vector(function.getOps<scf::IfOp>())) {
    auto test = branch.getCondition().getDefiningOp<arith::CmpIOp>();
    if (!test || !test.getLhs().getType().isIndex() ||
        test.getPredicate() > arith::CmpIPredicate::ne ||
        branch.getNumResults() == 0 ||
        appendsToInput(*branch.thenBlock()) ==
            appendsToInput(*branch.elseBlock()))
      continue;
    bool isThen = appendsToInput(*branch.thenBlock());
    IRRewriter rewriter(branch);
    Location loc = branch.getLoc();
    Value lhs = test.getLhs(), rhs = test.getRhs();
    if (isThen != (test.getPredicate() == arith::CmpIPredicate::eq)) {
      Value ahead = arith::SubIOp::create(rewriter, loc, lhs, rhs);
      Value gap = arith::MaxSIOp::create(
          rewriter, loc, ahead, arith::SubIOp::create(rewriter, loc, rhs, lhs));
      rhs = arith::ConstantIndexOp::create(rewriter, loc, 1);
      lhs = arith::MinSIOp::create(rewriter, loc, gap, rhs);
    }
    AssumeOp::create(rewriter, loc, lhs, rhs, appendingMessage);
    Block *taken = isThen ? branch.thenBlock() : branch.elseBlock();
    Operation *yield = taken->getTerminator();
    rewriter.inlineBlockBefore(taken, branch);
    rewriter.replaceOp(branch, yield->getOperands());
    rewriter.eraseOp(yield);
    hasChanged = true;
  }
  if (hasChanged)
    normalize(function);
}
