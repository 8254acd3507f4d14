//===- CacheWriter.cpp - Writing caches in place --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Axes.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Quantization.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

CacheLayout::CacheLayout(std::optional<int64_t> kept, int64_t capacity)
    : kept(kept), capacity(capacity) {
  if (kept && 2 * (*kept + longestStep) < capacity)
    period = *kept + longestStep;
}

SizeExpr CacheLayout::getShift(const SizeExpr &past) const {
  return wraps() ? floorDiv(maxOf(past - *kept, 0), period) * period : 0;
}

Value CacheLayout::getShift(TensorBuilder &b, Value past) const {
  Value beyond = b.max(b.shift(past, -*kept), b.fromSize(0));
  return b.scale(b.div(beyond, b.fromSize(period)), period);
}

//===----------------------------------------------------------------------===//
// Writes
//===----------------------------------------------------------------------===//

namespace {
class CacheWriter {
public:
  CacheWriter(func::FuncOp function, Value past, Value added, int64_t capacity)
      : function(function), past(past), added(added), capacity(capacity),
        rewriter(function), b(rewriter.b) {}

  LogicalResult write(const Cache &cache);
  void widenAttentions();

private:
  Value findNewPositions(const Cache &cache, Value value, int64_t axis);
  void noteRounding(const Cache &cache);
  Value read(const Growth &growth, Value positions, int64_t axis);
  LogicalResult followRows(const Growth &growth, Value updated, Value shifts,
                           const Cache &cache);

  func::FuncOp function;
  Value past, added;
  int64_t capacity;
  GraphRewriter rewriter;
  TensorBuilder &b;
  bool hasRounded = false;
  /// Casts of caches that would copy them, and round nothing that was not.
  DenseSet<Operation *> needlessCasts;
};
} // namespace

/// Arranges the growths' new positions as `value` arranges the growths.
Value CacheWriter::findNewPositions(const Cache &cache, Value value,
                                    int64_t axis) {
  Operation *op = value.getDefiningOp();
  if (llvm::any_of(cache.growths,
                   [&](const Growth &growth) { return growth.op == op; }))
    return op->getOperand(1);
  OperandAxes axes = *traceAxis(b, op, axis);
  SmallVector<Value> operands(op->getOperands());
  for (auto [operand, along] : llvm::zip_equal(operands, axes))
    operand =
        along == noAxis ? operand : findNewPositions(cache, operand, along);
  if (auto concat = dyn_cast<ConcatOp>(op))
    return b.concat(operands, concat.getAxis());
  return rebuildAlong(b, op, operands, axis, b.size(operands[0], axes[0]));
}

void CacheWriter::noteRounding(const Cache &cache) {
  for (const Growth &growth : cache.growths)
    if (!isLossless(elementOf(skipWidening(growth.getPart())),
                    elementOf(cache.input)) &&
        !std::exchange(hasRounded, true))
      remarkNote(b.getLoc(), "cache",
                 "new keys and values are rounded to the cache's type before "
                 "they are attended to");
}

/// Returns what a growth gave, out of the cache's `positions`.
Value CacheWriter::read(const Growth &growth, Value positions, int64_t axis) {
  SizeExpr count = b.size(positions, axis);
  for (Operation *view : growth.views) {
    if (isa<CastOp>(view))
      continue;
    axis = *followAxis(b, view->getOpOperand(0), axis);
    Shape shape = b.shape(view->getResult(0));
    shape[axis] = count;
    if (auto slice = dyn_cast<SliceOp>(view))
      positions = b.slice(positions, slice.getAxis(), b.size(slice.getStart()),
                          shape[slice.getAxis()], slice.getStep());
    else if (auto transpose = dyn_cast<TransposeOp>(view))
      positions = b.transpose(positions, transpose.getPermutation());
    else
      positions = b.reshape(positions, shape);
  }
  return positions;
}

/// Lets the attentions on a sliding `weft.append` read the whole buffer, in
/// which each row has its window at its own place.
LogicalResult CacheWriter::followRows(const Growth &growth, Value updated,
                                      Value shifts, const Cache &cache) {
  for (OpOperand &use : llvm::make_early_inc_range(growth.op->getUses())) {
    auto op = dyn_cast<AttentionOp>(use.getOwner());
    if (!op || !op.getRowLengths() || op.getMask() || op.getBias() ||
        op.getFill() ||
        !(op.getWindow() &&
          static_cast<int64_t>(*op.getWindow()) <= *cache.kept + 1))
      return emitError(use.getOwner()->getLoc(), "the sliding cache '")
             << getInputName(cache.input)
             << "' may be read only by attentions within its window, without a "
                "bias";
    if (&use == &op.getKeyMutable()) {
      rewriter.moveBefore(op);
      op.getLengthMutable().assign(b.sub(op.getRowLengths(), shifts));
    }
    use.set(updated);
  }
  return success();
}

LogicalResult CacheWriter::write(const Cache &cache) {
  BlockArgument input = cache.input;
  Type element = elementOf(input);
  int64_t axis = cache.axis;
  CacheLayout layout(cache.kept, capacity);
  Operation *end = function.front().getTerminator();
  Operation *first = cache.isAppended() ? cache.growths.front().op : end;
  for (const Growth &growth : cache.growths)
    moveBefore(growth.getPart(), first);
  rewriter.moveBefore(first);

  Value part = cache.isAppended() ? findNewPositions(cache, cache.present, axis)
                                  : end->getOperand(*cache.output);
  b.setLoc(first->getLoc());
  noteRounding(cache);
  part = isStorageType(element) && elementOf(part) != element
             ? castSaturating(b, part, element)
             : b.cast(part, element);
  SizeExpr before = b.size(past), start = before - layout.getShift(before);
  Value starts = b.materialize(cache.isAppended() ? start : 0), shifts;
  if (auto append = dyn_cast<AppendOp>(first)) {
    starts =
        b.checkRange(append.buildStarts(b), maxOf(capacity - b.size(added), 0));
    if (layout.wraps())
      starts = b.sub(starts, shifts = layout.getShift(b, starts));
    starts = b.layAlong(starts, 0, axis);
  }
  Value updated =
      b.create<KVUpdateOp>(element, input, part, starts, axis, /*clips=*/false);
  if (layout.wraps()) {
    starts = shifts ? starts : b.expandRank(b.fromSize(start), axis);
    updated = b.create<KVUpdateOp>(element, updated, part,
                                   b.shift(starts, -layout.getPeriod()), axis,
                                   /*clips=*/true);
  }
  unsigned result = cache.output
                        ? *cache.output
                        : ensureOutput(b, function, updated,
                                       getInputName(input) + ".updated");
  end->setOperand(result, updated);
  tie(input, result);

  // A sliding `weft.append` has positions before its window too.
  SizeExpr seen = isa<AppendOp>(first) ? before : layout.countSeen(before);
  for (const Growth &growth : cache.growths) {
    rewriter.moveBefore(growth.op);
    Value view =
        shifts
            ? updated
            : read(growth,
                   b.slice(updated, axis, start - seen, seen + b.size(added)),
                   axis);
    Value cast = b.cast(view, elementOf(growth.getResult()));
    if (cast != view && !isStorageType(element) && skipWidening(cast) != view)
      needlessCasts.insert(cast.getDefiningOp());
    if (shifts && failed(followRows(growth, cast, shifts, cache)))
      return failure();
    if (!shifts)
      growth.getResult().replaceAllUsesWith(
          b.conform(cast, growth.getResult().getType()));
  }
  return success();
}

/// An attention that is narrower than its cache reads that as it is.
void CacheWriter::widenAttentions() {
  rewriter.forEach<AttentionOp>([&](AttentionOp op) {
    if (!needlessCasts.contains(op.getKey().getDefiningOp()) ||
        !needlessCasts.contains(op.getValue().getDefiningOp()))
      return;
    Value query = b.widen(op.getQuery());
    auto widen = [&](Value cast) {
      return b.cast(cast.getDefiningOp()->getOperand(0), elementOf(query));
    };
    Value key = widen(op.getKey()), value = widen(op.getValue());
    Operation *wide = b.getBuilder().clone(*op);
    wide->setOperands(0, 3, {query, key, value});
    wide->getResult(0).setType(op.getType().clone(elementOf(query)));
    op.replaceAllUsesWith(b.cast(wide->getResult(0), elementOf(op)));
  });
}

LogicalResult weft::writeInPlace(func::FuncOp function, ArrayRef<Cache> caches,
                                 Value past, Value added, int64_t capacity) {
  CacheWriter writer(function, past, added, capacity);
  for (const Cache &cache : caches)
    if (failed(writer.write(cache)))
      return failure();
  writer.widenAttentions();
  updateType(function);
  return success();
}
