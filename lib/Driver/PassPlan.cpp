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
#include "weft/Target/CPU/Compile.h"
#include "weft/Transforms/Passes.h"
#include "weft/Transforms/Pipeline.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
#define GEN_PASS_REGISTRATION
#include "weft/Transforms/Passes.h.inc"
} // namespace

void weft::registerToolPasses() {
  registerWeftPasses();
  registerCanonicalizerPass();
  registerCSEPass();

  registerSymbolDCEPass();
  registerStripDebugInfoPass();
  PassPipelineRegistration<>(
      "weft-pipeline", "The default pipeline",
      [](OpPassManager &passes) { addDefaultPipeline(passes); });
}

static Error checkNames(const OptOptions &options) {
  SmallVector<StringRef> phases = getPhases();
  if (!options.stopAfter.empty() &&
      !llvm::is_contained(phases, options.stopAfter))
    return makeError("there is no phase '" + options.stopAfter +
                     "'; the phases are " + llvm::join(phases, ", "));
  auto names = llvm::map_to_vector(
      getAllSteps(), [](const PipelineStep &step) { return step.name; });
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
