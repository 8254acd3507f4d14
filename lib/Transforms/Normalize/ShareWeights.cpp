//===- ShareWeights.cpp - Equal weights are one ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Transforms/Training.h"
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

/// Hashes every element, in a way that a transpose keeps.
static size_t digest(Weight weight) {
  size_t width = getByteWidth(weight.getElementType()), index = 0;
  ArrayRef<int64_t> shape = weight.getType().getShape();
  size_t columns = shape.size() == 2 ? shape[1] : weight.getNumElements();
  auto scramble = [](uint64_t bits) {
    bits = (bits + 1) * 0x9e3779b97f4a7c15;
    return (bits ^ bits >> 32) | 1;
  };
  uint64_t hash = 0;
  forEachWindow(getBytes(weight), [&](StringRef window) {
    for (size_t offset = 0; offset < window.size(); offset += width, ++index) {
      uint64_t bits = 0;
      std::memcpy(&bits, window.data() + offset, width);
      hash += scramble(bits) * scramble(index / columns) *
              scramble(index % columns);
    }
  });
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
/// A weight, and whether it is the transpose of the first of its kind.
struct Copy {
  WeightOp op;
  bool isTransposed;
};

/// Sorts weights into kinds that are equal, or each other's transpose.
class Kinds {
public:
  void add(WeightOp op) {
    Weight weight = op.getValue();
    // Samples are all alike where weights are pruned or padded.
    constexpr size_t mostAlike = 4;
    SmallVector<size_t> &sampled = byHash[sample(weight)];
    if (join(op, sampled))
      return;
    SmallVector<size_t> &similar =
        sampled.size() < mostAlike ? sampled : byHash[digest(weight)];
    if (&similar != &sampled && join(op, similar))
      return;
    similar.push_back(all.size());
    all.push_back({{op, false}});
  }

  std::vector<SmallVector<Copy, 1>> all;

private:
  bool join(WeightOp op, ArrayRef<size_t> candidates) {
    for (size_t kind : candidates) {
      Weight first = all[kind].front().op.getValue();
      bool isEqual = first == op.getValue() || areEqual(first, op.getValue());
      if (isEqual || isTransposed(first, op.getValue())) {
        all[kind].push_back({op, !isEqual});
        return true;
      }
    }
    return false;
  }

  std::unordered_map<size_t, SmallVector<size_t>> byHash;
};
} // namespace

/// Returns true if `isUse` holds for an op that computes with `weight`.
static bool hasUse(Value weight, function_ref<bool(OpOperand &)> isUse) {
  return llvm::any_of(weight.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    return isa<CastOp, TransposeOp, ReshapeOp, BroadcastOp>(user)
               ? hasUse(user->getResult(0), isUse)
               : isUse(use);
  });
}

static bool isTable(Copy copy) {
  return rankOf(copy.op) == 2 && hasUse(copy.op, [](OpOperand &use) {
           return isa<GatherOp, EmbeddingOp>(use.getOwner()) &&
                  use.getOperandNumber() == 0;
         });
}

static bool isHead(Copy copy, const DenseSet<Operation *> &inner) {
  return hasUse(copy.op, [&](OpOperand &use) {
    return isa<MatmulOp, LinearOp, LMHeadOp>(use.getOwner()) &&
           !inner.contains(use.getOwner());
  });
}

static void share(GraphRewriter &rewriter, Copy copy, Copy kept) {
  TensorBuilder &b = rewriter.b;
  bool flips = copy.isTransposed != kept.isTransposed;
  remarkFused(copy.op.getLoc(), "shared weight",
              "'" + copy.op.getWeightName() + "' is " +
                  (flips ? "the transpose of '" : "'") +
                  kept.op.getWeightName() + "'");
  rewriter.moveBefore(copy.op);
  Value shared = b.getBuilder().clone(*kept.op)->getResult(0);
  rewriter.replace(copy.op, flips ? b.swapAxes(shared, 0, 1) : shared);
}

namespace {
struct ShareWeightsPass : weft::impl::WeftShareWeightsBase<ShareWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    Kinds kinds;
    function.walk([&](WeightOp op) {
      if (op.hasData() && !(keepsUniform && isUniform(op.getValue())))
        kinds.add(op);
    });
    DenseSet<Operation *> inner =
        onlyHeads ? findInnerOps(function) : DenseSet<Operation *>();

    GraphRewriter rewriter(function);
    SmallVector<std::string> twins;
    for (MutableArrayRef<Copy> copies : kinds.all) {
      Copy first = copies.front();
      bool learns = onlyHeads && isa<FloatType>(elementOf(first.op));
      // The earlier of a table and its head is the one that is kept.
      SmallVector<Copy> tied;
      if (Copy *table = learns ? llvm::find_if(copies, isTable) : copies.end();
          table != copies.end())
        tied = llvm::filter_to_vector(copies, [&](const Copy &copy) {
          return &copy == table || isHead(copy, inner);
        });
      for (Copy copy : copies.drop_front()) {
        bool isTied =
            llvm::any_of(tied, [&](Copy each) { return each.op == copy.op; });
        Copy kept = !learns ? first : isTied ? tied.front() : copy;
        if (kept.op.getValue() != copy.op.getValue())
          share(rewriter, copy, kept);
        else if (copy.op.getValue() != first.op.getValue())
          twins.push_back(Twin{copy.op.getWeightName().str(),
                               first.op.getWeightName().str(),
                               copy.isTransposed}
                              .encode());
      }
    }
    addProperties(function, Twin::key, twins);
    if (!twins.empty())
      remarkNote(function.getLoc(), "equal weights",
                 Twine(twins.size()) +
                     " start as another does, and are kept apart from it; "
                     "--tie-weights ties them");
    if (!rewriter.isIdle())
      tidyUp(getOperation());
  }
};
} // namespace
