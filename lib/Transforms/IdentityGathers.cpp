//===- IdentityGathers.cpp - Gathers that move nothing --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "IdentityGathers.h"
#include "weft/Analysis/Axes.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns the step between the elements of a tensor that counts up from 0.
static std::optional<SizeExpr> matchStep(TensorBuilder &b, Value index) {
  while (isa_and_present<ReshapeOp, BroadcastOp>(index.getDefiningOp())) {
    Value input = index.getDefiningOp()->getOperand(0);
    // What is repeated starts again, or stands still.
    if (isa<BroadcastOp>(index.getDefiningOp()) &&
        !b.areEqual(product(b.shape(input)), product(b.shape(index))))
      return std::nullopt;
    index = input;
  }
  if (index.getDefiningOp<IotaOp>())
    return 1;
  Evaluator evaluator(b, /*limit=*/1 << 16);
  if (const KnownTensor *known = evaluator.evaluate(index)) {
    SizeExpr step = known->elements.size() > 1 ? known->elements[1].integer : 0;
    for (auto [position, element] : llvm::enumerate(known->elements))
      if (element.integer != step * static_cast<int64_t>(position))
        return std::nullopt;
    return step;
  }
  auto product = index.getDefiningOp<MulOp>();
  for (unsigned side = 0; product && side < 2; ++side) {
    const KnownTensor *factor =
        evaluator.evaluate(skipBroadcast(product->getOperand(side)));
    if (!factor || factor->elements.size() != 1)
      continue;
    if (std::optional<SizeExpr> step =
            matchStep(b, product->getOperand(1 - side)))
      return *step * factor->elements[0].integer;
  }
  return std::nullopt;
}

std::optional<Ramp> weft::matchRamp(TensorBuilder &b, Value index) {
  Ramp ramp{noAxis, 0};
  for (auto [axis, size] : llvm::enumerate(getCompactShape(b, index)))
    if (size != 1 && std::exchange(ramp.axis, axis) != noAxis)
      return std::nullopt;
  std::optional<SizeExpr> step = matchStep(b, skipBroadcast(index));
  if (!step)
    return std::nullopt;
  ramp.step = ramp.axis == noAxis ? 0 : b.simplify(*step);
  return ramp.step == 0 ? Ramp{noAxis, 0} : ramp;
}

namespace {
/// A gather that reads each axis of `source` along the result's axis in `axes`.
/// With `noAxis` it reads only the first position.
struct IdentityGather {
  Value source;
  SmallVector<int64_t> axes;
};
} // namespace

static std::optional<IdentityGather> matchByAxes(TensorBuilder &b,
                                                 GatherOp op) {
  IdentityGather gather{op.getInput(), {}};
  for (Value index : op.getIndices()) {
    std::optional<Ramp> ramp = matchRamp(b, index);
    if (!ramp || (ramp->axis != noAxis && ramp->step != 1))
      return std::nullopt;
    gather.axes.push_back(ramp->axis);
  }
  if (llvm::size(gather.axes) != rankOf(gather.source))
    return std::nullopt;
  return gather;
}

/// Matches `flatten(matrix)[row * width + column]`.
static std::optional<IdentityGather> matchFlattened(TensorBuilder &b,
                                                    GatherOp op) {
  auto flat = op.getInput().getDefiningOp<ReshapeOp>();
  if (!flat || op.getIndices().size() != 1 || rankOf(flat.getInput()) != 2 ||
      b.size(flat, 0) != product(b.shape(flat)))
    return std::nullopt;
  Value index = op.getIndices()[0];
  SmallVector<Value> terms = {index};
  if (auto sum = index.getDefiningOp<AddOp>())
    terms = {sum.getLhs(), sum.getRhs()};
  IdentityGather gather{flat.getInput(), {noAxis, noAxis}};
  for (Value term : terms) {
    std::optional<Ramp> ramp = matchRamp(b, term);
    if (!ramp)
      return std::nullopt;
    if (ramp->axis == noAxis)
      continue;
    int64_t &axis = gather.axes[ramp->step == 1];
    if (std::exchange(axis, ramp->axis) != noAxis ||
        (ramp->step != 1 && ramp->step != b.size(gather.source, 1)))
      return std::nullopt;
  }
  return gather;
}

static bool seemsReadWhole(const SizeExpr &size, const SizeExpr &count,
                           bool coversCache) {
  if (!count.isSymbol())
    return coversCache && !count.getConstant();
  StringRef label = getLabel(*size.getAtom());
  return !label.empty() && label == getLabel(*count.getAtom());
}

static void dropIfIdentity(GraphRewriter &rewriter, GatherOp op,
                           bool coversCache) {
  TensorBuilder &b = rewriter.b;
  std::optional<IdentityGather> gather = matchByAxes(b, op);
  if (!gather)
    gather = matchFlattened(b, op);
  if (!gather || op.getAxis() != 0)
    return;

  // Only an input's own size is free to be assumed.
  Shape source = b.shape(gather->source), result = b.shape(op);
  Shape read, spread(result.size(), 1);
  int64_t previous = noAxis;
  for (auto [size, axis] : llvm::zip_equal(source, gather->axes)) {
    read.push_back(axis == noAxis ? 1 : spread[axis] = result[axis]);
    bool isFree = axis != noAxis && size.isSymbol() && !isDataDependent(size);
    if ((!isFree && !b.areEqual(size, read.back())) ||
        (axis != noAxis && axis <= std::exchange(previous, axis)))
      return;
  }
  // In a flattened matrix, a column beyond the end is one of the next row.
  bool isFlat = gather->source != op.getInput();
  if (isFlat && !b.areEqual(source[1], read[1]) &&
      !seemsReadWhole(source[1], read[1], coversCache))
    return;
  Value part = gather->source;
  for (auto [axis, size, count] : llvm::enumerate(source, read)) {
    if (b.areEqual(size, count) || seemsReadWhole(size, count, coversCache)) {
      b.assumeEqual(size, count);
      continue;
    }
    b.assumeNonNegative(size - count,
                        size.str() + " must be at least " + count.str());
    part = b.slice(part, axis, 0, count);
  }
  rewriter.replace(op, b.broadcast(b.reshape(part, spread), result));
}

void weft::dropIdentityGathers(func::FuncOp function, bool coversCache) {
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<GatherOp>(
        [&](GatherOp op) { dropIfIdentity(rewriter, op, coversCache); });
  }
  normalize(function);
}
