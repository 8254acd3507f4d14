//===- ShareWeights.cpp - Equal weights are one ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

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
  size_t hash =
      llvm::hash_combine(weight.getElementType(), bytes.size(),
                         bytes.take_front(width), bytes.take_back(width));
  releasePages(getBytes(weight));
  return hash;
}

static bool areEqual(Weight lhs, Weight rhs) {
  constexpr size_t window = 8 << 20;
  bool same = lhs.getType() == rhs.getType();
  for (size_t i = 0; same && i < getBytes(lhs).size(); i += window) {
    same = getBytes(lhs).substr(i, window) == getBytes(rhs).substr(i, window);
    for (Weight weight : {lhs, rhs})
      releasePages(getBytes(weight).substr(i, window));
  }
  return same;
}

namespace {
struct Patch {
  int64_t top, bottom, left, right;
};
} // namespace

template <size_t Width>
static bool isTransposed(const char *lhs, const char *rhs, int64_t rows,
                         int64_t columns, Patch patch) {
  constexpr int64_t tile = 32;
  for (int64_t top = patch.top; top < patch.bottom; top += tile)
    for (int64_t column = patch.left; column < patch.right; ++column)
      for (int64_t row = top; row < std::min(top + tile, patch.bottom); ++row)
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
  // A patch's rows are all that is held of either matrix.
  constexpr int64_t heldBytes = 64 << 20;
  int64_t rows = shape[0], columns = shape[1];
  int64_t down = heldBytes / std::max<int64_t>(columns * width, 1) + 1;
  int64_t across = heldBytes / std::max<int64_t>(rows * width, 1) + 1;
  bool same = true;
  for (int64_t top = 0; same && top < rows; top += down) {
    for (int64_t left = 0; same && left < columns; left += across) {
      same =
          (width == 2 ? isTransposed<2>
                      : isTransposed<4>)(lhs.getData().data(),
                                         rhs.getData().data(), rows, columns,
                                         {top, std::min(top + down, rows), left,
                                          std::min(left + across, columns)});
      releasePages(getBytes(rhs));
    }
    releasePages(getBytes(lhs));
  }
  return same;
}

namespace {
struct ShareWeightsPass : weft::impl::WeftShareWeightsBase<ShareWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    GraphRewriter rewriter(getOperation());
    TensorBuilder &b = rewriter.b;
    std::unordered_map<size_t, SmallVector<Weight>> seen;
    rewriter.forEach<WeightOp>([&](WeightOp op) {
      if (!op.hasData() || (keepsUniform && isUniform(op.getValue())))
        return;
      Weight weight = op.getValue();
      SmallVector<Weight> &similar = seen[sample(weight)];
      if (llvm::is_contained(similar, weight))
        return;
      for (Weight other : similar) {
        bool isEqual = areEqual(other, weight);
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
    if (!rewriter.isIdle())
      tidyUp(getOperation());
  }
};
} // namespace
