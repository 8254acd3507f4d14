//===- Normalize.cpp - One spelling for each thing ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTNORMALIZE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

void weft::normalize(func::FuncOp function) {
  RewriteListener sizes(function);
  RewritePatternSet patterns(function.getContext());
  addArithmeticRules(patterns, sizes);
  addChoiceRules(patterns, sizes);
  addLayoutRules(patterns, sizes);
  // Each rule keeps the values, so stopping short of a fixed point is harmless.
  // The limit ends rules that undo each other.
  constexpr int64_t mostRewritesPerOp = 64;
  int64_t ops = 0;
  function.walk([&](Operation *) { ++ops; });
  (void)applyPatternsGreedily(
      function, std::move(patterns),
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .setMaxNumRewrites(mostRewritesPerOp * ops)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled)
          .enableFolding(false)
          .enableConstantCSE(false)
          .setListener(&sizes));
  tidyUp(function);
}

/// Every pipeline starts here, and on another dialect would silently do
/// nothing.
static void remarkIfForeign(func::FuncOp function) {
  Operation *foreign = nullptr;
  WalkResult search = function.walk([&](Operation *op) {
    if (!foreign && !isa_and_present<func::FuncDialect>(op->getDialect()))
      foreign = op;
    return isa_and_present<WeftDialect>(op->getDialect())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (foreign && !search.wasInterrupted())
    emitRemark(function.getLoc(), "the function '")
        << function.getName()
        << "' has none of Weft's ops, so its passes do nothing"
        << (foreign->getName().getDialectNamespace() == "stablehlo"
                ? "; run weft-from-stablehlo first"
                : "");
}

namespace {
struct NormalizePass : weft::impl::WeftNormalizeBase<NormalizePass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    remarkIfForeign(function);
    upgradeWideMarks(function);
    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    // Names would keep equal tensors apart.
    function.walk([](ConstantOp op) { op.removeParameterAttr(); });
    function.walk([](WeightOp op) { op.removeParameterAttr(); });
    // Folding and merging equal ops each give the rules more to work on.
    normalize(function);
    foldShapeArithmetic(function);
    normalize(function);
  }
};
} // namespace
