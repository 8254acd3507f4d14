//===- Norm.cpp - RMS and layer normalisation -----------------------------===//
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

FailureOr<Shape> NormOp::inferShape(ShapeQuery &query) {
  Shape shape = query.getShape(getInput());
  if (failed(checkHasAxes(*this, getInput())) ||
      failed(requireVector(*this, query, "scale", getScale(), shape.back())) ||
      failed(requireVector(*this, query, "bias", getBias(), shape.back())))
    return failure();
  return shape;
}

SmallVector<Value> NormOp::decompose(TensorBuilder &b) {
  int64_t last = getType().getRank() - 1;
  Value x = b.widen(getInput());
  Type wide = elementOf(x);
  if (getKind() == NormKind::Layer)
    x = b.sub(x, b.mean(x, last));
  Value power = b.mean(b.mul(x, x), last);
  power = b.add(power, b.scalar(wide, getEpsilon().convertToDouble()));
  x = b.div(x, b.map(ScalarKind::Sqrt, power));
  if (getScale())
    x = b.mul(x, b.cast(getScale(), wide));
  if (getBias())
    x = b.add(x, b.cast(getBias(), wide));
  return {b.cast(x, getType().getElementType())};
}

Factors NormOp::getFactors() { return Factors::getRows(*this); }

Precision NormOp::getPrecision() { return Precision::Wide; }

double NormOp::estimateReach(ReachQuery &query) {
  return (getScale() ? query.getReach(getScale()) : 1) +
         query.getReach(getBias());
}

bool NormOp::normalizes() { return true; }
