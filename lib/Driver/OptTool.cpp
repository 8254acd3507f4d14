//===- OptTool.cpp - Optimises and compiles models ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CommandLine.h"
#include "PassPlan.h"
#include "Report.h"
#include "Session.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Support/ToolUtilities.h"
#include "weft/Driver/Tools.h"
#include "weft/Import/Import.h"
#include "weft/Target/CPU/Compile.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// Takes one module from its input to its output.
class Job {
public:
  Job(const OptOptions &options, OutputFiles &outputs, raw_ostream &text)
      : options(options), outputs(outputs), text(text), session(options.input),
        report(session.getContext(), options.input, options.remarks) {}

  LogicalResult runOnOnnx();
  LogicalResult runOnMlir(std::unique_ptr<llvm::MemoryBuffer> source);

private:
  LogicalResult compile(ModuleOp module);
  LogicalResult write(ModuleOp module);
  LogicalResult writeMlir(ModuleOp module);

  const OptOptions &options;
  OutputFiles &outputs;
  raw_ostream &text;
  Session session;
  Report report;
};
} // namespace

static bool writesNative(const OptOptions &options) {
  return StringRef(options.output).ends_with(".so");
}

LogicalResult Job::runOnOnnx() {
  ImportOptions import;
  for (StringRef dim : options.dims) {
    auto [label, number] = dim.rsplit('=');
    int64_t &size = import.fixedSizes[label];
    if (label.empty() || number.getAsInteger(10, size) || size < 0)
      return session.report(
          makeError("--dim needs LABEL=N, not '" + dim + "'"));
  }
  outputs.protect(options.input);
  import.onDataFile = [&](StringRef path) { outputs.protect(path); };
  OwningOpRef<ModuleOp> module =
      importOnnx(options.input, session.getContext(), import);
  return module ? compile(*module) : failure();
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
  LogicalResult result = module ? compile(*module) : failure();
  return verifier ? verifier->verify() : result;
}

LogicalResult Job::writeMlir(ModuleOp module) {
  if (options.emit == Emit::Linalg) {
    PassManager lowering(module.getContext());
    lowering.addPass(createWeftToLinalg());
    if (failed(applyPassManagerCLOptions(lowering)) ||
        failed(lowering.run(module)))
      return failure();
  }
  if (options.weights == WeightPlace::Inline) {
    if (failed(session.report(inlineWeights(module))))
      return failure();
  } else if (options.output != "-" && !options.splitInputFile &&
             !isDevice(options.output)) {
    if (!collectWeights(module).empty())
      module->setAttr(versionAttrName,
                      Builder(module).getI64IntegerAttr(formatVersion));
    if (failed(session.report(writeSideFile(module, options.output, outputs))))
      return failure();
  }
  printModule(module, text);
  return success();
}

LogicalResult Job::write(ModuleOp module) {
  if (!writesNative(options))
    return writeMlir(module);
  Expected<std::string> path = outputs.reserve(options.output);
  if (!path)
    return session.report(path.takeError());
  return compileNative(module, *path, {options.cpu});
}

LogicalResult Job::compile(ModuleOp module) {
  PassManager passes(module.getContext());
  if (failed(session.report(planPasses(passes, options))) ||
      failed(applyPassManagerCLOptions(passes)))
    return failure();
  if (!options.report.empty())
    report.watch(passes);
  if (failed(passes.run(module)) || failed(write(module)))
    return failure();
  if (!passes.empty())
    report.printSummary(llvm::errs());
  if (options.report.empty())
    return success();
  return session.report(outputs.write(options.report, [&](raw_ostream &stream) {
    stream << llvm::formatv("{0:2}\n", report.toJSON(module));
    return Error::success();
  }));
}

static Error checkOptions(const OptOptions &options) {
  bool readsMlir = isMlirPath(options.input);
  if (readsMlir && (!options.dims.empty() || !options.skip.empty() ||
                    !options.stopAfter.empty()))
    return makeError("--dim, --skip and --stop-after need an ONNX input");
  if (writesNative(options) &&
      (options.emit.getNumOccurrences() ||
       options.weights.getNumOccurrences() || options.splitInputFile))
    return makeError(
        "--emit, --weights and --split-input-file need MLIR output");
  if (!options.cpu.empty() && !writesNative(options))
    return makeError("--cpu needs native output, as in -o model.so");
  if (!options.report.empty() &&
      !StringRef(options.report).ends_with_insensitive(".json"))
    return makeError("--report needs a file name that ends in .json");
  return Error::success();
}

static LogicalResult runJobs(const OptOptions &options, OutputFiles &outputs,
                             raw_ostream &text) {
  if (!isMlirPath(options.input))
    return Job(options, outputs, text).runOnOnnx();
  Expected<std::unique_ptr<llvm::MemoryBuffer>> source =
      readText(options.input);
  if (!source)
    return reportError(options.input, source.takeError());
  StringRef marker = options.splitInputFile ? kDefaultSplitMarker : "";
  return splitAndProcessBuffer(
      std::move(*source),
      [&](std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream &stream) {
        return Job(options, outputs, stream).runOnMlir(std::move(part));
      },
      text, marker, marker);
}

static LogicalResult run(const OptOptions &options) {
  OutputFiles outputs;
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (failed(reportError("opt-tool", checkOptions(options))) ||
      failed(runJobs(options, outputs, stream)))
    return failure();

  auto print = [&](raw_ostream &file) {
    file << text;
    return Error::success();
  };
  Error error = text.empty()            ? Error::success()
                : options.output == "-" ? writeFile("-", print)
                                        : outputs.write(options.output, print);
  if (failed(reportError(options.input,
                         error ? std::move(error) : outputs.commit())))
    return failure();
  if (!outputs.getPaths().empty())
    llvm::errs() << "wrote: "
                 << makePrintable(llvm::join(outputs.getPaths(), ", ")) << "\n";
  return success();
}

int weft::runOptTool(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  registerToolPasses();
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  hideLLVMFlags("stop-after");
  OptOptions options;
  cl::ParseCommandLineOptions(argc, argv,
                              "Optimises and compiles transformer graphs\n\n"
                              "  opt-tool model.onnx -o out.mlir\n"
                              "  opt-tool model.onnx -o model.so\n"
                              "  opt-tool in.mlir --weft-fuse-rope\n");
  return failed(run(options));
}
