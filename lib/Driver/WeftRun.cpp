//===- WeftRun.cpp - Runs a model on tensors in files ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CommandLine.h"
#include "CompiledModel.h"
#include "Session.h"

#include "weft/Driver/Tools.h"
#include "weft/Transforms/Pipeline.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

#include <chrono>

using namespace mlir;
using namespace mlir::weft;
namespace cl = llvm::cl;

namespace {
struct RunOptions {
  cl::OptionCategory category{"weft-run options"};
  cl::opt<std::string> model{cl::Positional, cl::Required, cl::cat(category),
                             cl::desc("<model.onnx, out.mlir or model.so>")};
  cl::opt<std::string> inputs{
      "inputs", cl::value_desc("folder"), cl::init("."), cl::cat(category),
      cl::desc("Where input_N.pb or NAME.npy are read")};
  cl::opt<std::string> outputs{
      "outputs", cl::value_desc("folder"), cl::cat(category),
      cl::desc("Where the outputs are written, in the inputs' form")};
  cl::opt<unsigned> threads{
      "threads", cl::value_desc("N"), cl::cat(category),
      cl::desc("How many threads to use; by default one for each CPU")};
  cl::opt<unsigned> repeat{
      "repeat", cl::value_desc("N"), cl::cat(category),
      cl::desc("Time N more runs, and print the result as JSON")};
  cl::opt<bool> plain{
      "plain", cl::cat(category),
      cl::desc("Compile without fusion or tuned kernels, as a reference")};
};
} // namespace

static constexpr unsigned mostThreads = 1024;

static std::unique_ptr<CompiledModel> loadModel(const RunOptions &options) {
  StringRef path = options.model;
  if (path.ends_with(".so")) {
    std::unique_ptr<CompiledModel> model;
    (void)reportError(
        path, CompiledModel::open(path, options.threads).moveInto(model));
    return model;
  }
  Session session(path);
  OwningOpRef<ModuleOp> module =
      isMlirPath(path) ? session.loadMlir() : session.loadOnnx();
  if (!module)
    return nullptr;
  PassManager passes(&session.getContext());
  if (!isMlirPath(path) && !options.plain)
    addDefaultPipeline(passes);
  if (failed(passes.run(*module)))
    return nullptr;
  return CompiledModel::compile(*module, {"", !options.plain}, options.threads);
}

static Error printTimes(CompiledModel &model, ArrayRef<Tensor> inputs,
                        unsigned repeat) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (unsigned i = 0; i < repeat; ++i) {
    Clock::time_point start = Clock::now();
    if (Error error = model.run(inputs))
      return error;
    times.push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start)
            .count());
  }
  llvm::sort(times);
  llvm::outs() << llvm::format("{\"median_ms\": %.6f, \"min_ms\": %.6f, "
                               "\"max_ms\": %.6f, \"runs\": %u}\n",
                               (times[(repeat - 1) / 2] + times[repeat / 2]) /
                                   2,
                               times.front(), times.back(), repeat);
  return Error::success();
}

static Error run(CompiledModel &model, const RunOptions &options) {
  Expected<TensorFolder> inputs =
      readTensors(options.inputs, "input", model.getInputNames());
  if (!inputs)
    return inputs.takeError();
  if (Error error = model.run(inputs->tensors))
    return error;
  if (options.repeat > 0)
    if (Error error = printTimes(model, inputs->tensors, options.repeat))
      return error;
  std::vector<Tensor> outputs = model.getOutputs();
  if (options.outputs.empty()) {
    for (const Tensor &output : outputs)
      llvm::errs() << makePrintable(output.name) << ": "
                   << describeTensorType(*output.element, output.shape) << "\n";
    return Error::success();
  }
  OutputFiles files;
  if (Error error = writeTensors(options.outputs, "output", outputs,
                                 inputs->format, files))
    return error;
  return files.commit();
}

int weft::runWeftRun(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);

  hideLLVMFlags("threads");
  RunOptions options;
  cl::ParseCommandLineOptions(argc, argv, "Runs a model on the CPU\n");
  if (options.threads > mostThreads) {
    (void)reportError(
        "weft-run", makeError("--threads takes at most " + Twine(mostThreads)));
    return 1;
  }
  std::unique_ptr<CompiledModel> model = loadModel(options);
  return !model || failed(reportError(options.model, run(*model, options)));
}
