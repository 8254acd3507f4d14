//===- OptTool.cpp - Optimises and compiles models ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CommandLine.h"
#include "Job.h"
#include "PassPlan.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Support/ToolUtilities.h"
#include "weft/Driver/Tools.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::weft;

/// One set of flags often serves several outputs, so these are no errors.
static void warnOfUnusedFlags(const OptOptions &options) {
  OutputKind kind = getOutputKind(options.output);
  auto warnUnless = [](bool applies, const cl::Option &flag) {
    if (!applies && flag.getNumOccurrences())
      llvm::WithColor::warning(llvm::errs(), "opt-tool")
          << "--" << flag.ArgStr << " has no effect on this kind of output\n";
  };
  warnUnless(kind != OutputKind::Native, options.weights);
  warnUnless(kind == OutputKind::ONNX, options.opset);
  warnUnless(kind == OutputKind::ONNX, options.onnxTarget);
  warnUnless(kind == OutputKind::Native, options.cpu);
  warnUnless(kind == OutputKind::Native, options.weightStorage);
  warnUnless(options.emit == Emit::Linalg, options.keep);
  if (options.train && isMlirPath(options.input))
    llvm::WithColor::warning(llvm::errs(), "opt-tool")
        << "an .mlir file may have lost small weights and merged equal ones; "
           "give --train the ONNX model\n";
  if (!options.keepWide.empty() && !options.autocast.getNumOccurrences() &&
      !options.quantize.getNumOccurrences() &&
      !options.passes.hasAnyOccurrences())
    llvm::WithColor::warning(llvm::errs(), "opt-tool")
        << "--keep-wide has no effect without --autocast or --quantize\n";
}

static Error checkTraining(const OptOptions &options) {
  for (const cl::Option *flag : std::initializer_list<const cl::Option *>{
           std::addressof(options.trainable), &options.optimizer,
           &options.learningRate, &options.weightDecay, &options.momentum,
           std::addressof(options.betas), &options.epsilon,
           &options.optimizerState, &options.recompute, &options.tieWeights})
    if (flag->getNumOccurrences() && !options.train)
      return makeError("--" + flag->ArgStr + " needs --train");
  if (!options.trainedWeights.empty() && isMlirPath(options.input))
    return makeError("--trained-weights needs the ONNX model that was trained");
  if (!options.train)
    return Error::success();
  for (const cl::opt<double> *flag :
       {&options.learningRate, &options.weightDecay, &options.epsilon})
    if (flag->getNumOccurrences() && !(*flag >= 0 && std::isfinite(*flag)))
      return makeError("--" + flag->ArgStr +
                       " needs a number that is not negative");
  if (!options.betas.empty() &&
      (options.betas.size() != 2 || options.optimizer < Optimizer::Adam))
    return makeError("--betas needs two numbers, and Adam, AdamW or Prodigy");
  if (options.momentum.getNumOccurrences() &&
      options.optimizer != Optimizer::SGD)
    return makeError("--momentum needs --optimizer=sgd");
  std::pair<bool, StringRef> clashes[] = {
      {options.quantize.getNumOccurrences(), "--quantize"},
      {options.kvCache.getNumOccurrences(), "--kv-cache"},
      {options.autocast == NarrowType::F16,
       "--autocast=f16, in which small gradients vanish; use bf16"},
      {options.ioTypes == IOTypes::Narrow, "--io-types=narrow"},
      {options.pipelineStages > 0 || !options.layersPerStage.empty(),
       "--pipeline-stages or --layers-per-stage"},
      {options.headOutput != Head::Logits && options.headOutput != Head::Loss,
       "a --head other than loss"},
      {options.isVerifying(), "--verify"},
      {options.emit == Emit::Linalg, "--emit=linalg"},
      {getOutputKind(options.output) == OutputKind::ONNX,
       "ONNX output; --trained-weights writes the trained model"}};
  for (auto [isAsked, name] : clashes)
    if (isAsked)
      return makeError("--train does not work with " + name);
  return Error::success();
}

static Error checkOptions(const OptOptions &options) {
  if (isMlirPath(options.input) &&
      (!options.dims.empty() || !options.skip.empty() ||
       !options.stopAfter.empty() || !options.extract.empty() ||
       options.defaults.getNumOccurrences()))
    return makeError("--defaults, --dim, --extract, --skip and --stop-after "
                     "need an ONNX input");
  if (getOutputKind(options.output) != OutputKind::MLIR &&
      (options.emit == Emit::Linalg || options.splitInputFile))
    return makeError("--emit=linalg and --split-input-file need MLIR output");
  if (StringRef(options.output).ends_with_insensitive(".onnxtxt"))
    return makeError(
        "ONNX is written only in its binary form, as in -o out.onnx");
  if (!options.report.empty() &&
      !StringRef(options.report).ends_with_insensitive(".json") &&
      !StringRef(options.report).ends_with_insensitive(".html"))
    return makeError("--report needs a file name that ends in .json or .html");
  if (int64_t size = 0;
      options.headChunk != "auto" && options.headChunk != "off" &&
      (StringRef(options.headChunk).getAsInteger(10, size) || size <= 0))
    return makeError("--lm-head-chunk needs 'auto', 'off' or a number above 0");
  if (options.kvCache.getNumOccurrences() && options.kvCache <= 0)
    return makeError("--kv-cache needs a number of positions above 0");
  if (options.ioTypes == IOTypes::Narrow &&
      !options.autocast.getNumOccurrences())
    return makeError("--io-types=narrow needs --autocast");
  if (!options.quantize.getNumOccurrences() &&
      (options.activations.getNumOccurrences() ||
       options.outlierThreshold.getNumOccurrences()))
    return makeError(
        "--quantize-activations and --outlier-threshold need --quantize");
  if (!(options.outlierThreshold >= 0))
    return makeError("--outlier-threshold needs a number that is not negative");
  if (options.tensorParallel < 1 ||
      (options.pipelineStages.getNumOccurrences() &&
       options.pipelineStages < 1))
    return makeError(
        "--tensor-parallel and --pipeline-stages need a number above 0");
  bool stages = options.pipelineStages > 0 || !options.layersPerStage.empty();
  if (options.stageMemory.getNumOccurrences() &&
      (!stages || !parseBytes(options.stageMemory)))
    return makeError("--stage-memory needs stages, and a number of bytes such "
                     "as 500M or 8G");
  if (stages && options.emit == Emit::Linalg)
    return makeError(
        "linalg has no stages; -o out.onnx writes a file for each stretch");
  if (options.isVerifying() && stages &&
      getOutputKind(options.output) == OutputKind::ONNX)
    return makeError("--verify cannot chain the ONNX files of stages; verify "
                     "MLIR or native output with the same flags");
  if (options.weights == WeightPlace::Reference && options.emit == Emit::Linalg)
    return makeError(
        "linalg output cannot refer to weights; use --weights=file");
  if (!(options.verifyTolerance >= 0))
    return makeError("--verify-tolerance needs a number that is not negative");
  if (options.isVerifying() && options.emit == Emit::Linalg)
    return makeError(
        "--verify needs output that Weft can run, which linalg is not");
  warnOfUnusedFlags(options);
  return checkTraining(options);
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
  handleFailures("opt-tool");
  registerToolPasses();
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  hideLLVMFlags("stop-after");
  OptOptions options;
  cl::ParseCommandLineOptions(
      argc, argv,
      "Optimises and compiles transformer graphs\n\n"
      "  opt-tool model.onnx -o out.mlir\n"
      "  opt-tool model.onnx -o out.onnx --verify\n"
      "  opt-tool model.onnx -o model.so\n"
      "  opt-tool model.onnx -o model.so --kv-cache=2048 --logits=last\n"
      "  opt-tool model.onnx -o model.so --autocast=bf16 --tensor-parallel=2\n"
      "  opt-tool model.onnx -o out.mlir --report=report.html\n"
      "  opt-tool in.mlir --weft-fuse-rope\n");
  return failed(run(options));
}
