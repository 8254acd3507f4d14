//===- Embedding.cpp - Rows of a table ------------------------------------===//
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

FailureOr<Shape> EmbeddingOp::inferShape(ShapeQuery &query) {
  if (failed(checkRank(*this, "table", getTable(), 2)))
    return failure();
  return getIndexedShape(*this, query, getTable(), Value(getIds()), /*axis=*/0);
}

SmallVector<Value> EmbeddingOp::decompose(TensorBuilder &b) {
  return {b.gather(getTable(), getIds(), 0)};
}

Factors EmbeddingOp::getFactors() {
  return Factors::getLookUp(*this, /*axis=*/0);
}

/// A table's rows are the columns of the head that it may be tied to.
SmallVector<WeightUse> EmbeddingOp::getWeights() {
  return {{WeightUse::Table, 0, /*summedAxis=*/1, /*input=*/1}};
}

Precision EmbeddingOp::getPrecision() { return Precision::Narrow; }

void EmbeddingOp::refineCost(CostQuery &query, Cost &cost) {
  cost.bytes = query.countBytes(*this);
}
