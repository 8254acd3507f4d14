//===- CrossCache.cpp - Keys that are computed once -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "mlir/Transforms/RegionUtils.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Entry.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns the inputs whose elements `value` depends on.
static SetVector<Value> findSources(Value value) {
  SetVector<Value> reached, inputs;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (!op) {
      inputs.insert(reached[next]);
    } else if (!isa<tensor::DimOp>(op)) {
      reached.insert_range(op->getOperands());
      getUsedValuesDefinedAbove(op->getRegions(), reached);
    }
  }
  return inputs;
}

/// Returns the tensors that change from step to step: whatever follows from the
/// caches, their length, or the inputs that the first layer caches.
static DenseSet<Value> findChanging(func::FuncOp function,
                                    BlockArgument pastLength) {
  Block &body = function.front();
  DenseSet<Value> changing = {pastLength};
  changing.insert_range(
      findSources((*body.getOps<KVUpdateOp>().begin()).getPart()));
  for (BlockArgument input : function.getArguments())
    if (getTiedResult(input))
      changing.insert(input);
  for (Operation &op : body) {
    op.walk([&](Operation *inner) {
      if (!isa<tensor::DimOp>(op) &&
          llvm::any_of(inner->getOperands(), [&](Value operand) {
            return changing.contains(operand);
          }))
        changing.insert_range(op.getResults());
    });
  }
  return changing;
}

/// Moves into `branch` the ops that only it needs, and it before its first use.
static void enclose(scf::IfOp branch) {
  for (Operation *op = branch->getPrevNode(), *previous; op; op = previous) {
    previous = op->getPrevNode();
    if (isa<SizedOp>(op) && !op->use_empty() &&
        llvm::all_of(op->getUsers(), [&](Operation *user) {
          return branch->isProperAncestor(user);
        }))
      op->moveBefore(&branch.thenBlock()->front());
  }
  Block *body = branch->getBlock();
  Operation *first = body->getTerminator();
  for (Operation *user : branch->getUsers())
    if (user = body->findAncestorOpInBlock(*user); user->isBeforeInBlock(first))
      first = user;
  SetVector<Value> needed;
  needed.insert(branch.getCondition());
  getUsedValuesDefinedAbove(branch->getRegions(), needed);
  for (Value value : needed)
    moveBefore(value, first);
  branch->moveBefore(first);
}

int64_t weft::cacheCrossAttention(func::FuncOp function,
                                  BlockArgument pastLength, Value past) {
  Block &body = function.front();
  DenseSet<Value> changing = findChanging(function, pastLength);
  SetVector<Value> computed;
  int64_t given = 0;
  for (AttentionOp op : body.getOps<AttentionOp>()) {
    if (!changing.contains(op.getQuery()) || changing.contains(op.getKey()) ||
        changing.contains(op.getValue()))
      continue;
    for (Value value : {op.getKey(), op.getValue()}) {
      // An export with a past may take them, and give them back unchanged.
      auto input = dyn_cast<BlockArgument>(value);
      OperandRange results = body.getTerminator()->getOperands();
      if (!input && !isConstantData(value))
        computed.insert(value);
      else if (input && !getTiedResult(input) &&
               llvm::is_contained(results, value) && ++given)
        tie(input, llvm::find(results, value) - results.begin());
    }
  }
  if (computed.empty())
    return given;

  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  OpBuilder &builder = b.getBuilder();
  rewriter.moveBefore(&body.front());
  SmallVector<Value> kept;
  for (auto [index, value] : llvm::enumerate(computed)) {
    Value input = addInput(function, "cross_cache." + std::to_string(index),
                           elementOf(value), b.shape(value));
    input.setType(value.getType());
    for (auto [size, needed] : llvm::zip_equal(b.shape(input), b.shape(value)))
      b.assumeEqual(size, needed);
    kept.push_back(input);
  }

  rewriter.moveBefore(body.getTerminator());
  Value isFirst = arith::CmpIOp::create(
      builder, b.getLoc(), arith::CmpIPredicate::eq, past, b.materialize(0));
  auto branch =
      scf::IfOp::create(builder, b.getLoc(), TypeRange(ValueRange(kept)),
                        isFirst, /*withElseRegion=*/true);
  for (auto [value, result, input] :
       llvm::zip_equal(computed, branch.getResults(), kept)) {
    Value(value).replaceAllUsesWith(result);
    for (auto [size, known] : llvm::zip_equal(b.shape(result), b.shape(input)))
      b.assumeEqual(size, known);
    auto argument = cast<BlockArgument>(input);
    tie(argument,
        ensureOutput(b, function, result, getInputName(argument) + ".updated"));
  }
  builder.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(builder, b.getLoc(), computed.getArrayRef());
  builder.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(builder, b.getLoc(), kept);
  enclose(branch);
  updateType(function);
  return given + computed.size();
}
