//===- PassPlan.cpp - Which passes the options call for -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PassPlan.h"

#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::weft;

static Error addNamedPasses(StringRef text, OpPassManager &passes) {
  // The anchor is the pass manager's own.
  if (text = text.trim();
      (text.consume_front("builtin.module(") || text.consume_front("any(")) &&
      !text.consume_back(")"))
    return makeError("the pass pipeline lacks its last parenthesis");
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  if (failed(parsePassPipeline(text, passes, stream)))
    return makeError(StringRef(problem).rtrim());
  return Error::success();
}

/// Returns `text` inside `func.func(...)` if it has a pass of functions.
static std::string nestForFunctions(StringRef text, MLIRContext *context) {
  PassManager trial(context);
  if (llvm::errorToBool(addNamedPasses(text, trial)) ||
      llvm::any_of(trial.getPasses(), [](const Pass &pass) {
        return pass.getOpName() == func::FuncOp::getOperationName();
      }))
    return ("func.func(" + text + ")").str();
  return text.str();
}

/// A pass manager does not show its nested passes, except as it runs them. So
/// this runs it on an empty function, and lets none of them do its work.
static llvm::StringSet<> listPasses(PassManager &passes) {
  llvm::StringSet<> names;
  MLIRContext *context = passes.getContext();
  context->registerActionHandler([&](function_ref<void()> run,
                                     const tracing::Action &action) {
    auto *execution = dyn_cast<PassExecutionAction>(&action);
    if (StringRef name = execution ? execution->getPass().getArgument() : "";
        !name.empty())
      names.insert(name);
    else
      run();
  });
  Location loc = UnknownLoc::get(context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto function =
      func::FuncOp::create(loc, "empty", FunctionType::get(context, {}, {}));
  function.setPrivate();
  module->push_back(function);
  (void)passes.run(*module);
  context->registerActionHandler(nullptr);
  return names;
}

Error weft::planPasses(PassManager &passes, const CompileOptions &options,
                       const PipelineOptions &pipeline, const Session &session,
                       bool isImported) {
  std::string namedText = options.passPipeline.value_or("");
  PassManager named(passes.getContext(), ModuleOp::getOperationName(),
                    OpPassManager::Nesting::Implicit);
  if (Error error = addNamedPasses(namedText, named))
    return error;
  llvm::StringSet<> names = listPasses(named);
  auto isNamed = [&](StringRef name) {
    return names.contains(("weft-" + name).str());
  };

  SmallVector<StringRef> phases = getPhases();
  auto getPhase = [&](const PipelineStep &step) {
    return static_cast<Phase>(llvm::find(phases, step.phase) - phases.begin());
  };
  bool namesLatePass =
      llvm::any_of(getAllSteps(), [&](const PipelineStep &step) {
        return getPhase(step) > Phase::Fuse && isNamed(step.name);
      });
  bool fusesAll =
      namesLatePass ||
      llvm::any_of(getPipeline(pipeline), std::mem_fn(&PipelineStep::isAsked));
  auto isNeeded = [&](const PipelineStep &step) {
    return named.empty() || getPhase(step) == Phase::Normalize ||
           (fusesAll && getPhase(step) == Phase::Fuse) ||
           llvm::any_of(getAllSteps(), [&](const PipelineStep &later) {
             return later.needs == step.name && isNamed(later.name) &&
                    !isNamed(step.name);
           });
  };

  Phase last = options.importOnly ? Phase::Import
                                  : options.stopAfter.value_or(Phase::Train);
  for (const PipelineStep &step : getPipeline(pipeline))
    if (step.isAsked && getPhase(step) > last)
      session.warn("the run stops before the pass '" + step.name +
                   "', which a flag asks for");
  for (StringRef setting : options.after)
    if (llvm::find(phases, setting.split(':').first) - phases.begin() >
        static_cast<int>(last))
      session.warn("the run stops before --after=" + setting);

  bool inlines = true;
  auto addPhase = [&](StringRef phase) -> Error {
    for (const PipelineStep &step : getPipeline(pipeline)) {
      if (step.phase != phase || llvm::is_contained(options.skip, step.name) ||
          llvm::is_contained(options.skip, "weft-" + step.name.str()) ||
          !(step.isAsked || (isImported && isNeeded(step))))
        continue;
      if (std::exchange(inlines, false))
        passes.addPass(createWeftInlineCalls());
      passes.addNestedPass<func::FuncOp>(step.create());
    }
    for (StringRef setting : options.after)
      if (auto [own, text] = setting.split(':'); own == phase)
        if (Error error = addNamedPasses(
                nestForFunctions(text, passes.getContext()), passes))
          return error;
    return Error::success();
  };

  passes.setNesting(OpPassManager::Nesting::Implicit);
  // A late pass that is named finds that its flags have done its work.
  Phase beforeNamed = namesLatePass ? last : std::min(last, Phase::Fuse);
  for (int number = 0; number <= static_cast<int>(last); ++number) {
    if (Error error = addPhase(phases[number]))
      return error;
    if (number == static_cast<int>(beforeNamed))
      if (Error error = addNamedPasses(namedText, passes))
        return error;
  }
  if (!options.decompose.empty())
    passes.addNestedPass<func::FuncOp>(
        createWeftDecompose({options.decompose}));
  return Error::success();
}
