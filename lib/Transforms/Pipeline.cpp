//===- Pipeline.cpp - The default order of passes -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Pipeline.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

ArrayRef<PipelineStep> weft::getPipeline() {
  static constexpr PipelineStep steps[] = {
      {normalizePhase, "share-weights", createWeftShareWeights},
      {normalizePhase, "normalize", createWeftNormalize},
      // A rotation may be spelt as a product, so it is found before linears.
      {"fuse", "fuse-rope", createWeftFuseRope},
      {"fuse", "fuse-norm", createWeftFuseNorm},
      {"fuse", "fuse-activation", createWeftFuseActivation},
      {"fuse", "fuse-attention", createWeftFuseAttention},
      {"fuse", "fuse-linear", createWeftFuseLinear},
      {"fuse", "fuse-lm-head", createWeftFuseLMHead, "fuse-linear"},
  };
  return steps;
}

void weft::addDefaultPipeline(
    OpPassManager &passes, function_ref<bool(const PipelineStep &)> isWanted) {
  for (const PipelineStep &step : getPipeline())
    if (!isWanted || isWanted(step))
      passes.addNestedPass<func::FuncOp>(step.create());
}

SmallVector<StringRef> weft::getPhases() {
  SmallVector<StringRef> phases = {importPhase};
  for (const PipelineStep &step : getPipeline())
    if (step.phase != phases.back())
      phases.push_back(step.phase);
  return phases;
}
