//===- SplitAllReduce.cpp - Product, sum over ranks, and bias -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sums.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTSPLITALLREDUCE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

static bool isReduced(Value value) {
  return value.getDefiningOp<AllReduceOp>() && value.hasOneUse();
}

/// Returns true if all ranks hold the same `value`.
static bool isReplicated(Value value) {
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (op ? isa<ShardOp>(op) || op->getNumRegions() > 0
           : getShardedState(cast<BlockArgument>(reached[next])).has_value())
      return false;
    if (op && !isa<AllReduceOp, AllGatherOp, tensor::DimOp>(op))
      reached.insert_range(op->getOperands());
  }
  return true;
}

/// Moves a sum over ranks past the reshapes and the gate that part it from an
/// addition, as those of routed and of shared experts are.
static void sinkToAddition(GraphRewriter &rewriter, AllReduceOp op) {
  SmallVector<Operation *> passed;
  Value last = op;
  for (Operation *user;
       last.hasOneUse() && (user = getSoleUser(last)) &&
       isa<ReshapeOp, MulOp>(user) && !matchScaled(user->getResult(0));
       last = user->getResult(0)) {
    if (isa<MulOp>(user) && !isReplicated(getOtherOperand(user, last)))
      return;
    passed.push_back(user);
  }
  if (passed.empty() || findEnclosingSum(last) == last)
    return;
  op.replaceAllUsesWith(op.getInput());
  op->moveAfter(passed.back());
  rewriter.moveBefore(op);
  Value sum =
      rewriter.b.create<AllReduceOp>(elementOf(last), last, IntegerAttr());
  last.replaceAllUsesExcept(sum, sum.getDefiningOp());
}

/// Turns `all_reduce(a) + all_reduce(b) + c` into `all_reduce(a + b) + c`.
static void mergeReductions(GraphRewriter &rewriter, AddOp op) {
  SmallVector<Term> terms = findTerms(op, isReduced);
  int64_t count =
      llvm::count_if(terms, [](Term term) { return isReduced(term.value); });
  if (count < 2)
    return;
  TensorBuilder &b = rewriter.b;
  Type wide = getAccumulatorType(elementOf(op));
  Value local, rest;
  for (auto [value, factor] : terms) {
    Value &sum = isReduced(value) ? local : rest;
    Value term =
        isReduced(value) ? value.getDefiningOp()->getOperand(0) : value;
    term = b.scale(b.cast(term, wide), factor);
    sum = sum ? b.add(sum, term) : term;
  }
  Value total = b.create<AllReduceOp>(wide, local, IntegerAttr());
  total = b.cast(rest ? b.add(total, rest) : total, elementOf(op));
  remarkFused(op.getLoc(), "all_reduce", "one in place of " + Twine(count));
  rewriter.replace(op, b.broadcast(total, b.shape(op)));
}

static void split(GraphRewriter &rewriter, LinearOp op) {
  Value result = op.decompose(rewriter.b).front();
  // A user that widens the result takes the sum as it is.
  if (auto rounding = result.getDefiningOp<CastOp>())
    for (Operation *user : op->getUsers())
      if (isa<CastOp>(user) &&
          user->getResult(0).getType() == rounding.getInput().getType())
        user->replaceAllUsesWith(ValueRange(rounding.getInput()));
  rewriter.replace(op, result);
}

static bool followsProduct(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<LinearOp>(op) ||
         (isa_and_present<ElementwiseOp>(op) && value.hasOneUse() &&
          llvm::any_of(op->getOperands(), followsProduct));
}

namespace {
struct SplitAllReducePass
    : weft::impl::WeftSplitAllReduceBase<SplitAllReducePass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (getShardCount(function) == 1)
      return;
    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    {
      GraphRewriter rewriter(function);
      rewriter.forEach<LinearOp>([&](LinearOp op) {
        if (op.getReduces())
          split(rewriter, op);
      });
      // Ranks with models of their own may have other weights everywhere.
      if (getShardCount(function) > 1)
        for (AllReduceOp op : llvm::to_vector(function.getOps<AllReduceOp>()))
          sinkToAddition(rewriter, op);
      rewriter.forEach<AddOp>([&](AddOp op) { mergeReductions(rewriter, op); });
      rewriter.forEach<AllReduceOp>([&](AllReduceOp op) {
        Shape shape = rewriter.b.shape(op);
        if (rows > 0 && followsProduct(op.getInput()) &&
            !(rows.getValue() - product(ArrayRef(shape).drop_back()))
                 .isNonNegative())
          op.setRows(rows);
      });
    }
    normalize(function);
  }
};
} // namespace
