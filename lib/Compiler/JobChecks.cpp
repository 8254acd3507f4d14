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
std::unique_ptr<CompiledModel> Job::readBack(ModuleOp module,
                                             Witness &witness) {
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
  if (options.writes(OutputKind::ONNX) && !witness.release.empty() &&
      !witness.needsBF16)
    if (Error error =
            OnnxRuntimeModel::load(path, std::nullopt, /*optimizes=*/true)
                .moveInto(witness.output))
      witness.refusal = llvm::toString(std::move(error));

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

/// Returns the trials with the outputs that the source has in ONNX Runtime, but
/// for those that it refuses.
static bool readsOnnxFile(const CompileOptions &options) {
  return StringRef(options.input).ends_with_insensitive(".onnx");
}

static Expected<std::vector<Trial>> runSource(const CompileOptions &options,
                                              ArrayRef<Trial> trials) {
  if (!readsOnnxFile(options))
    return makeError("it is no .onnx file");
  Expected<std::unique_ptr<OnnxRuntimeModel>> source = OnnxRuntimeModel::load(
      options.input, options.contents, /*optimizes=*/false);
  if (!source)
    return source.takeError();
  std::vector<Trial> runs;
  std::string cause;
  for (Trial trial : trials) {
    auto names =
        llvm::map_to_vector(trial.expected, std::mem_fn(&Tensor::name));
    if (Error error =
            (*source)->run(trial.inputs, names).moveInto(trial.expected))
      cause = llvm::toString(std::move(error));
    else
      runs.push_back(std::move(trial));
  }
  if (runs.empty())
    return makeError(cause);
  return runs;
}

/// Returns false if ONNX Runtime disagrees with Weft.
bool Job::askOnnxRuntime(CompiledModel &result, Witness &witness,
                         raw_ostream &log) {
  std::string who = "ONNX Runtime " + witness.release;
  bool asksOtherValues = pipeline.head.logits != Logits::All ||
                         pipeline.head.head != Head::Logits ||
                         options.extract || !options.trainedWeights.empty();
  Expected<std::vector<Trial>> runs =
      asksOtherValues ? makeError("the flags ask for other values")
                      : runSource(options, checker->getTrials());
  bool runsSource = static_cast<bool>(runs);
  Checker judge(session.getContext(), witness.tolerance);
  bool agrees = true;
  if (!runsSource) {
    log << "verify: " << who << " does not run the source: "
        << makePrintable(llvm::toString(runs.takeError())) << "\n";
  } else if (!witness.isRandom) {
    log << "verify: against the source in " << who
        << llvm::format(", tolerance %g\n", witness.tolerance);
    agrees = !judge.findFailure(result, *runs, log);
  }

  // What it lacks for the source, it may lack for the output.
  bool owesOutput = runsSource || asksOtherValues || !readsOnnxFile(options);
  if (witness.needsBF16 && options.writes(OutputKind::ONNX))
    log << "verify: " << who << " has no bf16, and so skips the output\n";
  if (!witness.refusal.empty()) {
    log << "verify: " << who
        << " does not load the output: " << makePrintable(witness.refusal)
        << "\n";
    return agrees && !owesOutput;
  }
  if (!witness.output)
    return agrees;
  if (options.kvCache || options.narrowsInterface() || witness.isRandom ||
      !owesOutput) {
    log << "verify: " << who << " loads the output\n";
    return agrees;
  }
  log << "verify: the output in " << who << "\n";
  SmallVector<std::string> names = result.getOutputNames();
  auto run = [&](const Trial &trial) {
    return witness.output->run(trial.inputs, names);
  };
  return !judge.findFailure(run, names,
                            runsSource ? ArrayRef(*runs) : checker->getTrials(),
                            log) &&
         agrees;
}

/// Says what values may differ by in a runtime that runs `module` correctly.
static void setExpectations(Witness &witness, ModuleOp module,
                            double tolerance) {
  // One bit can move a rounded activation by a whole step.
  constexpr double toleranceOfIntegers = 0.2;
  witness.tolerance = tolerance;
  module.walk([&](Operation *op) {
    witness.isRandom |= isa<NoiseOp>(op);
    witness.needsBF16 |= llvm::any_of(op->getResultTypes(), [](Type type) {
      return getElementTypeOrSelf(type).isBF16();
    });
    if (isa<DequantizeOp, RoundOp>(op))
      witness.tolerance = std::max(tolerance, toleranceOfIntegers);
  });
}

LogicalResult Job::verify(ModuleOp module, OwningOpRef<ModuleOp> expanded) {
  Witness witness;
  std::string absence =
      llvm::toString(OnnxRuntimeModel::getRelease().moveInto(witness.release));
  setExpectations(witness, expanded ? *expanded : module,
                  checker->getTolerance());
  // A source that it runs shows that it has what the output needs.
  witness.needsBF16 = options.autocast == NarrowType::BF16 ||
                      (witness.needsBF16 && !readsOnnxFile(options));
  if (options.verifyTolerance)
    witness.tolerance = *options.verifyTolerance;
  std::unique_ptr<CompiledModel> result = readBack(module, witness);
  if (!result)
    return failure();
  const Trial *failing = nullptr;
  bool matchesGiven = false, isConfirmed = true;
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
    if (!absence.empty())
      log << "verify: ONNX Runtime was no witness; " << absence << "\n";
    else if (!failing)
      isConfirmed = askOnnxRuntime(*result, witness, log);
  });
  if (!isConfirmed)
    return session.report(makeError("the result agrees with the unoptimised "
                                    "model, but ONNX Runtime does not"));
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
