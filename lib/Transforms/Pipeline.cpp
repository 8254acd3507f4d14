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

static std::vector<PipelineStep> listSteps(const PipelineOptions &options,
                                           bool listsAll) {
  std::vector<PipelineStep> steps;
  StringRef phase;
  auto always = [&](StringRef name, auto create) -> PipelineStep & {
    return steps.emplace_back(PipelineStep{phase, name, create});
  };
  auto onlyIf = [&](bool isAsked, StringRef name, auto create) {
    if (isAsked || listsAll)
      always(name, create).isAsked = isAsked;
  };

  phase = normalizePhase;
  onlyIf(!options.keepWide.patterns.empty(), "keep-wide",
         [=] { return createWeftKeepWide(options.keepWide); });
  bool trains = options.train.has_value(),
       loads = !options.trainedWeights.path.empty();
  onlyIf(trains || loads, "free-parameters", [=] {
    return createWeftFreeParameters(
        {/*infers=*/!trains, options.keepsOptionalInputs});
  });
  // Folding would make an overflow look as if it were meant.
  always("hoist-mask",
         [] { return createWeftHoistMask({/*onlyInfinite=*/true}); });
  always("share-weights", [=] {
    return createWeftShareWeights(
        {/*keepsUniform=*/trains || loads,
         /*onlyHeads=*/(trains || loads) && !options.tiesEqualWeights});
  });
  onlyIf(loads, "load-weights",
         [=] { return createWeftLoadWeights(options.trainedWeights); });
  always("normalize", createWeftNormalize);

  phase = fusePhase;
  // A rotation may be spelt as a product, so it is found before linears.
  always("fuse-rope", createWeftFuseRope);
  always("fuse-norm", createWeftFuseNorm);
  always("fuse-activation", createWeftFuseActivation);
  always("fuse-attention", createWeftFuseAttention);
  // Training would only take these apart again.
  if (!trains)
    always("fuse-moe", createWeftFuseMoe);
  always("fuse-linear", createWeftFuseLinear);
  if (!trains)
    always("fold-latent", createWeftFoldLatent).needs = "fuse-linear";
  always("fuse-lm-head", createWeftFuseLMHead).needs = "fuse-linear";

  phase = "interface";
  // Calibration must see the matrices that are rounded.
  onlyIf(options.spread.has_value(), "spread-outliers",
         [=] { return createWeftSpreadOutliers(*options.spread); });
  // The samples are inputs of the source.
  onlyIf(options.calibrate != nullptr, "calibrate", options.calibrate);
  onlyIf(options.head.logits != Logits::All ||
             options.head.head != Head::Logits,
         "set-head", [=] { return createWeftSetHead(options.head); });
  onlyIf(options.cache.has_value(), "kv-cache",
         [=] { return createWeftKVCache(*options.cache); });

  phase = "precision";
  onlyIf(options.quantize.has_value(), "quantize",
         [=] { return createWeftQuantize(*options.quantize); });
  bool narrows = options.autocast.has_value();
  onlyIf(narrows, "autocast",
         [=] { return createWeftAutocast(*options.autocast); });
  always("hoist-mask", [] { return createWeftHoistMask(); }).isAsked = narrows;
  onlyIf(narrows, "lower-autocast", [=] {
    return createWeftLowerAutocast(
        {options.lowerAutocast.narrowsInterface, /*keepsWeights=*/trains});
  });

  phase = "place";
  bool shards = options.shard.ranks != 1;
  bool stages = options.stages.stages != 0 || !options.stages.layers.empty();
  onlyIf(shards, "shard", [=] { return createWeftShard(options.shard); });
  always("split-all-reduce", [] {
    return createWeftSplitAllReduce();
  }).isAsked = shards;
  // A loop would hide that the rows are independent.
  onlyIf(stages, "find-batch", createWeftFindBatch);
  // A step of training slices its head itself.
  if (!trains)
    always("chunk-lm-head", [=] {
      return createWeftChunkLMHead(options.chunk);
    }).isAsked = options.chunk.size != "auto" || shards;
  onlyIf(stages, "assign-stages",
         [=] { return createWeftAssignStages(options.stages); });

  phase = "train";
  onlyIf(trains, "train", [=] { return createWeftTrain(*options.train); });
  return steps;
}

std::vector<PipelineStep> weft::getPipeline(const PipelineOptions &options) {
  return listSteps(options, /*listsAll=*/false);
}

std::vector<PipelineStep> weft::getAllSteps() {
  return listSteps({}, /*listsAll=*/true);
}

void weft::addDefaultPipeline(OpPassManager &passes,
                              function_ref<bool(const PipelineStep &)> isWanted,
                              const PipelineOptions &options) {
  bool isOnFunctions = passes.getOpName() == func::FuncOp::getOperationName();
  bool inlines = !isOnFunctions;
  for (const PipelineStep &step : getPipeline(options)) {
    if (isWanted && !isWanted(step))
      continue;
    if (std::exchange(inlines, false))
      passes.addPass(createWeftInlineCalls());
    (isOnFunctions ? passes : passes.nest<func::FuncOp>())
        .addPass(step.create());
  }
}

SmallVector<StringRef> weft::getPhases() {
  SmallVector<StringRef> phases = {importPhase};
  for (const PipelineStep &step : getAllSteps())
    if (step.phase != phases.back())
      phases.push_back(step.phase);
  return phases;
}
