//===- Job.cpp - One module's way through the compiler --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Job.h"

#include "KeptNodes.h"
#include "PassPlan.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "onnx/onnx_pb.h"
#include "weft/Calibrate/Calibrate.h"
#include "weft/Import/Import.h"
#include "weft/Report/Page.h"
#include "weft/Transforms/Extract.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

Job::Job(const CompileOptions &options, const CompileHooks &hooks,
         OutputFiles &outputs, raw_ostream &text)
    : options(options), hooks(hooks), outputs(outputs), text(text),
      pipeline(getPipelineOptions(options)),
      session(options.input, hooks.onMessage),
      report(session.getContext(), options.input,
             options.remarks ? hooks.onMessage : nullptr) {

  if (hooks.registerDialects) {
    DialectRegistry registry;
    hooks.registerDialects(registry);
    session.getContext().appendDialectRegistry(registry);
  }
}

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

  import.defaults = options.defaults.value_or(Defaults::Auto);
  // Other dialects have no optional arguments.
  if (import.defaults == Defaults::Auto && options.leavesWeft())
    import.defaults = Defaults::Weights;

  import.fixedSizes = options.dims;
  if (options.contents)
    import.contents = llvm::MemoryBuffer::getMemBuffer(
        *options.contents, options.input, /*RequiresNullTerminator=*/false);
  outputs.protect(options.trainedWeights);

  outputs.protect(options.input);
  import.onDataFile = [&](StringRef path) { outputs.protect(path); };
  llvm::StringMap<Value> tensors;
  if (options.extract) {
    import.onTensor = [&](StringRef name, Value value) {
      tensors[name] = value;
    };
    import.onGraph = [&](func::FuncOp function) {
      return extractByNames(function, *options.extract, tensors);
    };
  }
  session.showProgress("reading");
  llvm::StringSet<> keepable;
  OnnxTarget runtime = options.getOnnxTarget();
  std::string varyingOutput;
  import.onVaryingRank = [&](StringRef name) { varyingOutput = name; };
  import.opset = options.opset;
  import.newestOpset = runtime.getNewestOpset();
  llvm::StringMap<StringRef> twins;
  if (mayKeepNodes()) {
    import.onKeepableNode = [&](StringRef name, const onnx::NodeProto &node) {
      // Other runtimes lack the sequences that a loop may work on.
      if (node.domain() == "com.microsoft"
              ? runtime.runsContribOperator(node.op_type())
              : node.op_type() != "Loop" ||
                    runtime.reaches(OnnxTarget::oldestRelease))
        keepable.insert(name);
    };
    import.onGraph = [&](func::FuncOp function) {
      twins = findTwins(function);
      return success();
    };
  }
  OnnxImporter importer(options.input, session.getContext());
  OwningOpRef<ModuleOp> module = importer.run(import), kept;
  import.onGraph = nullptr;
  // An If that is passed through is neither quantised nor converted.
  import.letsRanksVary = !varyingOutput.empty() && mayKeepNodes() &&
                         !options.quantize && !options.opset;
  if (!varyingOutput.empty() && !import.letsRanksVary)
    notes += "rank: sizes of 1 change the rank of '" +
             makePrintable(varyingOutput) +
             "', so some inputs are refused; --dim chooses which\n";
  KeptNodes unimproved;
  if (module && (!keepable.empty() || import.letsRanksVary)) {
    // Later, the products around a softmax may be hidden in kept nodes.
    report.hearMissesOf("attention", [&] {
      unimproved =
          findUnimprovedNodes(*module, keepable, twins, pipeline, runtime);
    });
    import.keptNodes = unimproved.names;
    report.setListening(false);
    bool isImported = (import.keptNodes.empty() && !import.letsRanksVary) ||
                      (kept = importer.run(import));
    report.setListening(true);
    if (!isImported)
      return failure();
  }
  if (OwningOpRef<ModuleOp> whole =
          module && !unimproved.fusesOthers
              ? importUnchanged(importer, import, kept ? *kept : *module)
              : nullptr) {
    kept = std::move(whole);
    notes += "kept: all operators are written as in the source\n";
  } else if (size_t count = import.keptNodes.size()) {
    notes += llvm::formatv("kept: {0} {1} written as in the source\n", count,
                           count == 1 ? "operator is" : "operators are");
  }
  return compile(std::move(module), std::move(kept));
}

OwningOpRef<ModuleOp> Job::importUnchanged(OnnxImporter &importer,
                                           ImportOptions import,
                                           ModuleOp module) {
  // A named target or opset asks for a spelling that the source may not have.
  if (!mayKeepNodes() || changesGraph(pipeline) || !options.dims.empty() ||
      options.opset || !options.getOnnxTarget().reaches(INT64_MAX))
    return nullptr;
  ScopedDiagnosticHandler silence(module.getContext(), [](Diagnostic &) {});
  report.setListening(false);
  import.keepsAllNodes = true;
  import.keptNodes.clear();
  import.onKeepableNode = nullptr;
  OwningOpRef<ModuleOp> whole = importer.run(import);
  if (whole && !gainsNothing(module, *whole, pipeline, getExportOptions()))
    whole = nullptr;
  report.setListening(true);
  return whole;
}

/// Other flags need to see all ops, or ask for a spelling of their own.
bool Job::mayKeepNodes() const {
  return options.writes(OutputKind::ONNX) && !options.passPipeline &&
         options.after.empty() && !options.importOnly && !options.stopAfter &&
         options.decompose.empty() && !options.extract && !pipeline.autocast &&
         options.calibrate.empty() && !pipeline.train &&
         options.trainedWeights.empty() && pipeline.stages.stages == 0 &&
         pipeline.stages.layers.empty() && pipeline.shard.ranks == 1;
}

LogicalResult Job::runOnMlir(std::unique_ptr<llvm::MemoryBuffer> source) {
  std::string unmet;
  llvm::raw_string_ostream unmetStream(unmet);
  std::optional<SourceMgrDiagnosticVerifierHandler> verifier;
  if (options.verifyDiagnostics) {
    session.getSources().AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(source->getBuffer(),
                                             source->getBufferIdentifier()),
        SMLoc());
    verifier.emplace(session.getSources(), &session.getContext(), unmetStream);
  }
  OwningOpRef<ModuleOp> module = session.parse(std::move(source));
  // A file that is rewritten in place takes its side file along.
  bool isInPlace = llvm::sys::fs::equivalent(options.input, options.output) &&
                   options.writes(OutputKind::MLIR);
  if (module && (!isInPlace || module.get()->hasAttr(referencesAttrName)))
    for (DenseResourceElementsAttr weight : collectWeights(*module))
      if (std::optional<FilePlace> place = findInFile(getBytes(weight)))
        outputs.protect(place->path);
  if (!isInPlace)
    outputs.protect(options.input);
  if (module && !isImported() && (options.stopAfter || !options.skip.empty()))
    return session.report(
        makeError(Twine(options.stopAfter ? "--stop-after" : "--skip") +
                  " needs an ONNX input, or StableHLO"));
  LogicalResult result = compile(std::move(module));
  if (!verifier)
    return result;
  result = verifier->verify();
  if (!unmet.empty())
    hooks.onMessage({Message::Error, "", StringRef(unmet).rtrim('\n')});
  return result;
}

LogicalResult Job::configure(PassManager &passes) {
  struct Announcer : PassInstrumentation {
    explicit Announcer(const Session &session) : session(session) {}
    // Passes without a flag only hold other passes.
    void runBeforePass(Pass *pass, Operation *) override {
      if (!pass->getArgument().empty())
        session.showProgress(pass->getArgument());
    }
    void runAfterPass(Pass *, Operation *) override {
      session.showProgress("");
    }
    const Session &session;
  };
  session.showProgress("");
  if (hooks.configurePasses && failed(hooks.configurePasses(passes)))
    return failure();
  passes.addInstrumentation(std::make_unique<Announcer>(session));
  return success();
}

void Job::planCalibration() {
  CalibrateOptions calibration;
  calibration.folder = options.calibrate;
  if (pipeline.quantize)
    pipeline.quantize->isCalibrated = true;
  calibration.quantize = pipeline.quantize;
  calibration.bitBudget = options.bitBudget.value_or(calibration.bitBudget);
  calibration.findsOverflows = options.autocast == NarrowType::F16;
  calibration.onProgress = [this](const Twine &step) {
    session.showProgress(step);
  };
  pipeline.calibrate = [=] { return createCalibratePass(calibration); };
}

LogicalResult Job::runPasses(OwningOpRef<ModuleOp> &module) {
  if (!options.calibrate.empty())
    planCalibration();
  PassManager passes(module->getContext());
  if (failed(session.report(
          planPasses(passes, options, pipeline, session, isImported()))) ||
      failed(configure(passes)))
    return failure();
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

LogicalResult Job::refuseExec(ModuleOp module) {
  if (options.writes(OutputKind::MLIR) && !options.isVerifying() &&
      options.emit.value_or(Emit::Weft) == Emit::Weft)
    return success();
  WalkResult search = module.walk([](Operation *op) {
    return isa_and_present<exec::ExecDialect>(op->getDialect())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (!search.wasInterrupted())
    return success();
  return session.report(makeError("the exec dialect can only be printed again; "
                                  "compile the model that it came from"));
}

LogicalResult Job::compile(OwningOpRef<ModuleOp> module,
                           OwningOpRef<ModuleOp> kept) {
  if (!module || (options.needsTarget() && failed(chooseTarget())))
    return failure();
  // Only a pass of the user's, or a branch that is dropped, can remove them.
  bool keepsUnknownOps = target && !options.passPipeline && !options.kvCache;
  if (failed(refuseExec(*module)) ||
      (keepsUnknownOps && failed(exec::refuseOpaqueOps(*module))))
    return failure();
  if (options.isVerifying() || !options.reproducer.empty())
    checker.emplace(session.getContext(),
                    options.verifyTolerance
                        ? *options.verifyTolerance
                        : getDefaultTolerance(*module, pipeline));
  if (options.isVerifying()) {
    session.showProgress("running the unoptimised model");
    // A context has one weight of each name, so the copy must share these.
    PassManager freeing(module->getContext());
    if (!options.trainedWeights.empty())
      freeing.addNestedPass<func::FuncOp>(createWeftFreeParameters(
          {/*infers=*/true, pipeline.keepsOptionalInputs}));
    OwningOpRef<ModuleOp> reference =
        succeeded(freeing.run(*module)) ? withHead(*module) : nullptr;
    if (!reference ||
        failed(checker->prepare(*reference, options.verifyInputs,
                                options.kvCache.value_or(INT64_MAX))))
      return failure();
  }
  if (!options.report.empty())
    report.recordSource(*module);
  OwningOpRef<ModuleOp> expanded =
      kept ? std::exchange(module, std::move(kept)) : nullptr;
  if (failed(runPasses(module)) || failed(refuseExec(*module)))
    return failure();
  // Lowering to linalg changes the module, and the report is about Weft's ops.
  OwningOpRef<ModuleOp> optimised =
      options.report.empty() ? nullptr : module->clone();
  session.showProgress("writing " + options.output);
  if (failed(write(*module)))
    return failure();
  session.showProgress("");
  session.inform([&](raw_ostream &stream) {
    if (isImported() || !report.isEmpty())
      report.printSummary(stream);
    stream << notes;
  });
  if (options.isVerifying() && failed(verify(*module, std::move(expanded))))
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
