//===- AppendingBranches.cpp - Caches in branches -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Runtime/Model.h"
#include "weft/Support/DecoderNames.h"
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

/// Returns true if `test` asks whether a merged decoder has a past.
static bool readsCacheBranch(arith::CmpIOp test) {
  auto read = test.getLhs().getDefiningOp<ToSizeOp>();
  Value flag = read ? read.getInput() : Value();
  while (flag && isa_and_present<CastOp, ReshapeOp>(flag.getDefiningOp()))
    flag = flag.getDefiningOp()->getOperand(0);
  auto input = dyn_cast_if_present<BlockArgument>(flag);
  return input && getInputName(input) == cacheBranchName &&
         matchPattern(test.getRhs(), m_Zero()) &&
         test.getPredicate() == arith::CmpIPredicate::ne;
}

/// Finds the inputs that the branch with a past only reads, and that the other
/// computes the next value of. Each comes with the result that holds that.
static SmallVector<std::pair<BlockArgument, OpOperand *>>
findCrossCaches(func::FuncOp function, scf::IfOp branch) {
  SmallVector<std::string> outputs = getOutputNames(function);
  SmallVector<std::pair<BlockArgument, OpOperand *>> found;
  for (BlockArgument input : function.getArguments()) {
    std::optional<size_t> output = findNextValue(getInputName(input), outputs);
    OpOperand *use =
        output ? &function.front().getTerminator()->getOpOperand(*output)
               : nullptr;
    auto result = use ? dyn_cast<OpResult>(use->get()) : nullptr;
    if (!result || result.getOwner() != branch ||
        elementOf(result) != elementOf(input) ||
        rankOf(result) != rankOf(input))
      continue;
    Value given = branch.thenYield().getOperand(result.getResultNumber());
    while (auto reshape = given.getDefiningOp<ReshapeOp>())
      given = reshape.getInput();
    if (given == input || isConstantData(given))
      found.emplace_back(input, use);
  }
  return found;
}

/// Moves the side without a past into a branch of its own, which gives only the
/// keys and values of cross attention. Returns false if there are none.
static bool keepCrossAttention(func::FuncOp function, scf::IfOp branch) {
  SmallVector<std::pair<BlockArgument, OpOperand *>> found =
      findCrossCaches(function, branch);
  if (found.empty())
    return false;
  OpBuilder builder(branch);
  Location loc = branch.getLoc();
  auto test = branch.getCondition().getDefiningOp<arith::CmpIOp>();
  auto inputs = llvm::to_vector_of<Value>(llvm::make_first_range(found));
  auto start = scf::IfOp::create(
      builder, loc, TypeRange(ValueRange(inputs)),
      arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq,
                            test.getLhs(), test.getRhs()),
      /*withElseRegion=*/true);
  for (auto [input, result] : llvm::zip_equal(inputs, start.getResults()))
    input.replaceUsesWithIf(result, [&](OpOperand &use) {
      return branch.getThenRegion().isAncestor(
          use.getOwner()->getParentRegion());
    });
  builder.setInsertionPointToEnd(start.elseBlock());
  scf::YieldOp::create(builder, loc, inputs);
  IRMapping copies;
  builder.setInsertionPointToEnd(start.thenBlock());
  for (Operation &op : branch.elseBlock()->without_terminator())
    if (!isa<AssumeOp>(op))
      builder.clone(op, copies);
  auto yield = scf::YieldOp::create(builder, loc, inputs);

  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  for (auto [number, entry] : llvm::enumerate(found)) {
    auto [input, output] = entry;
    Value computed = copies.lookupOrDefault(branch.elseYield().getOperand(
        cast<OpResult>(output->get()).getResultNumber()));
    rewriter.moveBefore(yield);
    yield->setOperand(number, b.conform(computed, input.getType()));
    Shape shape = b.shape(computed);
    b.getBuilder().setInsertionPointAfter(start);
    for (auto [own, kept, needed] : llvm::zip_equal(
             b.shape(start.getResult(number)), b.shape(input), shape)) {
      if (!isDataDependent(needed))
        b.assumeEqual(kept, needed);
      b.assumeEqual(own, kept);
    }
    output->set(start.getResult(number));
    tie(input, output->getOperandNumber());
  }
  updateType(function);
  return true;
}

bool weft::takeAppendingBranches(func::FuncOp function) {
  bool hasChanged = false, isMerged = false;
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
    if (isThen && readsCacheBranch(test) &&
        keepCrossAttention(function, branch))
      isMerged = true;
    else
      AssumeOp::create(
          rewriter, loc, lhs, rhs,
          "with a fixed cache, every step must append to its past: set "
          "any input that chooses the branch with a cache");
    Block *taken = isThen ? branch.thenBlock() : branch.elseBlock();
    Operation *yield = taken->getTerminator();
    rewriter.inlineBlockBefore(taken, branch);
    rewriter.replaceOp(branch, yield->getOperands());
    rewriter.eraseOp(yield);
    hasChanged = true;
  }
  if (hasChanged) {
    addProperties(
        function, WEFT_NEEDS_PAST,
        std::string("only the branch that appends to the past is kept"));
    tidyUp(function);
    (void)stateAssumptions(function);
    normalize(function);
  }
  return isMerged;
}
