//===- WorkGraph.cpp - The ops that must be placed ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/WorkGraph.h"

#include "mlir/Transforms/RegionUtils.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Entry.h"

using namespace mlir;
using namespace mlir::weft;

SetVector<Value> weft::getAllOperands(Operation *op) {
  SetVector<Value> operands(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), operands);
  return operands;
}

static bool isCostly(Operation *op) {
  return isProduct(op) || op->getNumRegions() > 0 ||
         isa<OpaqueOp, AllReduceOp, AllGatherOp, StatefulOp, MultiResultOp>(
             op) ||
         embedsTokens(op);
}

static bool isCheapForAnyOperand(Operation *op) {
  return isa<BroadcastOp>(op) || (op->getNumResults() == 1 &&
                                  op->getResult(0).getType().isIntOrIndex());
}

static SmallVector<Value> findMatrices(Operation *root) {
  SmallVector<Value> matrices;
  root->walk([&](Operation *op) {
    for (const WeightUse &use : getWeights(op)) {
      Value matrix = findStackParts(op->getOperand(use.operand)).front();
      while (isa_and_present<CastOp, TransposeOp, ReshapeOp, SliceOp, ShardOp,
                             DequantizeOp>(matrix.getDefiningOp()))
        matrix = matrix.getDefiningOp()->getOperand(0);
      if (matrix.getDefiningOp<WeightOp>())
        matrices.push_back(matrix);
    }
  });
  return matrices;
}

std::optional<size_t> WorkGraph::findWork(Value value) const {
  auto found = places.find(value.getDefiningOp());
  return found == places.end() ? std::nullopt : std::optional(found->second);
}

SetVector<Value> WorkGraph::findInputs(Value value) const {
  SetVector<Value> inputs = indirect.lookup(value);
  if (findWork(value))
    inputs.insert(value);
  return inputs;
}

WorkGraph::WorkGraph(func::FuncOp function, int64_t positions, Rates rates)
    : function(function), positions(positions), rates(rates), sizes(function) {
  for (Operation &op : function.front().without_terminator()) {
    Work next{&op, {}, {}, {}};
    for (Value operand : getAllOperands(&op))
      next.inputs.set_union(findInputs(operand));
    if (!isCostly(&op) && (next.inputs.empty() || isCheapForAnyOperand(&op))) {
      if (!next.inputs.empty())
        indirect[op.getResult(0)] = next.inputs;
      continue;
    }
    DenseSet<Value> seen;
    for (Value operand : getAllOperands(&op))
      collect(operand, 1, next, seen);
    next.matrices = findMatrices(&op);
    next.seconds = estimateSeconds(&op);
    places[&op] = work.size();
    work.push_back(std::move(next));
  }
  for (Value result : function.front().getTerminator()->getOperands())
    returned.insert(result);
  // State stays where it is.
  for (BlockArgument input : function.getArguments())
    if (std::optional<unsigned> result = getTiedResult(input))
      returned.erase(function.front().getTerminator()->getOperand(*result));
}

//===----------------------------------------------------------------------===//
// Costs
//===----------------------------------------------------------------------===//

/// Returns the first rank's share of a constant that has a number for each
/// rank.
static std::optional<int64_t> getFirstRanksNumber(Value scalar) {
  auto reshape = scalar.getDefiningOp<ReshapeOp>();
  auto shard = reshape ? reshape.getInput().getDefiningOp<ShardOp>() : nullptr;
  auto numbers = shard ? shard.getInput().getDefiningOp<ConstantOp>() : nullptr;
  return numbers ? std::optional(*numbers.getValue().value_begin<int64_t>())
                 : std::nullopt;
}

double WorkGraph::estimate(const SizeExpr &size) const {
  auto guess = [&](const SizeExpr::Atom &atom) -> std::optional<SizeExpr> {
    if (atom.kind != SizeExpr::Atom::Symbol)
      return std::nullopt;
    // A loop's slices are as large as in its first round.
    if (!atom.axis && isa<BlockArgument>(atom.value))
      return 0;

    if (auto read = atom.value.getDefiningOp<ToSizeOp>())
      if (std::optional<int64_t> first = getFirstRanksNumber(read.getInput()))
        return *first;
    return atom.axis == 0 && rankOf(atom.value) > 1 ? 1 : positions;
  };
  return std::max<int64_t>(size.substitute(guess).getConstantTerm(), 0);
}

double WorkGraph::getSize(Value tensor, int64_t axis) {
  return estimate(sizes.getShape(tensor, tensor.getParentBlock())[axis]);
}

double WorkGraph::countElements(Value tensor) {
  if (!isa<RankedTensorType>(tensor.getType()))
    return 0;
  double count = 1;
  for (const SizeExpr &size : sizes.getShape(tensor, tensor.getParentBlock()))
    count *= estimate(size);
  return count;
}

double WorkGraph::countBytes(Value tensor) {
  double count = countElements(tensor);
  return count > 0 ? count * getByteWidth(elementOf(tensor)) : 0;
}

void WorkGraph::collect(Value value, double share, Work &user,
                        DenseSet<Value> &seen) {
  if (findWork(value) || value.getType().isIndex() ||
      !seen.insert(value).second)
    return;
  Operation *op = value.getDefiningOp();
  if (op ? isa<WeightOp>(op)
         : getTiedResult(cast<BlockArgument>(value)).has_value())
    user.held[value] = countBytes(value) * share;
  if (auto shard = dyn_cast_if_present<ShardOp>(op))
    share *=
        countElements(shard) / std::max(countElements(shard.getInput()), 1.);
  for (Value operand : op ? op->getOperands() : ValueRange())
    collect(operand, share, user, seen);
}

double WorkGraph::estimateSeconds(Operation *op) {
  if (op->getNumRegions() > 0) {
    double seconds = 0;
    for (Operation &inner : op->getRegion(0).getOps())
      seconds += estimateSeconds(&inner);
    auto loop = dyn_cast<scf::ForOp>(op);
    auto get = [&](Value bound) {
      return estimate(sizes.getSize(bound, op->getBlock()));
    };
    return loop ? seconds * std::max((get(loop.getUpperBound()) -
                                      get(loop.getLowerBound())) /
                                         std::max(get(loop.getStep()), 1.),
                                     1.)
                : seconds;
  }
  if (isa<AllReduceOp, AllGatherOp>(op))
    return countBytes(op->getResult(0)) / rates.bytesSent;
  Cost cost = getCost(op);
  return cost.operations / rates.operations + cost.bytes / rates.bytesRead;
}

Cost WorkGraph::getCost(Operation *op) {
  Cost cost = {0, 0};
  // These are views, or are read as part of the op that uses them.
  if (!hasShapeRule(op) ||
      isa<ReshapeOp, BroadcastOp, TransposeOp, SliceOp, ConstantOp, WeightOp>(
          op) ||
      (isa<CastOp>(op) && op->getOperand(0).getDefiningOp<SliceOp>()))
    return cost;
  for (Value result : op->getResults())
    cost.operations += countElements(result);
  for (Value operand : op->getOperands())
    if (!operand.getType().isIndex())
      cost.bytes += countBytes(skipWidening(skipBroadcast(operand)));

  if (auto costed = dyn_cast<CostedOp>(op))
    costed.refineCost(*this, cost);
  else if (auto matmul = dyn_cast<MatmulOp>(op))
    cost.operations *= 2 * getSize(matmul.getLhs(), rankOf(matmul) - 1);
  else if (auto gather = dyn_cast<GatherOp>(op))
    cost.bytes = countBytes(gather);
  else if (auto insert = dyn_cast<InsertOp>(op))
    cost.bytes = cost.operations = countBytes(insert.getPart());
  return cost;
}
