//===- PassPlan.cpp - Which passes the flags ask for ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PassPlan.h"

#include "Session.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Transforms/Passes.h"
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
      getPipeline(), [](const PipelineStep &step) { return step.name; });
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
  StringRef last = options.importOnly ? StringRef(importPhase)
                                      : StringRef(options.stopAfter);
  auto isWanted = [&](const PipelineStep &step) {
    if (llvm::find(phases, step.phase) > llvm::find(phases, last) ||
        llvm::is_contained(options.skip, step.name) ||
        llvm::is_contained(options.skip, "weft-" + step.name.str()))
      return false;
    return named.empty() || step.phase == normalizePhase ||
           llvm::any_of(getPipeline(), [&](const PipelineStep &later) {
             return later.needs == step.name && isNamed(later.name) &&
                    !isNamed(step.name);
           });
  };
  // `--pass-pipeline` replaces whatever a pass manager holds.
  passes.setNesting(OpPassManager::Nesting::Implicit);
  if (!isMlirPath(options.input))
    addDefaultPipeline(passes, isWanted);
  if (!named.empty() &&
      failed(parsePassPipeline(
          StringRef(namedText).split('(').second.drop_back(), passes)))
    return makeError("cannot run the named passes");

  if (!options.decompose.empty())
    passes.addNestedPass<func::FuncOp>(createWeftDecompose(
        {llvm::to_vector_of<std::string>(options.decompose)}));
  return Error::success();
}
