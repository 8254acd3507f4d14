//===- Checker.cpp - Holds a model against its unoptimised self -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Verify/Checker.h"

#include "Adapter.h"
#include "SampleInputs.h"
#include "weft/Dialect/Entry.h"
#include "weft/Support/Messages.h"

using namespace mlir;
using namespace mlir::weft;

std::unique_ptr<CompiledModel> weft::compilePlain(ModuleOp module) {
  return CompiledModel::compile(module, {"", /*tuned=*/false});
}

double weft::getDefaultTolerance(ModuleOp module,
                                 const PipelineOptions &options) {
  // These catch a broken kernel, and say nothing about a model's quality.
  if (options.quantize)
    return options.quantize->scheme == Scheme::Int8 ? 0.2 : 0.5;
  CacheType cache = options.cache ? options.cache->type : CacheType::Source;
  if (cache == CacheType::FP8)
    return 0.5;
  const std::optional<WeftAutocastOptions> &autocast = options.autocast;
  bool hasBF16 = autocast && autocast->type == NarrowType::BF16,
       hasF16 = autocast || cache == CacheType::F16;
  hasBF16 |= cache == CacheType::BF16;
  for (auto function : module.getOps<func::FuncOp>()) {
    hasBF16 |= getCoarsestFloat(function).isBF16();
    hasF16 |= getCoarsestFloat(function).isF16();
  }
  return hasBF16 ? 0.15 : hasF16 ? 0.02 : 1e-4;
}

LogicalResult Checker::prepare(ModuleOp reference, StringRef folder,
                               int64_t longest) {
  std::unique_ptr<CompiledModel> model = compilePlain(reference);
  if (!model)
    return failure();
  auto tryInputs = [&](std::vector<Tensor> inputs) {
    // A run changes the inputs that are state.
    std::vector<Tensor> updated = inputs;
    Error error = model->run(updated);
    if (!error)
      trials.push_back({std::move(inputs), model->getOutputs()});
    return error;
  };

  if (!folder.empty()) {
    TensorFolder inputs, outputs;
    Error error = readTensors(folder, "input", model->getAllInputNames())
                      .moveInto(inputs);
    if (!error)
      error = readTensors(folder, "output", model->getOutputNames())
                  .moveInto(outputs);
    if (llvm::any_of(outputs.tensors,
                     [](const Tensor &tensor) { return tensor.element; }))
      given = {inputs.tensors, outputs.tensors};
    return emitIfError(reference.getLoc(),
                       error ? std::move(error) : tryInputs(inputs.tensors));
  }

  // A prompt, a padded batch, a piece after a cache, and a step of decoding.
  constexpr SampleSizes usual[] = {{1, 7, 0}, {4, 19, 0}, {3, 5, 6}, {2, 1, 9}};

  func::FuncOp function = *findEntry(reference);
  std::string cause;
  for (SampleSizes sizes : usual) {
    sizes.length = std::min(sizes.length, longest);
    sizes.cached = std::min(sizes.cached, longest - sizes.length);
    // Optional inputs are tried with made-up values, and with their defaults.
    std::vector<Tensor> inputs = makeSampleInputs(function, sizes);
    for (size_t count : SetVector<size_t>(
             llvm::from_range,
             std::array{inputs.size(), model->getInputs().size()}))
      if (Error error = tryInputs({inputs.begin(), inputs.begin() + count}))
        cause = llvm::toString(std::move(error));
  }
  if (trials.empty())
    return emitError(reference.getLoc(),
                     "cannot make up inputs that the model takes (")
           << cause << "); give some with --verify-inputs";
  return success();
}

const Trial *Checker::findFailure(CompiledModel &model, ArrayRef<Trial> cases,
                                  raw_ostream &log) const {
  size_t leftOut = 0;
  auto run = [&](const Trial &trial) -> Expected<std::vector<Tensor>> {
    Expected<std::vector<Tensor>> outputs = runAsSource(model, trial, context);
    // Made-up inputs may be of a kind that was given up knowingly.
    if (outputs || !isGivenUp(model, trial) || ++leftOut >= cases.size())
      return outputs;
    log << "  a run is left out: "
        << makePrintable(llvm::toString(outputs.takeError())) << "\n";
    return std::vector<Tensor>();
  };
  return findFailure(run, model.getOutputNames(), cases, log);
}

const Trial *Checker::findFailure(Runner run, ArrayRef<std::string> names,
                                  ArrayRef<Trial> cases,
                                  raw_ostream &log) const {
  std::vector<std::optional<Difference>> worst(names.size());
  const Trial *failing = nullptr;
  for (const Trial &trial : cases) {
    std::vector<Tensor> outputs;
    if (Error error = run(trial).moveInto(outputs)) {
      log << "  the run fails: "
          << makePrintable(llvm::toString(std::move(error))) << "\n";
      return &trial;
    }
    for (auto [actual, expected, total] :
         llvm::zip(outputs, trial.expected, worst)) {
      if (!expected.element || !actual.element)
        continue;
      Difference difference = compare(actual, expected, context);
      if (!failing && difference.error > tolerance)
        failing = &trial;
      (total ? *total : total.emplace()).merge(difference);
    }
  }
  for (auto [name, difference] : llvm::zip_equal(names, worst)) {
    if (!difference)
      continue;
    log << "  " << makePrintable(name)
        << llvm::format(": error %.2g, cosine %.7f", difference->error,
                        difference->cosine);
    if (difference->expectedNans > 0)
      log << ", leaving out " << difference->expectedNans << " expected NaNs";
    if (difference->error > tolerance)
      log << ": MISMATCH"
          << (difference->remark.empty() ? "" : ", " + difference->remark);
    log << "\n";
  }
  return failing;
}

const Trial *Checker::findFailure(CompiledModel &model,
                                  raw_ostream &log) const {
  log << "verify: " << trials.size() << (trials.size() == 1 ? " run" : " runs")
      << llvm::format(" against the unoptimised model, tolerance %g\n",
                      tolerance);
  return findFailure(model, trials, log);
}

bool Checker::matchesGivenOutputs(CompiledModel &model,
                                  raw_ostream &log) const {
  if (!given)
    return true;
  log << "verify: against the given outputs\n";
  return !findFailure(model, *given, log);
}
