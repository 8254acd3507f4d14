//===- Legalize.cpp - Prepares a function for StableHLO -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Exporter.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Linalg/Lowering.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Ranks.h"

using namespace mlir;
using namespace mlir::weft;

/// XLA needs the same sizes in each iteration, so a shorter last one moves out
/// of its loop.
static void peelShortIteration(TensorBuilder &b, scf::ForOp loop) {
  SizeExpr end = b.size(loop.getUpperBound());
  std::optional<int64_t> step = b.size(loop.getStep()).getConstant();
  if (isDataDependent(end) || !(step > 1) || b.size(loop.getLowerBound()) != 0)
    return;
  SizeExpr rest = minOf(end - b.size(loop.getInductionVar()), *step);
  SmallVector<Value> counts;
  loop.walk([&](Operation *op) {
    if (isa<arith::MinSIOp, arith::MaxSIOp>(op) &&
        llvm::is_contained({rest, maxOf(rest, 1)}, b.size(op->getResult(0))))
      counts.push_back(op->getResult(0));
  });
  if (counts.empty())
    return;

  // A loop that never runs must still fit its tensors.
  Value full = b.materialize(minOf(end, *step));
  if (SizeExpr whole = floorDiv(end, *step) * *step; whole != end) {
    loop.setUpperBound(b.materialize(whole));
    Value left = b.materialize(end - whole);
    IRMapping last;
    last.map(loop.getInductionVar(), loop.getUpperBound());
    last.map(loop.getRegionIterArgs(), loop.getResults());
    auto uses = llvm::to_vector(llvm::make_pointer_range(loop->getUses()));
    b.getBuilder().setInsertionPointAfter(loop);
    for (Operation &op : loop.getBody()->without_terminator())
      b.getBuilder().clone(op, last);
    for (OpOperand *use : uses)
      use->set(last.lookupOrDefault(
          loop.getYieldedValues()[cast<OpResult>(use->get())
                                      .getResultNumber()]));
    for (Value count : counts)
      last.lookup(count).replaceAllUsesWith(left);
  }
  for (Value count : counts)
    count.replaceAllUsesWith(full);
}

/// Every expert works on every token, and each token picks its results.
static Value runAllExperts(TensorBuilder &b, MoeOp op) {
  Shape slots = b.shape(op.getIndices());
  Value x = b.widen(op.getInput()),
        shares = b.unsqueeze(b.cast(op.getShares(), elementOf(x)), 2);
  Value rows = b.iotaAlong(slots[0], 0, 2);
  if (op.getWeighsInput()) {
    x = b.reshape(b.mul(b.unsqueeze(x, 1), shares),
                  {product(slots), b.size(x, 1)});
    rows = b.reshape(b.iota(product(slots)), slots);
  }
  auto project = [&](Value input, Value stack, Value bias) -> Value {
    if (!stack)
      return nullptr;
    if (op.getRounding())
      input = b.create<FakeQuantizeOp>(elementOf(input), input,
                                       b.getBuilder().getI8Type(),
                                       op.getRoundingAttr(), FloatAttr());
    Value result = b.matmul(input, b.widen(stack));
    return bias ? b.add(result, b.unsqueeze(b.widen(bias), 1)) : result;
  };
  Value gate = project(x, op.getGate(), op.getGateBias());
  Value hidden = op.activate(b, gate, project(x, op.getUp(), op.getUpBias()));
  Value y = b.gather(project(hidden, op.getDown(), op.getDownBias()),
                     {op.getIndices(), rows}, 0);
  y = op.getWeighsInput() ? y : b.mul(y, shares);
  return b.cast(b.squeeze(b.reduce(Combiner::Add, y, 1), 1), elementOf(op));
}

void hlo::decomposeStatically(func::FuncOp function) {
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<MoeOp>(
        [&](MoeOp op) { rewriter.replace(op, runAllExperts(rewriter.b, op)); });
  }
  // StableHLO has a convolution of its own.
  decomposeOps(function, [](CompositeOp op) { return !isa<ConvOp>(op); });
  decomposeActivations(function, [](Operation *) { return true; });
}

LogicalResult hlo::legalize(func::FuncOp function) {
  inlineRegions(function);
  if (failed(stateAssumptions(function)))
    return failure();
  // A collective must not hide in a composite.
  decomposeOps(function, [](CompositeOp op) {
    auto linear = dyn_cast<LinearOp>(*op);
    return linear && linear.getReduces();
  });
  // Nor may a size, which StableHLO's passes cannot fix inside one.
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<AppendOp>(
        [&](AppendOp op) { rewriter.replace(op, op.gatherRows(rewriter.b)); });
  }
  if (failed(stackShards(function)))
    return failure();
  simplifyGathers(function);
  SmallVector<scf::ForOp> loops;
  function.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  for (scf::ForOp loop : loops) {
    GraphRewriter rewriter(function);
    rewriter.moveBefore(loop);
    peelShortIteration(rewriter.b, loop);
  }
  widenSums(function, /*keepsMatmuls=*/true);
  tidyUp(function);
  return success();
}
