//===- PadToCapacity.cpp - Masks as long as the cache ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Axes.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// Rebuilds tensors with `capacity` positions, of which the first `length` are
/// as before.
class Padder {
public:
  Padder(TensorBuilder &b, SizeExpr length, SizeExpr capacity, bool mayOverrun)
      : b(b), length(length), capacity(capacity), mayOverrun(mayOverrun) {}

  /// Returns `padded`, with `filler` in the positions that are not in use.
  Value fill(Value padded, int64_t axis, Value filler) {
    Value isInUse =
        b.lt(b.iotaAlong(capacity, axis, rankOf(padded)), b.fromSize(length));
    return b.select(isInUse, padded, filler);
  }

  bool needsPadding(Value value, int64_t axis) {
    return b.areEqual(b.size(value, axis), length);
  }
  /// Returns null if some op on the way mixes the positions.
  Value pad(Value value, int64_t axis);

private:
  Value rebuild(Operation *op, int64_t axis);

  TensorBuilder &b;
  SizeExpr length, capacity;
  bool mayOverrun;
  DenseMap<std::pair<Value, int64_t>, Value> padded;
};
} // namespace

Value Padder::rebuild(Operation *op, int64_t axis) {
  if (isa_and_present<IotaOp>(op))
    return b.iota(capacity);
  if (auto slice = dyn_cast_if_present<SliceOp>(op);
      slice && slice.getAxis() == axis) {
    SizeExpr start = b.size(slice.getStart());
    bool fits =
        start == 0 ? (b.size(slice.getInput(), axis) - capacity).isNonNegative()
                   : mayOverrun;
    return fits && slice.getStep() == 1
               ? b.slice(slice.getInput(), axis, start, capacity)
               : Value();
  }
  // A running sum looks only at earlier positions.
  std::optional<OperandAxes> axes =
      isa_and_present<ScanOp>(op) ? OperandAxes{axis} : traceAxis(b, op, axis);
  if (!axes)
    return nullptr;
  SmallVector<Value> operands(op->getOperands());
  for (auto [index, operand, along] : llvm::enumerate(operands, *axes)) {
    if (along == noAxis)
      continue;
    if (operand = pad(operand, along); !operand)
      return nullptr;
    if (index == 0 || !(isa<GatherOp>(op) || hasWeight(op, WeightUse::Table)))
      continue;
    // Indices past the length must not end the run.
    operand = fill(operand, along, b.fromSize(0));
  }
  return rebuildAlong(b, op, operands, axis, capacity);
}

Value Padder::pad(Value value, int64_t axis) {
  if (auto known = padded.find({value, axis}); known != padded.end())
    return known->second;
  Value result = rebuild(value.getDefiningOp(), axis);
  return padded[{value, axis}] = result;
}

/// Returns true if `value` is read where a cache has it.
static bool isViewOfCache(Value value) {
  while (isa_and_present<CastOp, ReshapeOp, SliceOp, TransposeOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<KVUpdateOp>();
}

static void padAttention(Padder &padder, AttentionOp op, Value length,
                         bool isForRows) {
  // Keys that are computed from a cache would be so for all its positions.
  bool isWorthIt = isForRows || op.getQuery().getType().hasStaticShape() ||
                   isViewOfCache(op.getKey());
  if (op.getSharedLength() || !isWorthIt ||
      !padder.needsPadding(op.getKey(), 2))
    return;
  SmallVector<Value> operands(op->getOperands());
  for (auto [index, operand] : llvm::enumerate(operands)) {
    int64_t axis = index < 3 ? 2 : 3;
    if (index == 0 || rankOf(operand) == 1 ||
        typeOf(operand).getDimSize(axis) == 1)
      continue;
    if (operand = padder.pad(operand, axis); !operand)
      return remarkMissed(
          op.getLoc(), "fixed size",
          "its keys or its mask cannot be as long as the cache, so "
          "their length stays dynamic");
  }
  op->setOperands(operands);
  if (!op.getLength())
    op.getLengthMutable().assign(length);
}

static void padReduction(Padder &padder, TensorBuilder &b, ReduceOp op) {
  for (int64_t axis : op.getAxes()) {
    Value input = padder.needsPadding(op.getInput(), axis)
                      ? padder.pad(op.getInput(), axis)
                      : Value();
    if (!input)
      continue;
    auto identity = DenseElementsAttr::get(
        RankedTensorType::get({}, elementOf(op)),
        getIdentityAttr(op.getCombiner(), elementOf(op)));
    op.getInputMutable().set(padder.fill(input, axis, b.constant(identity)));
  }
}

static void padLookUp(Padder &padder, TensorBuilder &b, GatherOp op) {
  for (auto [offset, index] : llvm::enumerate(op.getIndicesMutable())) {
    int64_t axis = op.getAxis() + offset;
    Value input = padder.needsPadding(op.getInput(), axis)
                      ? padder.pad(op.getInput(), axis)
                      : Value();
    if (!input)
      continue;
    // A negative index counts from the end of what is in use.
    Value places = b.cast(index.get(), b.getBuilder().getI64Type());
    Value length = b.fromSize(b.size(op.getInput(), axis));
    index.set(
        b.select(b.lt(places, b.fromSize(0)), b.add(places, length), places));
    op.getInputMutable().set(input);
  }
}

void weft::padToCapacity(func::FuncOp function, Value length, Value capacity,
                         bool isForRows) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.moveBefore(function.front().getTerminator());
  Padder padder(b, b.size(length), b.size(capacity), /*mayOverrun=*/isForRows);
  rewriter.forEach<SizedOp>([&](SizedOp op) {
    if (op->getParentOp() != function)
      return;
    if (auto attention = dyn_cast<AttentionOp>(*op))
      return padAttention(padder, attention, length, isForRows);
    if (auto reduce = dyn_cast<ReduceOp>(*op);
        reduce && (isForRows || !isViewOfCache(reduce.getInput())))
      return padReduction(padder, b, reduce);
    if (auto gather = dyn_cast<GatherOp>(*op); gather && isForRows)
      return padLookUp(padder, b, gather);
    auto slice = dyn_cast<SliceOp>(*op);
    if (slice && padder.needsPadding(slice.getInput(), slice.getAxis()))
      if (Value input = padder.pad(slice.getInput(), slice.getAxis()))
        slice.getInputMutable().set(input);
  });
}
