//===- FindBatch.cpp - Prove a batch's rows independent -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../IdentityGathers.h"
#include "weft/Analysis/Axes.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/WorkGraph.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFINDBATCH
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
/// Finds for each tensor, in order, how it depends on the batch.
class BatchAnalysis {
public:
  BatchAnalysis(TensorBuilder &b, func::FuncOp function, const SizeExpr &batch);

  /// Returns true if each row of the batch has its own positions on `axis`, in
  /// order, and they would be the same in any other batch.
  bool followsRows(Value value, int64_t axis);

private:
  bool isUnrelated(const SizeExpr &size) const;
  bool isUnrelated(Value value) const {
    return value.getType().isIndex() ? isUnrelated(b.size(value))
                                     : !related.contains(value);
  }
  std::optional<OperandAxes> trace(OpResult result, int64_t axis);
  bool prove(OpResult result, int64_t axis);

  TensorBuilder &b;
  SizeExpr batch;
  /// What depends on the batch's size or on its rows.
  DenseSet<Value> related;
  DenseMap<std::pair<Value, int64_t>, bool> known;
};
} // namespace

bool BatchAnalysis::isUnrelated(const SizeExpr &size) const {
  return !size.anyAtom([&](const SizeExpr::Atom &atom) {
    return atom == *batch.getAtom() ||
           (atom.isDataDependent() && related.contains(atom.value));
  });
}

BatchAnalysis::BatchAnalysis(TensorBuilder &b, func::FuncOp function,
                             const SizeExpr &batch)
    : b(b), batch(batch) {
  for (Value input : function.getArguments())
    if (!isUnrelated(product(b.shape(input))))
      related.insert(input);
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (llvm::any_of(getAllOperands(op),
                     [&](Value operand) { return !isUnrelated(operand); }))
      related.insert_range(op->getResults());
    // Proofs that are made in order keep the recursion shallow.
    if (isa<SizedOp>(op) && rankOf(op->getResult(0)) > 0)
      followsRows(op->getResult(0), 0);
    return isa<scf::ForOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
}

std::optional<OperandAxes> BatchAnalysis::trace(OpResult result, int64_t axis) {
  Operation *op = result.getOwner();
  OperandAxes axes(op->getNumOperands(), noAxis);
  // The batch may be the outer part of a flattened axis.
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    for (const AxisGroup &group :
         groupAxes(b.shape(reshape.getInput()), b.shape(reshape)))
      if (!group.from.empty() && !group.to.empty() && group.to[0] == axis)
        axes[0] = group.from[0];
    return axes[0] == noAxis ? std::nullopt : std::optional(axes);
  }
  return traceAxis(b, op, axis, result.getResultNumber());
}

bool BatchAnalysis::prove(OpResult result, int64_t axis) {
  Operation *op = result.getOwner();
  // Here each row looks up in its own row of the input.
  if (auto gather = dyn_cast<GatherOp>(op);
      gather && gather.getAxis() == 0 &&
      axis < rankOf(gather.getIndices()[0]) &&
      !isUnrelated(gather.getInput())) {
    std::optional<Ramp> ramp = matchRamp(b, gather.getIndices()[0]);
    return ramp && ramp->axis == axis && ramp->step == 1 &&
           b.areEqual(b.size(gather, axis), b.size(gather.getInput(), 0)) &&
           followsRows(gather.getInput(), 0) &&
           llvm::all_of(gather.getIndices().drop_front(),
                        [&](Value index) { return followsRows(index, axis); });
  }
  std::optional<OperandAxes> axes = trace(result, axis);
  if (!axes)
    return false;
  return llvm::all_of(llvm::zip_equal(op->getOperands(), *axes),
                      [&](auto pair) {
                        auto [operand, along] = pair;
                        if (along != noAxis)
                          return followsRows(operand, along);
                        return (operand.getType().isIndex() &&
                                isa<ReshapeOp, BroadcastOp>(op)) ||
                               isUnrelated(operand);
                      });
}

bool BatchAnalysis::followsRows(Value value, int64_t axis) {
  if (auto found = known.find({value, axis}); found != known.end())
    return found->second;
  Shape shape = b.shape(value);
  std::optional<SizeExpr> perRow =
      divideExactly(std::exchange(shape[axis], 1), batch);
  bool follows = perRow && isUnrelated(*perRow * product(shape));
  if (auto result = dyn_cast<OpResult>(value); follows && result) {
    Operation *op = result.getOwner();
    // Each branch is proved by itself, if all rows take the same one.
    if (auto branch = dyn_cast<scf::IfOp>(op))
      follows =
          isUnrelated(branch.getCondition()) &&
          followsRows(branch.thenYield().getOperand(result.getResultNumber()),
                      axis) &&
          followsRows(branch.elseYield().getOperand(result.getResultNumber()),
                      axis);
    else
      follows = prove(result, axis);

  } else if (follows) {
    follows = axis == 0 && *perRow == 1;
  }
  return known[{value, axis}] = follows;
}

/// Returns why the batch cannot be split, or nothing.
static std::string markBatch(func::FuncOp function) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  Operation *end = function.front().getTerminator();
  rewriter.moveBefore(end);
  SizeExpr batch = 0;
  for (Value result : end->getOperands()) {
    auto type = dyn_cast<RankedTensorType>(result.getType());
    SizeExpr size = type && type.getRank() > 0 ? b.size(result, 0) : 0;
    if (!size.isSymbol() || isDataDependent(size) ||
        (batch != 0 && size != batch))
      return "the outputs do not all start with one dynamic axis of the inputs";
    batch = size;
  }
  if (batch == 0)
    return "there are no outputs";

  BatchAnalysis analysis(b, function, batch);
  if (!llvm::all_of(end->getOperands(), [&](Value result) {
        return analysis.followsRows(result, 0);
      }))
    return "the rows of the batch cannot be shown to be independent";
  // Each micro-batch is checked again, so a check must hold for any part.
  for (AssumeOp op : function.getOps<AssumeOp>()) {
    SizeExpr gap = b.size(op.getLhs()) - b.size(op.getRhs());
    // No part is empty.
    SizeExpr gapOfPart = gap.substitute([&](const SizeExpr::Atom &atom) {
      return atom == *batch.getAtom() ? std::optional(batch + 1) : std::nullopt;
    });
    if (gapOfPart.contains(*batch.getAtom()) && !divideExactly(gap, batch))
      return "the model needs a particular size of batch";
  }
  SmallVector<int64_t> batched;
  for (BlockArgument input : function.getArguments()) {
    if (!product(b.shape(input)).contains(*batch.getAtom()))
      continue;
    if (!analysis.followsRows(input, 0))
      return "the batch is not the first axis of '" + getInputName(input) + "'";
    batched.push_back(input.getArgNumber());
  }
  function->setAttr(batchedAttrName,
                    b.getBuilder().getDenseI64ArrayAttr(batched));
  return "";
}

namespace {
struct FindBatchPass : weft::impl::WeftFindBatchBase<FindBatchPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!function.getBody().hasOneBlock() ||
        function->hasAttr(batchedAttrName) ||
        !llvm::all_of(function.getArgumentTypes(),
                      llvm::IsaPred<RankedTensorType>))
      return;
    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    dropIdentityGathers(function);
    if (std::string reason = markBatch(function); !reason.empty())
      remarkMissed(function.getLoc(), "micro-batches", reason);
  }
};
} // namespace
