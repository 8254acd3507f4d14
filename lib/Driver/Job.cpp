//===- Job.cpp - Takes one module from its input to its output ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Job.h"

#include "Embedded.h"
#include "PassPlan.h"
#include "Report/Page.h"
#include "Verify/NonFinite.h"
#include "Verify/Reproducer.h"
#include "weft/Dialect/Entry.h"
#include "weft/Import/Import.h"
#include "weft/Target/ONNX/Export.h"
#include "weft/Transforms/Extract.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;

OutputKind weft::getOutputKind(StringRef path) {
  if (path.ends_with_insensitive(".onnx"))
    return OutputKind::ONNX;
  return path.ends_with(".so") ? OutputKind::Native : OutputKind::MLIR;
}

//===----------------------------------------------------------------------===//
// Input
//===----------------------------------------------------------------------===//

/// Tensors' names may hold colons, so each colon of `range` is tried.
static LogicalResult extractByNames(func::FuncOp function, StringRef range,
                                    const llvm::StringMap<Value> &tensors) {
  std::optional<SmallVector<StringRef>> fewestUnknown;
  for (size_t colon = range.find(':'); colon != StringRef::npos;
       colon = range.find(':', colon + 1)) {
    SmallVector<NamedTensor> ends[2];
    SmallVector<StringRef> unknown;
    for (auto [list, named] :
         llvm::zip(std::array{range.take_front(colon), range.substr(colon + 1)},
                   ends)) {
      for (StringRef name : llvm::split(list, ',')) {
        if (Value value = tensors.lookup(name))
          named.push_back({name.str(), value});
        else if (!name.empty())
          unknown.push_back(name);
      }
    }
    if (unknown.empty())
      return extractSubgraph(function, ends[0], ends[1]);
    if (!fewestUnknown || unknown.size() < fewestUnknown->size())
      fewestUnknown = unknown;
  }
  if (!fewestUnknown)
    return emitError(function.getLoc(), "--extract needs FROM:TO");
  return emitError(function.getLoc(),
                   "--extract: the main graph has no tensor '")
         << fewestUnknown->front() << "'";
}

LogicalResult Job::runOnOnnx() {
  ImportOptions import;
  import.recordsModules =
      !options.keepWide.empty() || !options.trainable.empty();
  import.isForTraining = options.train || !options.trainedWeights.empty();
  import.allowsDropout = options.train || options.trainedWeights.empty();
  // Linalg has no optional arguments.
  import.defaults =
      options.emit == Emit::Linalg && options.defaults == Defaults::Auto
          ? Defaults::Weights
          : options.defaults;
  outputs.protect(options.trainedWeights);
  for (StringRef dim : options.dims) {
    auto [label, number] = dim.rsplit('=');
    int64_t &size = import.fixedSizes[label];
    if (label.empty() || number.getAsInteger(10, size) || size < 0)
      return session.report(
          makeError("--dim needs LABEL=N, not '" + dim + "'"));
  }
  outputs.protect(options.input);
  import.onDataFile = [&](StringRef path) { outputs.protect(path); };
  llvm::StringMap<Value> tensors;
  if (options.extract.getNumOccurrences()) {
    import.onTensor = [&](StringRef name, Value value) {
      tensors[name] = value;
    };
    import.onGraph = [&](func::FuncOp function) {
      return extractByNames(function, options.extract, tensors);
    };
  }
  progress.show("reading");
  return compile(importOnnx(options.input, session.getContext(), import));
}

LogicalResult Job::runOnMlir(std::unique_ptr<llvm::MemoryBuffer> source) {
  std::optional<SourceMgrDiagnosticVerifierHandler> verifier;
  if (options.verifyDiagnostics) {
    session.getSources().AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(source->getBuffer(),
                                             source->getBufferIdentifier()),
        SMLoc());
    verifier.emplace(session.getSources(), &session.getContext());
  }
  OwningOpRef<ModuleOp> module = session.parse(std::move(source));
  // A file that is rewritten in place takes its side file along.
  bool isInPlace = llvm::sys::fs::equivalent(options.input, options.output) &&
                   getOutputKind(options.output) == OutputKind::MLIR;
  if (module && (!isInPlace || module.get()->hasAttr(referencesAttrName)))
    for (DenseResourceElementsAttr weight : collectWeights(*module))
      if (std::optional<FilePlace> place = findInFile(getBytes(weight)))
        outputs.protect(place->path);
  if (!isInPlace)
    outputs.protect(options.input);
  LogicalResult result = compile(std::move(module));
  return verifier ? verifier->verify() : result;
}

//===----------------------------------------------------------------------===//
// Output
//===----------------------------------------------------------------------===//

static bool hasOwnFile(const OptOptions &options) {
  return options.output != "-" && !options.splitInputFile &&
         !isDevice(options.output);
}

static Error writeText(ModuleOp module, StringRef path, OutputFiles &outputs,
                       WeightPlace place) {
  if (!collectWeights(module).empty())
    module->setAttr(versionAttrName,
                    Builder(module).getI64IntegerAttr(formatVersion));
  if (Error error = place == WeightPlace::Inline
                        ? inlineWeights(module)
                        : writeSideFile(module, path, outputs,
                                        place == WeightPlace::Reference))
    return error;
  auto print = [&](raw_ostream &stream) {
    printModule(module, stream);
    return Error::success();
  };
  if (Error error = outputs.write(path, print))
    return error;
  // It needs no alias, as it finds its weights by their fingerprint.
  outputs.addPart(path, getSideFilePath(path));
  return outputs.writeStandIn(path, [&](raw_ostream &stream) {
    Expected<MappedFile> text = mapFile(outputs.getTemporaryPath(path));
    if (text)
      stream << (*text)->getBuffer();
    return text.takeError();
  });
}

LogicalResult Job::writeMlir(ModuleOp module) {
  if (options.emit == Emit::Linalg) {
    bool isExternal = options.weights != WeightPlace::Inline &&
                      !collectWeights(module).empty();
    // The lowering leaves only the weights' names.
    if (isExternal && hasOwnFile(options)) {
      module->setAttr(versionAttrName,
                      Builder(module).getI64IntegerAttr(formatVersion));
      if (failed(
              session.report(writeSideFile(module, options.output, outputs))))
        return failure();
    }
    PassManager lowering(module.getContext());
    lowering.addPass(createWeftToLinalg(
        {llvm::to_vector_of<std::string>(options.keep), isExternal}));
    if (failed(applyPassManagerCLOptions(lowering)) ||
        failed(lowering.run(module)))
      return failure();
    if (isExternal && hasOwnFile(options)) {
      Error error = outputs.write(options.output, [&](raw_ostream &stream) {
        printModule(module, stream);
        return Error::success();
      });
      outputs.addPart(options.output, getSideFilePath(options.output));
      return session.report(std::move(error));
    }
  }
  if (hasOwnFile(options))
    return session.report(
        writeText(module, options.output, outputs, options.weights));
  if (options.weights == WeightPlace::Inline &&
      failed(session.report(inlineWeights(module))))
    return failure();
  if (!isMlirPath(options.input) && !collectWeights(module).empty())
    notes += "weights: only named; -o FILE or --weights=inline writes them\n";
  printModule(module, text);
  return success();
}

static ExportOptions getExportOptions(const OptOptions &options) {
  ExportOptions exporting;
  exporting.targetsOnnxRuntime = options.onnxTarget == OnnxTarget::OnnxRuntime;
  if (options.opset.getNumOccurrences())
    exporting.opset = options.opset;
  if (options.weights.getNumOccurrences())
    exporting.hasExternalData = options.weights != WeightPlace::Inline;
  return exporting;
}

LogicalResult Job::writeOnnx(ModuleOp module) {
  ExportOptions exporting = getExportOptions(options);
  exporting.refersToWeights = options.weights == WeightPlace::Reference;
  bool isStaged = module.walk([](StageOp) { return WalkResult::interrupt(); })
                      .wasInterrupted();
  FailureOr<ExportSummary> summary = (isStaged ? exportStages : exportOnnx)(
      module, options.output, outputs, exporting);
  if (succeeded(summary) && summary->sourceOpset &&
      summary->opset > *summary->sourceOpset)
    notes += llvm::formatv(
        "opset: raised from {0} to {1}; --opset chooses another\n",
        *summary->sourceOpset, summary->opset);
  bool hasBF16 = module
                     .walk([](SizedOp op) {
                       return elementOf(op->getResult(0)).isBF16()
                                  ? WalkResult::interrupt()
                                  : WalkResult::advance();
                     })
                     .wasInterrupted();
  if (hasBF16)
    notes += "warning: ONNX Runtime's CPU build cannot run bf16; "
             "--autocast=f16 suits it\n";
  return summary;
}

LogicalResult Job::write(ModuleOp module) {
  OutputKind kind = getOutputKind(options.output);
  if (kind != OutputKind::Native)
    return kind == OutputKind::ONNX ? writeOnnx(module) : writeMlir(module);
  Expected<std::string> path = outputs.reserve(options.output);
  if (!path)
    return session.report(path.takeError());
  NativeOptions native{options.cpu};
  native.narrowsExactly = options.weightStorage == WeightStorage::Exact;
  native.triple = options.triple;
  native.linkedFiles.assign(options.linkedFiles.begin(),
                            options.linkedFiles.end());
  if (failed(compileNative(module, *path, native)))
    return failure();
  // One name for all models, so that no header of the user's is replaced.
  SmallString<256> header(llvm::sys::path::parent_path(options.output));
  llvm::sys::path::append(header, "weft_model.h");
  return session.report(outputs.write(header, [](raw_ostream &stream) {
    stream << getModelHeader();
    return Error::success();
  }));
}

//===----------------------------------------------------------------------===//
// Checking
//===----------------------------------------------------------------------===//

/// Returns a copy that gives what --head and --logits ask for, changed no more
/// than it takes to find the logits.
OwningOpRef<ModuleOp> Job::withHead(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (options.logits == Logits::All && options.headOutput == Head::Logits &&
      options.trainedWeights.empty())
    return copy;
  PassManager passes(module.getContext());
  auto isWanted = [](const PipelineStep &step) {
    return llvm::is_contained({"share-weights", "load-weights", "normalize",
                               "fuse-linear", "fuse-lm-head", "set-head"},
                              step.name);
  };
  addDefaultPipeline(passes, isWanted, getPipelineOptions(options));
  report.setListening(false);
  LogicalResult result = passes.run(*copy);
  report.setListening(true);
  return succeeded(result) ? std::move(copy) : nullptr;
}

/// Loads the output as its next user would.
std::unique_ptr<CompiledModel> Job::readBack(ModuleOp module) {
  std::unique_ptr<CompiledModel> model;
  std::string path = outputs.getTemporaryPath(options.output);
  OutputKind kind = getOutputKind(options.output);
  if (kind == OutputKind::Native) {
    (void)session.report(CompiledModel::open(path).moveInto(model));
    return model;
  }

  // What went to a stream is written once more, with its weights. So is what
  // refers to them from a folder that it is not in yet.
  Expected<ScratchFolder> scratch = ScratchFolder::create();
  if (failed(session.report(scratch.takeError())))
    return nullptr;
  OutputFiles copy;
  if (!hasOwnFile(options) || options.weights == WeightPlace::Reference) {
    std::string target =
        scratch->getFile(kind == OutputKind::ONNX ? "out.onnx" : "out.mlir");
    OwningOpRef<ModuleOp> clone = module.clone();
    if (failed(kind == OutputKind::ONNX
                   ? LogicalResult(exportOnnx(*clone, target, copy,
                                              getExportOptions(options)))
                   : session.report(
                         writeText(*clone, target, copy, WeightPlace::File))))
      return nullptr;
    path = copy.getTemporaryPath(target);
  }
  Session reader(path, options.output);
  OwningOpRef<ModuleOp> written =
      kind == OutputKind::ONNX ? reader.loadOnnx() : reader.loadMlir();
  if (!written)
    return nullptr;
  // ONNX cannot say which inputs are state.
  if (kind == OutputKind::ONNX)
    for (auto [input, read] : llvm::zip(findEntry(module)->getArguments(),
                                        findEntry(*written)->getArguments()))
      if (std::optional<unsigned> result = getTiedResult(input))
        tie(read, *result);
  return CompiledModel::compile(*written, {});
}

void Job::reproduce(const PassRun &culprit, ArrayRef<Tensor> inputs) {
  report.setListening(false);
  if (!options.reproducer.empty())
    (void)session.report(writeReproducer(culprit, inputs,
                                         checker ? checker->getTolerance() : 0,
                                         options.reproducer));
}

LogicalResult Job::verify(ModuleOp module) {
  std::unique_ptr<CompiledModel> result = readBack(module);
  if (!result)
    return failure();
  const Trial *failing = checker->findFailure(*result, llvm::errs());
  bool matchesSource = !failing;
  if (std::string origin = failing ? findFirstNonFinite(module, *failing) : "";
      !origin.empty())
    llvm::errs() << "  " << makePrintable(origin) << "\n";
  bool matchesGiven = checker->matchesGivenOutputs(*result, llvm::errs());
  if (matchesSource)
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
                (getOutputKind(options.output) == OutputKind::ONNX
                     ? "writing ONNX"
                     : "the tuned native code")));
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

LogicalResult Job::runPasses(OwningOpRef<ModuleOp> &module) {
  PassManager passes(module->getContext());
  if (failed(session.report(planPasses(passes, options))) ||
      failed(applyPassManagerCLOptions(passes)))
    return failure();
  progress.watch(passes);
  if (!options.report.empty())
    report.watch(passes);
  if (checker)
    recordPassRuns(passes, history);
  if (options.reproducer.empty())
    return passes.run(*module);
  if (succeeded(runSafely(passes, *module)))
    return success();

  // What a crashed pass leaves cannot be destroyed safely.
  (void)module.release();
  if (history.empty() || history.back().after)
    return failure();
  (void)session.report(
      makeError("the pass '" + history.back().name + "' did not finish"));
  ArrayRef<Trial> trials = checker->getTrials();
  reproduce(history.back(), trials.empty() ? ArrayRef<Tensor>()
                                           : ArrayRef(trials.front().inputs));
  return failure();
}

LogicalResult Job::compile(OwningOpRef<ModuleOp> module) {
  if (!module)
    return failure();
  if (options.isVerifying() || !options.reproducer.empty())
    checker.emplace(
        session.getContext(),
        options.verifyTolerance.getNumOccurrences()
            ? options.verifyTolerance
            : getDefaultTolerance(*module, getPipelineOptions(options)));
  if (options.isVerifying()) {
    progress.show("running the unoptimised model");
    OwningOpRef<ModuleOp> reference = withHead(*module);
    if (!reference ||
        failed(checker->prepare(*reference, options.verifyInputs,
                                options.kvCache ? options.kvCache : INT64_MAX)))
      return failure();
  }
  if (!options.report.empty())
    report.recordSource(*module);
  if (failed(runPasses(module)))
    return failure();
  // Lowering to linalg changes the module, and the report is about Weft's ops.
  OwningOpRef<ModuleOp> optimised =
      options.report.empty() ? nullptr : module->clone();
  progress.show("writing " + options.output);
  if (failed(write(*module)))
    return failure();
  progress.clear();
  if (!isMlirPath(options.input) || !report.isEmpty())
    report.printSummary(llvm::errs());
  llvm::errs() << notes;
  if (options.isVerifying() && failed(verify(*module)))
    return failure();
  if (options.report.empty())
    return success();
  return session.report(outputs.write(options.report, [&](raw_ostream &stream) {
    llvm::json::Value contents = report.toJSON(*optimised);
    if (StringRef(options.report).ends_with_insensitive(".html"))
      printPage(contents, stream);
    else
      stream << llvm::formatv("{0:2}\n", contents);
    return Error::success();
  }));
}
