//===- Pipeline.h - The default order of passes ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_PIPELINE_H
#define WEFT_TRANSFORMS_PIPELINE_H

#include "mlir/Pass/Pass.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {

struct PipelineOptions {
  WeftSetHeadOptions head;
  std::optional<WeftKVCacheOptions> cache;
  WeftChunkLMHeadOptions chunk;
  WeftKeepWideOptions keepWide;
  std::optional<WeftSpreadOutliersOptions> spread;
  /// Makes the pass that runs samples, which needs a back end.
  std::function<std::unique_ptr<Pass>()> calibrate;
  std::optional<WeftQuantizeOptions> quantize;
  std::optional<WeftAutocastOptions> autocast;
  WeftLowerAutocastOptions lowerAutocast;
  WeftShardOptions shard;
  WeftAssignStagesOptions stages;
  std::optional<WeftTrainOptions> train;
  WeftLoadWeightsOptions trainedWeights;
  /// Otherwise training ties only a head and its embedding.
  bool tiesEqualWeights = false;
  /// Otherwise training takes their defaults for weights.
  bool keepsOptionalInputs = false;
};

struct PipelineStep {
  StringRef phase;
  /// The pass's flag, without "weft-".
  StringRef name;
  std::function<std::unique_ptr<Pass>()> create;
  /// The options ask for it, so it runs on any input.
  bool isAsked = false;
  /// A step of the same phase without which this one finds nothing.
  StringRef needs = "";
};

/// The phase before any step.
inline constexpr llvm::StringLiteral importPhase = "import";
/// The phase whose spellings the later ones expect.
inline constexpr llvm::StringLiteral normalizePhase = "normalize";

/// Later phases need all of this one.
inline constexpr llvm::StringLiteral fusePhase = "fuse";

/// Returns the steps that `options` call for. Each runs on a function.
std::vector<PipelineStep> getPipeline(const PipelineOptions &options = {});

/// Adds the steps, or those that `isWanted` picks, to the passes of a module
/// or of a function.
void addDefaultPipeline(
    OpPassManager &passes,
    function_ref<bool(const PipelineStep &)> isWanted = nullptr,
    const PipelineOptions &options = {});

/// Returns all steps that some options call for.
std::vector<PipelineStep> getAllSteps();

/// Returns the phases in order, from `importPhase` on.
SmallVector<StringRef> getPhases();

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_PIPELINE_H
