//===- WeftRun.cpp - The tool that runs models ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../common/CommandLine.h"
#include "../common/Mains.h"
#include "weft/Compiler/Session.h"
#include "weft/Run/CompiledModel.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

#include "LoadModel.h"
#include "Prompts.h"
#include "RunOptions.h"
#include "Timing.h"
#include "weft/Compiler/Options.h"
#include "weft/Run/Ranks/Launcher.h"
#include "weft/Run/Ranks/SharedState.h"
#include "weft/Run/Trainer.h"
#include "llvm/Support/WithColor.h"
#include <chrono>

using namespace mlir;
using namespace mlir::weft;
static constexpr unsigned mostThreads = 1024;

static Error checkOptions(const RunOptions &options) {
  if (options.threads > mostThreads)
    return makeError("--threads takes at most " + Twine(mostThreads));
  if (options.isGenerating() == options.prompt.empty())
    return makeError("--generate and --prompt need each other");
  if (options.steps == 0)
    return makeError("--steps needs a number above 0");
  if (options.checkpointEvery && options.checkpoint.empty())
    return makeError("--checkpoint-every needs --checkpoint");
  if (options.replaceCheckpoint && options.checkpoint.empty())
    return makeError("--replace-checkpoint needs --checkpoint");
  if (!(options.temperature >= 0))
    return makeError("--temperature needs a number that is not negative");
  return TokenSampler::check(options.getSampling());
}

static void warnOfUnusedFlags(const RunOptions &options) {
  auto warnUnless = [](bool applies, const cl::Option &flag, StringRef reason) {
    if (!applies && flag.getNumOccurrences())
      llvm::WithColor::warning(llvm::errs(), "weft-run")
          << "--" << flag.ArgStr << " has no effect " << reason << "\n";
  };
  StringRef path = options.model;
  warnUnless(options.isGenerating() && !isMlirPath(path) &&
                 !path.ends_with(".so"),
             options.kvCache, "unless an ONNX model generates");
  warnUnless(options.temperature > 0, options.topK, "without --temperature");
  warnUnless(options.temperature > 0, options.topP, "without --temperature");
  warnUnless(!options.isGenerating(), options.outputs, "with --generate");
  warnUnless(!options.isGenerating(), options.repeat, "with --generate");
}

/// The first rank reads them for all, unless each has a model of its own.
static Expected<TensorFolder> readInputs(CompiledModel &model, Team &team,
                                         StringRef folder) {
  SmallVector<std::string> names = model.getAllInputNames();
  TensorFolder inputs{std::vector<Tensor>(names.size())};
  if (team.getRank() == 0 || model.getShards() == 0)
    if (Error error = readTensors(folder, "input", names).moveInto(inputs))
      return error;
  if (model.getShards() > 0)
    for (auto [name, tensor] : llvm::zip_equal(names, inputs.tensors)) {
      tensor.name = name;
      team.broadcast(tensor);
    }
  if (Error error = takeOwnState(model, team, inputs.tensors))
    return error;
  return inputs;
}

static Error checkTeam(const CompiledModel &model, Team &team,
                       const Launch &launch, const RunOptions &options) {
  if (!launch.isolation.empty() && (model.trains() || model.getShards() == 0))
    return makeError(launch.isolation);
  if (model.getShards() == 0 && team.getSize() == 1 && !options.partialSum)
    return makeError(
        "the model sums over ranks, and this is the only one; start all its "
        "shards with mpirun, or ask for --partial-sum");
  // Ranks that come with models of their own still meet in the same sums.
  std::string identity = std::to_string(model.getShards());
  if (model.getShards() > 0)
    identity += llvm::join(model.getProperty(WEFT_FINGERPRINT), "") +
                llvm::join(model.getAllInputNames(), ",");
  return team.checkAlike(identity, "models");
}

static TrainingOptions getTrainingOptions(CompiledModel &model, Team &team,
                                          const RunOptions &options) {
  TrainingOptions training;
  training.inputs = options.inputs;
  training.outputs = options.outputs;
  training.checkpoint = options.checkpoint;
  training.resume = options.resume;
  training.steps = options.steps;
  training.checkpointEvery = options.checkpointEvery;
  training.replaceCheckpoint = options.replaceCheckpoint;
  if (options.seed.getNumOccurrences())
    training.seed = options.seed;
  if (options.repeat > 0)
    training.afterLastStep = [&](MutableArrayRef<Tensor> inputs) {
      return printTimes(model, team, inputs, options.repeat);
    };
  return training;
}

static Error run(CompiledModel &model, Team &team, const Launch &launch,
                 const RunOptions &options) {
  releaseCompiler();
  if (Error error = checkTeam(model, team, launch, options))
    return error;
  if (model.trains())
    return options.isGenerating()
               ? makeError("a step of training cannot generate")
               : train(model, team, getTrainingOptions(model, team, options),
                       llvm::errs());
  if (options.steps.getNumOccurrences() || !options.checkpoint.empty() ||
      !options.resume.empty())
    return makeError("--steps, --checkpoint and --resume need a model that "
                     "opt-tool made with --train");
  model.setMicroBatches(options.microBatches);

  Expected<TensorFolder> inputs = readInputs(model, team, options.inputs);
  if (!inputs)
    return inputs.takeError();
  if (options.isGenerating())
    return answerPrompts(model, team, std::move(inputs->tensors), options);

  if (Error error = model.run(inputs->tensors))
    return error;
  if (options.repeat > 0)
    if (Error error = printTimes(model, team, inputs->tensors, options.repeat))
      return error;
  std::vector<Tensor> outputs = collectOutputs(model, team);
  if (team.getRank() > 0)
    return Error::success();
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

int weftRunMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  handleFailures("weft-run");

  hideLLVMFlags({"threads"});
  RunOptions options;
  cl::ParseCommandLineOptions(
      argc, argv,
      "Runs a model on the CPU, or on the GPU that it was compiled for\n\n"
      "  weft-run model.so --inputs in --outputs out\n"
      "  weft-run model.onnx --prompt=1,2,3 --generate=32\n"
      "  mpirun -n 2 weft-run sharded.so --inputs in --outputs out\n");
  Console early("weft-run", /*showsProgress=*/false);
  if (failed(early.report("weft-run", checkOptions(options))))
    return 1;
  warnOfUnusedFlags(options);
  Expected<Launch> launch = joinLaunch(argv[0]);
  if (failed(early.report("weft-run", launch.takeError())))
    return 1;
  Team team(launch->communicator);
  Console console("weft-run", /*showsProgress=*/team.getSize() == 1);
  std::unique_ptr<CompiledModel> model =
      loadModel(options, team,
                options.threads ? options.threads : launch->threads, console);
  bool hasFailed =
      !model || failed(console.report(options.model,
                                      run(*model, team, *launch, options)));
  if (!model && !launch->isolation.empty())
    llvm::WithColor::note(llvm::errs(), "weft-run")
        << launch->isolation << "\n";
  launch->leave(hasFailed);
  return hasFailed;
}
