//===- ShareWeights.cpp - Equal weights are one ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTSHAREWEIGHTS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;
using Weight = DenseResourceElementsAttr;

/// Hashes only what a transpose keeps, and reads only two pages.
static size_t sample(Weight weight) {
  ArrayRef<char> bytes = weight.getData();
  size_t width = getByteWidth(weight.getElementType());
  return llvm::hash_combine(weight.getElementType(), bytes.size(),
                            bytes.take_front(width), bytes.take_back(width));
}

template <size_t Width>
static bool isTransposed(const char *lhs, const char *rhs, int64_t rows,
                         int64_t columns) {
  constexpr int64_t tile = 32;
  for (int64_t top = 0; top < rows; top += tile)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = top; row < std::min(top + tile, rows); ++row)
        if (std::memcmp(lhs + (row * columns + column) * Width,
                        rhs + (column * rows + row) * Width, Width) != 0)
          return false;
  return true;
}

static bool isTransposed(Weight lhs, Weight rhs) {
  ArrayRef<int64_t> shape = lhs.getType().getShape();
  int64_t width = getByteWidth(lhs.getElementType());
  if (shape.size() != 2 || (width != 2 && width != 4) ||
      rhs.getType() != lhs.getType().clone({shape[1], shape[0]}))
    return false;
  return (width == 2 ? isTransposed<2> : isTransposed<4>)(lhs.getData().data(),
                                                          rhs.getData().data(),
                                                          shape[0], shape[1]);
}

namespace {
struct ShareWeightsPass : weft::impl::WeftShareWeightsBase<ShareWeightsPass> {
  void runOnOperation() override {
    GraphRewriter rewriter(getOperation());
    TensorBuilder &b = rewriter.b;
    std::unordered_map<size_t, SmallVector<Weight>> seen;
    rewriter.forEach<WeightOp>([&](WeightOp op) {
      if (!op.hasData())
        return;
      Weight weight = op.getValue();
      SmallVector<Weight> &similar = seen[sample(weight)];
      if (llvm::is_contained(similar, weight))
        return;
      for (Weight other : similar) {
        bool isEqual = other.getType() == weight.getType() &&
                       other.getData() == weight.getData();
        if (!isEqual && !isTransposed(other, weight))
          continue;
        remarkFused(op.getLoc(), "shared weight",
                    "'" + op.getWeightName() + "' is " +
                        (isEqual ? "'" : "the transpose of '") +
                        other.getRawHandle().getKey() + "'");
        Value shared = WeightOp::create(b.getBuilder(), op.getLoc(),
                                        other.getType(), other);
        return rewriter.replace(op,
                                isEqual ? shared : b.swapAxes(shared, 0, 1));
      }
      similar.push_back(weight);
    });
    tidyUp(getOperation());
  }
};
} // namespace
