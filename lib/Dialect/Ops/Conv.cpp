//===- Conv.cpp - Convolution ---------------------------------------------===//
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

FailureOr<Shape> ConvOp::inferShape(ShapeQuery &query) {
  size_t spatial = getStrides().size();
  if (failed(checkRank(*this, "input", getInput(), spatial + 2)) ||
      failed(checkRank(*this, "filter", getFilter(), spatial + 2)))
    return failure();
  auto isPositive = [](int64_t number) { return number > 0; };
  ArrayRef<int64_t> filter = getFilter().getType().getShape();
  if (!llvm::all_of(filter, isPositive))
    return emitOpError("needs a filter of a static shape that is not empty");
  if (getDilations().size() != spatial ||
      !llvm::all_of(getStrides(), isPositive) ||
      !llvm::all_of(getDilations(), isPositive))
    return emitOpError("needs a positive stride and dilation for each axis");
  for (auto [taps, dilation] : llvm::zip(filter.drop_front(2), getDilations()))
    if (!isWithinLimits({taps, dilation}))
      return emitOpError("has a window that is too wide");
  if (getGroups() <= 0 || filter[0] % getGroups() != 0)
    return emitOpError("needs a number of groups that divides its outputs");

  Shape shape = query.getShape(getInput());
  query.requireEqual(shape[1], SizeExpr(filter[1]) * getGroups());
  shape[1] = filter[0];
  for (size_t i = 0; i < spatial; ++i)
    shape[i + 2] = countWindows(shape[i + 2], filter[i + 2], getStrides()[i],
                                getDilations()[i]);
  return shape;
}

/// Multiplies the filter with a matrix that holds one window in each column.
SmallVector<Value> ConvOp::decompose(TensorBuilder &b) {
  ArrayRef<int64_t> filter = getFilter().getType().getShape();
  int64_t spatial = getStrides().size(), groups = getGroups();
  Value patches = getInput();
  SmallVector<int64_t> order = {0, 1};
  for (int64_t i = 0; i < spatial; ++i) {
    patches = b.windows(patches, 2 + 2 * i, filter[2 + i], getStrides()[i],
                        getDilations()[i]);
    order.push_back(3 + 2 * i);
  }
  for (int64_t i = 0; i < spatial; ++i)
    order.push_back(2 + 2 * i);

  Shape shape = b.shape(getResult());
  int64_t depth = ShapedType::getNumElements(filter.drop_front());
  patches = b.reshape(
      b.transpose(patches, order),
      {shape[0], groups, depth, product(ArrayRef(shape).drop_front(2))});
  Value rows = b.reshape(getFilter(), {groups, filter[0] / groups, depth});
  return {b.reshape(b.matmul(rows, patches), shape)};
}

Factors ConvOp::getFactors() {
  Factors factors(*this);
  factors.add(0).on(0, 0);
  return factors;
}

SmallVector<WeightUse> ConvOp::getWeights() {
  return {{WeightUse::Filter, 1, /*summedAxis=*/1}};
}

Precision ConvOp::getPrecision() { return Precision::Narrow; }

double ConvOp::estimateReach(ReachQuery &query) {
  return query.getReach(getInput()) * query.getReach(getFilter());
}

bool ConvOp::isProduct() { return true; }

void ConvOp::refineCost(CostQuery &query, Cost &cost) {
  cost.operations *=
      2 * query.countElements(getFilter()) / query.getSize(getFilter(), 0);
}
