//===- RowSelection.cpp - Positions before the head -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowSelection.h"

#include "weft/Analysis/Axes.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// What is computed from a head's logits, position by position, up to the one
/// op that selects positions.
class RowPath {
public:
  RowPath(TensorBuilder &b, LMHeadOp head) : b(b), head(head) {}

  /// Follows `axis` of the logits. Returns the selecting op, or null.
  Operation *follow(int64_t axis);
  /// Returns the result of that op, computed from selected rows.
  Value rebuild(Operation *selection);

private:
  Value pick(Value value, int64_t axis);
  Value rebuild(Value value, int64_t axis);

  TensorBuilder &b;
  LMHeadOp head;
  /// The axis of the positions, in each tensor on the way.
  DenseMap<Value, int64_t> axes;
  DenseMap<Value, Value> rebuilt;
  Operation *selection = nullptr;
  /// For a gather, its indices as a vector.
  Value rows;
  SizeExpr count;
};
} // namespace

static bool selectsAlong(OpOperand &use, int64_t axis) {
  auto slice = dyn_cast<SliceOp>(use.getOwner());
  auto gather = dyn_cast<GatherOp>(use.getOwner());
  return use.getOperandNumber() == 0 && ((slice && slice.getAxis() == axis) ||
                                         (gather && gather.getAxis() == axis &&
                                          gather.getIndices().size() == 1));
}

Operation *RowPath::follow(int64_t axis) {
  SmallVector<Value> pending = {head};
  axes[head] = axis;
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (user->getBlock() != head->getBlock())
        return nullptr;
      if (selectsAlong(use, axes[value])) {
        if (std::exchange(selection, user))
          return nullptr;
        continue;
      }
      std::optional<int64_t> next = followAxis(b, use, axes[value]);
      if (!next)
        return nullptr;
      auto [entry, isNew] = axes.try_emplace(user->getResult(0), *next);
      if (entry->second != *next)
        return nullptr;
      if (isNew)
        pending.push_back(user->getResult(0));
    }
  }
  return selection;
}

Value RowPath::pick(Value value, int64_t axis) {
  Shape shape = b.shape(value);
  shape[axis] = count;
  if (value.getDefiningOp<BroadcastOp>() &&
      getCompactShape(b, value)[axis] == 1)
    return b.broadcast(skipBroadcast(value), shape);
  if (rows)
    return b.gather(value, rows, axis);
  auto slice = cast<SliceOp>(selection);
  return b.slice(value, axis, b.size(slice.getStart()), count, slice.getStep());
}

Value RowPath::rebuild(Value value, int64_t axis) {
  // The final norm has no other use, and so need not see all rows either.
  bool isFinalNorm = value == head.getInput() && value.hasOneUse() &&
                     value.getDefiningOp<NormOp>();
  if (!axes.contains(value) && !isFinalNorm)
    return pick(value, axis);
  if (Value known = rebuilt.lookup(value))
    return known;
  Operation *op = value.getDefiningOp();
  SmallVector<Value> operands(op->getOperands());
  OperandAxes traced = *traceAxis(b, op, axis);
  for (auto [operand, along] : llvm::zip_equal(operands, traced))
    operand = along == noAxis ? operand : rebuild(operand, along);
  return rebuilt[value] = rebuildAlong(b, op, operands, axis, count);
}

Value RowPath::rebuild(Operation *op) {
  Value input = op->getOperand(0), result = op->getResult(0);
  int64_t axis = axes.at(input);
  if (isa<GatherOp>(op))
    rows = b.reshape(op->getOperand(1), product(b.shape(op->getOperand(1))));
  count = rows ? b.size(rows, 0) : b.size(result, axis);
  return b.reshape(rebuild(input, axis), b.shape(result));
}

/// Handles `logits[rows, positions]`, which indexes several axes at once.
static bool gatherBeforeHead(GraphRewriter &rewriter, LMHeadOp head) {
  TensorBuilder &b = rewriter.b;
  auto cast = dyn_cast_if_present<CastOp>(getSoleUser(head));
  Value logits = cast ? cast.getResult() : head.getResult();
  auto gather = dyn_cast_if_present<GatherOp>(getSoleUser(logits));
  if (!gather || gather.getInput() != logits ||
      gather.getIndices().size() == 1 ||
      gather.getAxis() + llvm::size(gather.getIndices()) >= rankOf(logits))
    return false;
  rewriter.moveBefore(gather);
  Value input =
      b.gather(head.getInput(), llvm::to_vector_of<Value>(gather.getIndices()),
               gather.getAxis());
  b.setLoc(head.getLoc());
  Value selected = b.create<LMHeadOp>(
      elementOf(head), input, head.getWeight(), head.getBias(),
      head.getTransposedAttr(), head.getScaleAttr(), head.getSoftcapAttr());
  rewriter.replace(gather, b.cast(selected, elementOf(gather)));
  return true;
}

static bool selectBeforeHead(GraphRewriter &rewriter, LMHeadOp head) {
  for (int64_t axis : llvm::seq(rankOf(head) - 1)) {
    RowPath path(rewriter.b, head);
    if (Operation *selection = path.follow(axis)) {
      rewriter.moveBefore(selection);
      rewriter.replace(selection->getResult(0), path.rebuild(selection));
      return true;
    }
  }
  return gatherBeforeHead(rewriter, head);
}

void weft::selectRowsBeforeHeads(func::FuncOp function) {
  for (bool changed = true; std::exchange(changed, false);) {
    {
      GraphRewriter rewriter(function);
      rewriter.forEach<LMHeadOp>(
          [&](LMHeadOp head) { changed |= selectBeforeHead(rewriter, head); });
    }
    if (changed)
      tidyUp(function);
  }
}
