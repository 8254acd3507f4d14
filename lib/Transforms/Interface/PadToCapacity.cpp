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
  Padder(TensorBuilder &b, SizeExpr length, int64_t capacity)
      : b(b), length(length), capacity(capacity) {}

  bool needsPadding(Value value, int64_t axis) {
    return b.areEqual(b.size(value, axis), length);
  }
  /// Returns null if some op on the way mixes the positions.
  Value pad(Value value, int64_t axis);

private:
  Value rebuild(Operation *op, int64_t axis);

  TensorBuilder &b;
  SizeExpr length;
  int64_t capacity;
  DenseMap<std::pair<Value, int64_t>, Value> padded;
};
} // namespace

Value Padder::rebuild(Operation *op, int64_t axis) {
  if (isa_and_present<IotaOp>(op))
    return b.iota(capacity);
  if (auto slice = dyn_cast_if_present<SliceOp>(op);
      slice && slice.getAxis() == axis) {
    bool isFront = b.size(slice.getStart()) == 0 && slice.getStep() == 1 &&
                   slice.getInput().getType().getDimSize(axis) >= capacity;
    return isFront ? b.slice(slice.getInput(), axis, 0, capacity) : Value();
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
    Value isInUse =
        b.lt(b.iotaAlong(capacity, along, rankOf(operand)), b.fromSize(length));
    operand = b.select(isInUse, operand, b.fromSize(0));
  }
  return rebuildAlong(b, op, operands, axis, capacity);
}

Value Padder::pad(Value value, int64_t axis) {
  if (auto known = padded.find({value, axis}); known != padded.end())
    return known->second;
  Value result = rebuild(value.getDefiningOp(), axis);
  return padded[{value, axis}] = result;
}

static void padAttention(Padder &padder, AttentionOp op, Value length) {
  if (op.getLength() || !padder.needsPadding(op.getKey(), 2))
    return;
  SmallVector<Value> operands(op->getOperands());
  for (auto [index, operand] : llvm::enumerate(operands)) {
    int64_t axis = index < 3 ? 2 : 3;
    if (index == 0 || operand == op.getSinks() ||
        typeOf(operand).getDimSize(axis) == 1)
      continue;
    if (operand = padder.pad(operand, axis); !operand)
      return remarkMissed(
          op.getLoc(), "fixed size",
          "its keys or its mask cannot be as long as the cache, so "
          "their length stays dynamic");
  }
  op->setOperands(operands);
  op.getLengthMutable().assign(length);
}

void weft::padToCapacity(func::FuncOp function, Value length,
                         int64_t capacity) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.moveBefore(function.front().getTerminator());
  Padder padder(b, b.size(length), capacity);
  rewriter.forEach<SizedOp>([&](SizedOp op) {
    if (op->getParentOp() != function)
      return;
    if (auto attention = dyn_cast<AttentionOp>(*op))
      return padAttention(padder, attention, length);
    auto slice = dyn_cast<SliceOp>(*op);
    if (slice && padder.needsPadding(slice.getInput(), slice.getAxis()))
      if (Value input = padder.pad(slice.getInput(), slice.getAxis()))
        slice.getInputMutable().set(input);
  });
}
