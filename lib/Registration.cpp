//===- Registration.cpp - Weft in another tool's registries ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Registration.h"

#include "mlir/Pass/PassOptions.h"
#include "mlir/Pass/PassRegistry.h"
#include "weft/Transforms/Pipeline.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
#define GEN_PASS_REGISTRATION
#include "weft/Transforms/Passes.h.inc"

namespace cl = llvm::cl;

/// These are named as opt-tool's flags are.
struct TextualOptions : PassPipelineOptions<TextualOptions> {
  Option<Logits> logits{*this, "logits",
                        cl::desc("The positions that get logits"),
                        cl::values(clEnumValN(Logits::All, "all", ""),
                                   clEnumValN(Logits::Last, "last", ""))};
  Option<Head> head{*this, "head", cl::desc("What is given for the logits"),
                    cl::values(clEnumValN(Head::Logits, "logits", ""),
                               clEnumValN(Head::Argmax, "argmax", ""),
                               clEnumValN(Head::Logprobs, "logprobs", ""),
                               clEnumValN(Head::Loss, "loss", ""))};
  Option<std::string> chunk{*this, "lm-head-chunk",
                            cl::desc("auto, off, or the tokens of a slice"),
                            cl::init("auto")};
  Option<int64_t> cache{*this, "kv-cache",
                        cl::desc("The positions of a cache")};
  Option<NarrowType> autocast{
      *this, "autocast", cl::desc("The type of products"),
      cl::values(clEnumValN(NarrowType::BF16, "bf16", ""),
                 clEnumValN(NarrowType::F16, "f16", ""))};
  Option<bool> narrowsInterface{*this, "narrow-io",
                                cl::desc("Narrow the inputs and outputs too")};
  ListOption<std::string> keepWide{
      *this, "keep-wide", cl::desc("Patterns of names to keep in f32")};
  Option<Scheme> quantize{*this, "quantize", cl::desc("How weights are stored"),
                          listSchemes()};
  Option<Activations> activations{*this, "quantize-activations",
                                  cl::desc("What they are multiplied with"),
                                  listActivations()};
  Option<double> threshold{
      *this, "outlier-threshold",
      cl::desc("The magnitude above which columns stay floats"),
      cl::init(WeftQuantizeOptions().threshold)};
  Option<int64_t> shards{*this, "tensor-parallel",
                         cl::desc("The number of shards"), cl::init(1)};
  Option<int64_t> stages{*this, "pipeline-stages",
                         cl::desc("The number of stages")};
  ListOption<int64_t> layers{*this, "layers-per-stage",
                             cl::desc("The layers of each stage")};
  Option<uint64_t> memory{*this, "stage-memory",
                          cl::desc("The most bytes on one rank")};
  Option<int64_t> positions{*this, "stage-positions",
                            cl::desc("The length to balance the stages for"),
                            cl::init(128)};

  PipelineOptions get() const {
    PipelineOptions options;
    options.head = {logits, head};
    options.chunk.size = chunk;
    if (cache.hasValue())
      options.cache = {cache};
    if (quantize.hasValue())
      options.quantize = {quantize, activations, threshold};
    if (autocast.hasValue())
      options.autocast = {autocast};
    options.lowerAutocast.narrowsInterface = narrowsInterface;
    options.keepWide.patterns.assign(keepWide.begin(), keepWide.end());
    options.shard.ranks = shards;
    options.stages.stages = stages;
    options.stages.memoryLimit = memory;
    options.stages.positions = positions;
    options.stages.layers.assign(layers.begin(), layers.end());
    return options;
  }
};
} // namespace

void weft::registerPassesAndPipelines() {
  registerWeftPasses();
  PassPipelineRegistration<TextualOptions>(
      "weft-pipeline", "The default pipeline",
      [](OpPassManager &passes, const TextualOptions &options) {
        addDefaultPipeline(passes, nullptr, options.get());
      });

  // A phase takes the pipeline's options, so their help is printed only once.
  SmallVector<StringRef> phases = getPhases();
  for (StringRef phase : llvm::drop_begin(phases)) {
    auto build = [phase](OpPassManager &passes, StringRef text,
                         function_ref<LogicalResult(const Twine &)>) {
      TextualOptions options;
      if (failed(options.parseFromString(text)))
        return failure();
      addDefaultPipeline(
          passes, [&](const PipelineStep &step) { return step.phase == phase; },
          options.get());
      return success();
    };
    // The registry keeps its own copies of the texts.
    registerPassPipeline(
        ("weft-" + phase + "-phase").str(),
        "One phase, with the options of weft-pipeline", build,
        [](function_ref<void(const mlir::detail::PassOptions &)>) {});
  }
}
