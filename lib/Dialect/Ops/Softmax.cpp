//===- Softmax.cpp - Softmax along one axis -------------------------------===//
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

FailureOr<Shape> SoftmaxOp::inferShape(ShapeQuery &query) {
  if (failed(checkAxis(*this, getAxis(), getInput())))
    return failure();
  return query.getShape(getInput());
}

SmallVector<Value> SoftmaxOp::decompose(TensorBuilder &b) {
  Value x = b.widen(getInput());
  x = b.map(ScalarKind::Exp, b.sub(x, b.reduce(Combiner::Max, x, getAxis())));
  x = b.div(x, b.reduce(Combiner::Add, x, getAxis()));
  return {b.cast(x, getType().getElementType())};
}

Factors SoftmaxOp::getFactors() {
  return Factors::getElementwise(*this, /*except=*/getAxis());
}

Precision SoftmaxOp::getPrecision() { return Precision::Wide; }
double SoftmaxOp::estimateReach(ReachQuery &) { return 1; }
bool SoftmaxOp::normalizes() { return true; }
bool SoftmaxOp::takesMasks() { return true; }

FailureOr<Gradients> SoftmaxOp::differentiate(TensorBuilder &b, Value gradient,
                                              GradientQuery &) {
  // A row that sees nothing is NaN, which a finite loss cannot depend on.
  Value y = b.widen(*this);
  y = b.select(b.eq(y, y), y, b.scalarLike(y, 0));
  Value weighted = b.mul(b.widen(gradient), y);
  Value mean = b.reduce(Combiner::Add, weighted, getAxis());
  return Gradients{
      b.cast(b.sub(weighted, b.mul(y, mean)), elementOf(getInput()))};
}
