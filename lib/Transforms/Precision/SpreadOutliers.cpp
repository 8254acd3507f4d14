//===- SpreadOutliers.cpp - Hadamard transforms around linears ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/EvenRows.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/NarrowLayers.h"
#include <numeric>

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTSPREADOUTLIERS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
struct SpreadOutliersPass
    : weft::impl::WeftSpreadOutliersBase<SpreadOutliersPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

static bool hasHead(func::FuncOp function) {
  return function
      .walk([](WeightedOp op) {
        return hasWeight(op, WeightUse::Head) ? WalkResult::interrupt()
                                              : WalkResult::advance();
      })
      .wasInterrupted();
}

static bool isForLinears(const Candidate &candidate) {
  return llvm::all_of(candidate.layers, [](const WeightReader &layer) {
    return isa<LinearOp>(layer.op);
  });
}

/// The transform costs as much as a float product with `block` columns, and
/// divides an outlier by the root of that. Norms give the worst outliers, and
/// have the narrowest rows.
static int64_t chooseBlock(const Candidate &candidate) {
  bool isAfterNorm =
      llvm::any_of(candidate.layers, [](const WeightReader &layer) {
        return findNorm(layer.getInput()) != nullptr;
      });
  return std::gcd(candidate.matrix.depth, isAfterNorm ? 64 : 16);
}

static void spread(GraphRewriter &rewriter, const WeightReader &layer,
                   int64_t block) {
  auto transform = [&](Value tensor, int64_t axis) {
    TensorBuilder &b = rewriter.b;
    Value wide = b.widen(tensor);
    return b.create<HadamardOp>(elementOf(wide), wide, axis, block);
  };
  // A transformed value may overflow 16 bits.
  computeInF32(rewriter, layer, NarrowParts(),
               [&](TensorBuilder &, const WeightReader &) {
                 OpOperand &weight = layer.getWeight();
                 weight.set(transform(weight.get(), layer.use.summedAxis));
                 return transform(layer.getInput(),
                                  rankOf(layer.getInput()) - 1);
               });
}

void SpreadOutliersPass::runOnOperation() {
  constexpr int64_t smallestBlock = 8;
  func::FuncOp function = getOperation();
  if (function.isExternal() || (skipsLanguageModels && hasHead(function)))
    return;
  upgradeWideMarks(function);
  if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
    return signalPassFailure();

  // The analysis must see the layers before any of them changes.
  SmallVector<std::pair<WeightReader, int64_t>> plan;
  for (const Candidate &candidate :
       findCandidates(function, /*explains=*/false).wide) {
    if (!isForLinears(candidate) || candidate.matrix.isSpread() ||
        !candidate.matrix.isFinite())
      continue;
    int64_t block = chooseBlock(candidate);
    if (block < smallestBlock) {
      remarkMissed(candidate.getLoc(), "integer product",
                   "its depth is not a multiple of " + Twine(smallestBlock));
      continue;
    }
    for (const WeightReader &layer : candidate.layers)
      plan.emplace_back(layer, block);
  }
  {
    GraphRewriter rewriter(function);
    for (auto &[layer, block] : plan)
      spread(rewriter, layer, block);
  }
  tidyUp(function);
}
