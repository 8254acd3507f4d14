//===- PassPlan.cpp - Which passes the flags ask for ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PassPlan.h"

#include "Job.h"
#include "Session.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Transforms/Passes.h"
#include "weft/Registration.h"
#include "weft/Target/CPU/Compile.h"
#include "weft/Transforms/Passes.h"
#include "weft/Transforms/Pipeline.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::weft;

void weft::registerToolPasses() {
  registerPassesAndPipelines();
  registerCanonicalizerPass();
  registerCSEPass();

  registerSymbolDCEPass();
  registerStripDebugInfoPass();
}

static Error checkNames(const OptOptions &options) {
  SmallVector<StringRef> phases = getPhases();
  if (!options.stopAfter.empty() &&
      !llvm::is_contained(phases, options.stopAfter))
    return makeError("there is no phase '" + options.stopAfter +
                     "'; the phases are " + llvm::join(phases, ", "));
  SetVector<StringRef> names;
  for (const PipelineStep &step : getAllSteps())
    names.insert(step.name);
  for (StringRef name : options.skip) {
    name.consume_front("weft-");
    if (!llvm::is_contained(names, name))
      return makeError("there is no pass '" + name +
                       "' to skip; the passes are " + llvm::join(names, ", "));
  }
  return Error::success();
}

static Error addNamedPasses(OpPassManager &passes, const OptOptions &options) {
  std::string problem;
  if (failed(options.passes.addToPipeline(passes, [&](const Twine &message) {
        problem = message.str();
        return failure();
      })))
    return makeError(problem);
  return Error::success();
}

std::optional<uint64_t> weft::parseBytes(StringRef text) {
  text.consume_back_insensitive("b");
  size_t power = text.empty() ? StringRef::npos
                              : StringRef("kmgt").find_insensitive(text.back());
  double number = 0;
  if (text.drop_back(power != StringRef::npos).getAsDouble(number))
    return std::nullopt;
  number *= power == StringRef::npos ? 1 : std::pow(1000, power + 1);
  return number >= 1 && number < 1e18 ? std::optional<uint64_t>(number)
                                      : std::nullopt;
}

static WeftTrainOptions getTrainOptions(const OptOptions &options) {
  WeftTrainOptions train;
  train.optimizer = options.optimizer;
  train.learningRate = options.learningRate;
  train.weightDecay = options.weightDecay;
  train.momentum = options.momentum;
  if (options.betas.size() == 2)
    std::tie(train.beta1, train.beta2) =
        std::pair(options.betas[0], options.betas[1]);
  train.epsilon = options.epsilon;
  train.stateType = options.optimizerState;
  train.trainable = llvm::to_vector_of<std::string>(options.trainable);
  train.recomputes = options.recompute;
  if (options.headChunk != "auto" &&
      StringRef(options.headChunk).getAsInteger(10, train.headRows))
    train.headRows = 0;
  return train;
}

PipelineOptions weft::getPipelineOptions(const OptOptions &options) {
  PipelineOptions pipeline;
  OutputKind kind = getOutputKind(options.output);
  pipeline.head = {options.logits, options.headOutput};
  if (options.kvCache.getNumOccurrences())
    pipeline.cache = {options.kvCache};
  pipeline.chunk.size = options.headChunk;
  pipeline.chunk.keepsNarrowProducts = kind == OutputKind::ONNX;
  if (kind == OutputKind::Native)
    pipeline.chunk.kernels = getKernelFamilyName(options.cpu);
  pipeline.keepWide.patterns =
      llvm::to_vector_of<std::string>(options.keepWide);
  if (options.quantize.getNumOccurrences())
    pipeline.quantize = {options.quantize, options.activations,
                         options.outlierThreshold};
  if (options.autocast.getNumOccurrences())
    pipeline.autocast = {options.autocast};
  pipeline.lowerAutocast.narrowsInterface = options.ioTypes == IOTypes::Narrow;
  pipeline.shard.ranks = options.tensorParallel;
  pipeline.stages = {options.pipelineStages,
                     llvm::to_vector_of<int64_t>(options.layersPerStage),
                     parseBytes(options.stageMemory).value_or(0),
                     options.stagePositions};
  pipeline.trainedWeights.path = options.trainedWeights;
  pipeline.tiesEqualWeights = options.tieWeights;
  if (options.train) {
    pipeline.train = getTrainOptions(options);
    pipeline.head.head = Head::Logits;
  }
  return pipeline;
}

Error weft::planPasses(PassManager &passes, const OptOptions &options) {
  if (Error error = checkNames(options))
    return error;
  OpPassManager named(ModuleOp::getOperationName(),
                      OpPassManager::Nesting::Implicit);
  if (Error error = addNamedPasses(named, options))
    return error;
  std::string namedText;
  llvm::raw_string_ostream stream(namedText);
  named.printAsTextualPipeline(stream);
  auto isNamed = [&](StringRef name) {
    return StringRef(namedText).contains(("weft-" + name).str());
  };

  SmallVector<StringRef> phases = getPhases();
  auto placeOf = [&](StringRef phase) { return llvm::find(phases, phase); };
  PipelineOptions pipeline = getPipelineOptions(options);
  bool namesLatePass =
      llvm::any_of(getAllSteps(), [&](const PipelineStep &step) {
        return placeOf(step.phase) > placeOf(fusePhase) && isNamed(step.name);
      });
  bool fusesAll = namesLatePass || llvm::any_of(getPipeline(pipeline),
                                                [](const PipelineStep &step) {
                                                  return step.isAsked;
                                                });
  auto isNeeded = [&](const PipelineStep &step) {
    return named.empty() || step.phase == normalizePhase ||
           (fusesAll && step.phase == fusePhase) ||
           llvm::any_of(getAllSteps(), [&](const PipelineStep &later) {
             return later.needs == step.name && isNamed(later.name) &&
                    !isNamed(step.name);
           });
  };
  StringRef last = options.importOnly ? StringRef(importPhase)
                                      : StringRef(options.stopAfter);
  for (const PipelineStep &step : getPipeline(pipeline))
    if (step.isAsked && placeOf(step.phase) > placeOf(last))
      llvm::WithColor::warning(llvm::errs(), "opt-tool")
          << "the run stops before the pass '" << step.name
          << "', which a flag asks for\n";
  auto addSteps = [&](bool areLate) {
    auto isWanted = [&](const PipelineStep &step) {
      if ((placeOf(step.phase) > placeOf(fusePhase)) != areLate ||
          placeOf(step.phase) > placeOf(last) ||
          llvm::is_contained(options.skip, step.name) ||
          llvm::is_contained(options.skip, "weft-" + step.name.str()))
        return false;
      return step.isAsked || (!isMlirPath(options.input) && isNeeded(step));
    };
    addDefaultPipeline(passes, isWanted, pipeline);
  };

  passes.setNesting(OpPassManager::Nesting::Implicit);
  addSteps(/*areLate=*/false);
  // A late pass that is named finds that its flags have done its work.
  if (namesLatePass)
    addSteps(/*areLate=*/true);
  // `--pass-pipeline` would replace whatever a pass manager holds.
  if (!named.empty() &&
      failed(parsePassPipeline(
          StringRef(namedText).split('(').second.drop_back(), passes)))
    return makeError("cannot run the named passes");
  if (!namesLatePass)
    addSteps(/*areLate=*/true);

  if (!options.decompose.empty())
    passes.addNestedPass<func::FuncOp>(createWeftDecompose(
        {llvm::to_vector_of<std::string>(options.decompose)}));
  return Error::success();
}
