//===- JobChecks.cpp - Runs the output beside the source ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Job.h"

#include "weft/Dialect/Entry.h"
#include "weft/Verify/NonFinite.h"
#include "weft/Verify/Reproducer.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns a copy that gives what --head and --logits ask for, changed no more
/// than it takes to find the logits.
OwningOpRef<ModuleOp> Job::withHead(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (pipeline.head.logits == Logits::All &&
      pipeline.head.head == Head::Logits && options.trainedWeights.empty())
    return copy;
  PassManager passes(module.getContext());
  auto isWanted = [](const PipelineStep &step) {
    return llvm::is_contained({"share-weights", "load-weights", "normalize",
                               "fuse-linear", "fuse-lm-head", "set-head"},
                              step.name);
  };
  addDefaultPipeline(passes, isWanted, pipeline);
  report.setListening(false);
  LogicalResult result = passes.run(*copy);
  report.setListening(true);
  return succeeded(result) ? std::move(copy) : nullptr;
}

/// Loads the output as its next user would.
std::unique_ptr<CompiledModel> Job::readBack(ModuleOp module) {
  std::unique_ptr<CompiledModel> model;
  std::string path = outputs.getTemporaryPath(options.output);
  if (options.writes(OutputKind::Native)) {
    (void)session.report(CompiledModel::open(path).moveInto(model));
    return model;
  }

  // What went to a stream is written once more, with its weights. So is what
  // refers to them from a folder that it is not in yet.
  Expected<ScratchFolder> scratch = ScratchFolder::create();
  if (failed(session.report(scratch.takeError())))
    return nullptr;
  OutputFiles copy;
  if (!hasOwnFile() || options.weights == WeightPlace::Reference) {
    std::string target = scratch->getFile(
        options.writes(OutputKind::ONNX) ? "out.onnx" : "out.mlir");
    OwningOpRef<ModuleOp> clone = module.clone();
    if (failed(options.writes(OutputKind::ONNX)
                   ? LogicalResult(
                         exportOnnx(*clone, target, copy, getExportOptions()))
                   : session.report(
                         writeText(*clone, target, copy, WeightPlace::File))))
      return nullptr;
    path = copy.getTemporaryPath(target);
  }
  Session reader(path, hooks.onMessage, options.output);
  reader.getContext().appendDialectRegistry(
      session.getContext().getDialectRegistry());
  OwningOpRef<ModuleOp> written =
      options.writes(OutputKind::ONNX) ? reader.loadOnnx() : reader.loadMlir();
  if (!written)
    return nullptr;
  // ONNX cannot say which inputs are state.
  if (options.writes(OutputKind::ONNX))
    for (auto [input, read] : llvm::zip(findEntry(module)->getArguments(),
                                        findEntry(*written)->getArguments()))
      if (std::optional<unsigned> result = getTiedResult(input))
        tie(read, *result);
  if (Attribute properties = (*findEntry(module))->getAttr(propertiesAttrName))
    (*findEntry(*written))->setAttr(propertiesAttrName, properties);
  return CompiledModel::compile(*written, {});
}

void Job::reproduce(const PassRun &culprit, ArrayRef<Tensor> inputs) {
  report.setListening(false);
  if (!options.reproducer.empty())
    session.inform([&](raw_ostream &log) {
      (void)session.report(writeReproducer(
          culprit, inputs, checker ? checker->getTolerance() : 0,
          options.reproducer, log));
    });
}

LogicalResult Job::verify(ModuleOp module, OwningOpRef<ModuleOp> expanded) {
  std::unique_ptr<CompiledModel> result = readBack(module);
  if (!result)
    return failure();
  const Trial *failing = nullptr;
  bool matchesGiven = false;
  session.inform([&](raw_ostream &log) {
    failing = checker->findFailure(*result, log);
    // The search for the cause needs modules that can be run.
    if (failing && expanded) {
      history.clear();
      report.setListening(false);
      module = succeeded(runPasses(expanded)) ? *expanded : module;
    }
    if (std::string origin =
            failing ? findFirstNonFinite(module, *failing) : "";
        !origin.empty())
      log << "  " << makePrintable(origin) << "\n";
    matchesGiven = checker->matchesGivenOutputs(*result, log);
  });
  if (!failing)
    return matchesGiven
               ? success()
               : session.report(makeError("the result agrees with the "
                                          "unoptimised model, but not with the "
                                          "outputs in '" +
                                          options.verifyInputs + "'"));

  bool hasHead = false;
  for (const PassRun &run : history) {
    hasHead |= run.name == "weft-set-head";
    OwningOpRef<ModuleOp> after =
        hasHead ? run.after.get().clone() : withHead(*run.after);
    std::unique_ptr<CompiledModel> model =
        after ? compilePlain(*after) : nullptr;
    const Trial *trial =
        model ? checker->findFailure(*model) : &checker->getTrials().front();
    if (!trial)
      continue;
    (void)session.report(
        makeError("the values changed, first in the pass '" + run.name + "'"));
    reproduce(run, trial->inputs);
    return failure();
  }
  return session.report(
      makeError(Twine("the values changed after the last pass, in ") +
                (options.writes(OutputKind::ONNX) ? "writing ONNX"
                                                  : "the tuned native code")));
}
