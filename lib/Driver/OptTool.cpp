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

using namespace mlir;
using namespace mlir::weft;

static Error checkOptions(const OptOptions &options) {
  OutputKind kind = getOutputKind(options.output);
  auto require = [](bool holds, std::initializer_list<const cl::Option *> flags,
                    StringRef need) -> Error {
    for (const cl::Option *flag : flags)
      if (!holds && flag->getNumOccurrences())
        return makeError("--" + flag->ArgStr + " needs " + need);
    return Error::success();
  };
  Error errors[] = {
      require(!isMlirPath(options.input),
              {std::addressof(options.dims), std::addressof(options.skip),
               &options.stopAfter, &options.extract},
              "an ONNX input"),
      require(kind == OutputKind::MLIR,
              {&options.emit, &options.splitInputFile}, "MLIR output"),
      require(kind != OutputKind::Native, {&options.weights},
              "MLIR or ONNX output"),
      require(kind == OutputKind::ONNX, {&options.opset, &options.onnxTarget},
              "ONNX output, as in -o out.onnx"),
      require(kind == OutputKind::Native, {&options.cpu},
              "native output, as in -o model.so"),
      require(StringRef(options.report).ends_with_insensitive(".json"),
              {&options.report}, "a file name that ends in .json"),
      require(options.verifyTolerance >= 0, {&options.verifyTolerance},
              "a number that is not negative"),
      require(
          options.emit != Emit::Linalg,
          {&options.verify, &options.verifyInputs, &options.verifyTolerance},
          "output that Weft can run, which linalg is not")};
  Error all = Error::success();
  for (Error &error : errors)
    all = llvm::joinErrors(std::move(all), std::move(error));
  if (!all && StringRef(options.output).ends_with_insensitive(".onnxtxt"))
    return makeError(
        "ONNX is written only in its binary form, as in -o out.onnx");
  return all;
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
                              "  opt-tool model.onnx -o out.onnx --verify\n"
                              "  opt-tool model.onnx -o model.so\n"
                              "  opt-tool in.mlir --weft-fuse-rope\n");
  return failed(run(options));
}
