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

#include "Generate/Prompts.h"
#include "RunOptions.h"
#include <chrono>

using namespace mlir;
using namespace mlir::weft;
static constexpr unsigned mostThreads = 1024;

static Error checkOptions(const RunOptions &options) {
  if (options.threads > mostThreads)
    return makeError("--threads takes at most " + Twine(mostThreads));
  if (options.isGenerating() == options.prompt.empty())
    return makeError("--generate and --prompt need each other");
  if (!(options.temperature >= 0))
    return makeError("--temperature needs a number that is not negative");
  return Error::success();
}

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
  PipelineOptions pipeline;
  pipeline.chunk.kernels = getKernelFamilyName("");
  if (options.isGenerating()) {
    pipeline.head.logits = Logits::Last;
    pipeline.cache = {options.kvCache};
  }
  if (!isMlirPath(path) && (!options.plain || options.isGenerating()))
    addDefaultPipeline(passes, nullptr, pipeline);
  if (failed(passes.run(*module)))
    return nullptr;
  return CompiledModel::compile(*module, {"", !options.plain}, options.threads);
}

static Error printTimes(CompiledModel &model, MutableArrayRef<Tensor> inputs,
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
  if (options.isGenerating())
    return answerPrompts(model, std::move(inputs->tensors), options);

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
  if (failed(reportError("weft-run", checkOptions(options))))
    return 1;
  std::unique_ptr<CompiledModel> model = loadModel(options);
  return !model || failed(reportError(options.model, run(*model, options)));
}
