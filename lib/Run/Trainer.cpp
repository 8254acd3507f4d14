//===- Trainer.cpp - Running the steps of training ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Trainer.h"
#include "weft/Run/Ranks/SharedState.h"
#include "weft/Support/Messages.h"
#include "weft/Transforms/Training.h"
#include "weft/Weights/Checkpoint.h"
#include "llvm/Support/Path.h"
#include <chrono>

using namespace mlir;
using namespace mlir::weft;

namespace fs = llvm::sys::fs;

namespace {
class Trainer {
public:
  Trainer(CompiledModel &model, Team &team, const TrainingOptions &options,
          raw_ostream &log)
      : model(model), team(team), options(options), log(log),
        names(model.getAllInputNames()), inputs(names.size()),
        replicas(team.getSize() / std::max<int64_t>(model.getShards(), 1)),
        replica(team.getRank() / std::max<int64_t>(model.getShards(), 1)) {}

  Error run();

private:
  void findBatches();
  Error readBatch(int64_t step);
  Error resume();
  void copyToTwins();
  Error checkReplaceable() const;
  Error save();
  Error runStep(int64_t step);
  size_t findInput(StringRef name) const {
    return llvm::find(names, name) - names.begin();
  }
  void setNumber(StringRef name, int64_t number);

  CompiledModel &model;
  Team &team;
  const TrainingOptions &options;
  raw_ostream &log;
  SmallVector<std::string> names, batches;
  std::vector<Tensor> inputs;
  int64_t replicas, replica;
  TensorFormat format = TensorFormat::NumPy;
  /// The checkpoint that this run resumed or saved last.
  fs::file_status own;
};
} // namespace

/// The folder is one batch if it holds tensors, and else each folder in it is.
void Trainer::findBatches() {
  std::error_code code;
  bool holdsTensors = false;
  for (fs::directory_iterator entry(options.inputs, code), end;
       entry != end && !code; entry.increment(code)) {
    StringRef name = llvm::sys::path::filename(entry->path());
    holdsTensors |= name.ends_with(".npy") || name.ends_with(".pb");
    if (fs::is_directory(entry->path()) && !name.starts_with(".") &&
        !fs::equivalent(entry->path(), options.outputs))
      batches.push_back(entry->path());
  }
  llvm::sort(batches, [](StringRef lhs, StringRef rhs) {
    return lhs.compare_numeric(rhs) < 0;
  });
  if (holdsTensors || batches.empty())
    batches = {options.inputs};
  if (llvm::size(batches) < replicas)
    log << "warning: there are fewer batches than replicas, so some "
           "replicas repeat the work of others\n";
}

/// The first rank reads the batches of all replicas.
Error Trainer::readBatch(int64_t step) {
  SmallVector<std::string> data(
      ArrayRef(names).take_front(findInput(stepStateName)));
  llvm::append_range(data, model.getOptionalNames());
  for (int64_t each = 0; each < replicas; ++each) {
    TensorFolder batch{std::vector<Tensor>(data.size())};
    if (team.getRank() == 0)
      if (Error error =
              readTensors(batches[(step * replicas + each) % batches.size()],
                          "input", data)
                  .moveInto(batch))
        return error;
    format = batch.format;
    for (Tensor &tensor : batch.tensors)
      team.broadcast(tensor);
    if (each == replica)
      for (auto [name, tensor] : llvm::zip_equal(data, batch.tensors)) {
        tensor.name = name;
        inputs[findInput(name)] = std::move(tensor);
      }
  }
  return Error::success();
}

/// Weights that were trained as one go on from the same state.
void Trainer::copyToTwins() {
  for (StringRef text : model.getProperty(Twin::key)) {
    std::optional<Twin> twin = Twin::decode(text);
    for (auto [name, tensor] : llvm::zip_equal(names, inputs)) {
      auto [role, rest] = StringRef(name).split(':');
      if (!twin || tensor.element || !rest.consume_front(twin->name) ||
          !(rest.empty() || rest.starts_with(" on ")))
        continue;
      size_t first = findInput((role + ":" + twin->first + rest).str());
      // Blocks of codes cannot be transposed.
      if (first == names.size() || !inputs[first].element ||
          (twin->isTransposed && role.contains(' ')))
        continue;
      tensor = twin->isTransposed ? inputs[first].transpose() : inputs[first];
      tensor.name = name;
    }
  }
}

Error Trainer::resume() {
  Checkpoint checkpoint;
  (void)fs::status(options.resume, own);
  if (team.getRank() == 0)
    if (Error error = openCheckpoint(options.resume).moveInto(checkpoint))
      return error;
  auto refuse = [&](const Twine &cause) {
    return makeError("the checkpoint '" + options.resume +
                     "' was saved with another model or other flags: " + cause);
  };
  for (const StoredTensor &stored : checkpoint.tensors) {
    if (findInput(stored.name) == names.size())
      return refuse("this step has no '" + stored.name + "'");
    inputs[findInput(stored.name)] = {stored.name, stored.element, stored.shape,
                                      stored.bytes.str()};
    releasePages(stored.bytes);
  }
  if (!checkpoint.keepsTwinsApart)
    copyToTwins();
  for (const WeftState &state : model.getStates()) {
    Tensor &tensor = inputs[state.input];
    const WeftTensor &declared = model.getInputs()[state.input];
    SmallVector<int64_t> shape(declared.shape, declared.shape + declared.rank);
    if (state.shardAxis >= 0)
      shape[state.shardAxis] = state.wholeSize;
    if (team.getRank() == 0 &&
        (!tensor.element || tensor.element->code != declared.type ||
         tensor.shape != shape))
      return refuse("it has no '" + names[state.input] + "' of type " +
                    describeTensorType(*findElementType(declared.type), shape));
    team.broadcast(tensor);
  }
  return takeOwnState(model, team, inputs);
}

template <typename Number>
static Number readScalar(const void *bytes) {
  Number number = 0;
  std::memcpy(&number, bytes, sizeof(number));
  return number;
}

template <typename Number>
static bool areFinite(StringRef bytes) {
  for (size_t i = 0; i < bytes.size(); i += sizeof(Number))
    if (!std::isfinite(readScalar<Number>(bytes.data() + i)))
      return false;
  return true;
}

static bool isFinite(const Tensor &state) {
  if (state.element->name == "float32")
    return areFinite<float>(state.bytes);
  return state.element->name != "float64" || areFinite<double>(state.bytes);
}

/// A checkpoint replaces only another, and so never a file of the model.
Error Trainer::checkReplaceable() const {
  fs::file_status found;
  if (fs::status(options.checkpoint, found) ||
      (fs::exists(own) && fs::equivalent(found, own) &&
       found.getLastModificationTime() == own.getLastModificationTime()))
    return Error::success();
  if (Error error = openCheckpoint(options.checkpoint).takeError())
    return makeError(llvm::toString(std::move(error)) +
                     ", and is not replaced");
  if (options.replaceCheckpoint)
    return Error::success();
  return makeError("the checkpoint '" + options.checkpoint +
                   "' is another run's; go on from it with --resume, choose "
                   "another name, or give --replace-checkpoint");
}

Error Trainer::save() {
  std::vector<Tensor> whole;
  if (model.getShards() > 1)
    whole = collectOutputs(model, team);
  if (team.getRank() > 0)
    return Error::success();
  std::vector<StoredTensor> tensors;
  for (const WeftState &state : model.getStates()) {
    const Tensor &tensor =
        whole.empty() ? inputs[state.input] : whole[state.output];
    if (!isFinite(tensor))
      return makeError("the last step left '" + names[state.input] +
                       "' not finite; any checkpoint is from before it");
    tensors.push_back(
        {names[state.input], tensor.element, tensor.shape, tensor.bytes});
  }
  if (Error error = checkReplaceable())
    return error;
  if (Error error = saveCheckpoint(options.checkpoint, tensors,
                                   !model.getProperty(Twin::key).empty()))
    return error;
  (void)fs::status(options.checkpoint, own);
  return Error::success();
}

void Trainer::setNumber(StringRef name, int64_t number) {
  if (size_t index = findInput(name); index < names.size())
    inputs[index] = {
        name.str(),
        findElementType(model.getInputs()[index].type),
        {},
        std::string(reinterpret_cast<const char *>(&number), sizeof(number))};
}

Error Trainer::runStep(int64_t step) {
  if (Error error = readBatch(step))
    return error;
  if (Error error = model.run(inputs))
    return makeError("in step " + Twine(step + 1) + ", " +
                     llvm::toString(std::move(error)));
  if (!std::isfinite(readScalar<float>(model.viewOutputs()[0].data)))
    return makeError("the loss of step " + Twine(step + 1) +
                     " is not finite; any checkpoint is from before it");
  return Error::success();
}

Error Trainer::run() {
  if (team.getRank() == 0)
    findBatches();
  if (Error error = options.resume.empty() ? Error::success() : resume())
    return error;
  // Better now than after hours of training.
  if (!options.checkpoint.empty() && team.getRank() == 0) {
    if (Error error = checkReplaceable())
      return error;
    if (Error error = OutputFiles().reserve(options.checkpoint).takeError())
      return error;
  }
  const Tensor &counter = inputs[findInput(stepStateName)];
  int64_t first =
      counter.element ? readScalar<int64_t>(counter.bytes.data()) : 0;
  int64_t end = first + options.steps;
  if (first < 0 || !llvm::isInt<48>(first))
    return makeError("the checkpoint's count of steps is damaged");
  // The shards of one replica draw the same numbers.
  const Tensor *saved = findInput(seedStateName) < names.size()
                            ? &inputs[findInput(seedStateName)]
                            : nullptr;
  uint64_t seed = saved && saved->element && !options.seed
                      ? readScalar<uint64_t>(saved->bytes.data())
                      : options.seed.value_or(0);
  setNumber(seedStateName, seed + replica * 0x9e3779b97f4a7c15);

  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
  for (int64_t step = first; step < end; ++step) {
    if (Error error = runStep(step))
      return error;
    double seconds =
        std::chrono::duration<double>(Clock::now() - start).count() /
        (step - first + 1);
    if (team.getRank() == 0)
      log << llvm::formatv(
          "step {0} of {1}: loss {2:f6}, {3:f3} s a step, {4:f0} s left\n",
          step + 1, end, readScalar<float>(model.viewOutputs()[0].data),
          seconds, seconds * (end - step - 1));
    bool isDue = step + 1 == end || (options.checkpointEvery &&
                                     (step + 1) % options.checkpointEvery == 0);
    if (Error error =
            isDue && !options.checkpoint.empty() ? save() : Error::success())
      return error;
  }

  const WeftTensor &output = model.viewOutputs()[0];
  Tensor loss{output.name,
              findElementType(output.type),
              {},
              std::string(static_cast<char *>(output.data), sizeof(float))};
  if (Error error = options.afterLastStep ? options.afterLastStep(inputs)
                                          : Error::success())
    return error;
  if (team.getRank() > 0 || options.outputs.empty())
    return Error::success();
  OutputFiles files;
  if (Error error =
          writeTensors(options.outputs, "output", loss, format, files))
    return error;
  return files.commit();
}

Error weft::train(CompiledModel &model, Team &team,
                  const TrainingOptions &options, raw_ostream &log) {
  return Trainer(model, team, options, log).run();
}
