//===- CausalConv.cpp - A convolution with state --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/ShapeChecks.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::shapes;

FailureOr<SmallVector<Shape>> CausalConvOp::inferShapes(ShapeQuery &query) {
  if (failed(checkRank(*this, "input", getInput(), 3)) ||
      failed(checkRank(*this, "filter", getFilter(), 2)) ||
      failed(checkRank(*this, "state", getState(), 3)))
    return failure();
  int64_t channels = getFilter().getType().getDimSize(0);
  int64_t taps = getFilter().getType().getDimSize(1), dilation = getDilation();
  if (channels <= 0 || taps <= 0 || !isWithinLimits({taps, dilation}))
    return emitOpError("needs a filter of a static shape that is not empty");
  Shape shape = query.getShape(getInput()), state = query.getShape(getState());
  query.requireEqual(shape[2], channels);
  requireEqual(query, state, {shape[0], channels, (taps - 1) * dilation});
  if (failed(requireVector(*this, query, "bias", getBias(), channels)))
    return failure();
  return SmallVector<Shape>{shape, state};
}

SmallVector<Value> CausalConvOp::decompose(TensorBuilder &b) {
  Value all = b.concat({b.swapAxes(getState(), 1, 2), getInput()}, 1);
  SizeExpr length = b.size(getInput(), 1);
  Value sum = getBias() ? b.widen(getBias()) : Value();
  for (int64_t tap : llvm::seq(getFilter().getType().getDimSize(1))) {
    Value term = b.mul(b.widen(b.slice(all, 1, tap * getDilation(), length)),
                       b.widen(b.flatten(b.slice(getFilter(), 1, tap, 1))));
    sum = sum ? b.add(sum, term) : term;
  }
  sum = getSilu() ? b.map(ScalarKind::Silu, sum) : sum;
  return {b.cast(sum, elementOf(getInput())),
          b.swapAxes(b.slice(all, 1, length, b.size(getState(), 2)), 1, 2)};
}

Factors CausalConvOp::getFactors() {
  Factors factors(*this);
  factors.add(0).onResult(1, 0).on(0, 0).on(2, 0);
  Factor &channels = factors.add(2).onResult(1, 1).on(0, 2).on(1, 0).on(2, 1);
  if (getBias())
    channels.on(3, 0);
  return factors;
}

Precision CausalConvOp::getPrecision() { return Precision::Wide; }

SmallVector<StateUse> CausalConvOp::getStates() {
  return {{/*operand=*/2, /*result=*/1, noAxis}};
}

bool CausalConvOp::isProduct() { return true; }

void CausalConvOp::refineCost(CostQuery &query, Cost &cost) {
  cost.operations *= 2 * query.getSize(getFilter(), 1);
}
