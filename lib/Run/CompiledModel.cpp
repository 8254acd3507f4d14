//===- CompiledModel.cpp - A model's shared library, loaded ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/CompiledModel.h"

#include "weft/Runtime/ABI.h"
#include "llvm/TargetParser/Host.h"

#include "weft/Run/Ranks/SharedState.h"
#include "weft/Transforms/Training.h"
#include <dlfcn.h>
#include <numeric>
#include <unistd.h>

using namespace mlir;
using namespace mlir::weft;

bool weft::endsLikeModel(StringRef file) {
  uint64_t magic = runtime::weightMagic;
  return file.ends_with(
      StringRef(reinterpret_cast<char *>(&magic), sizeof(magic)));
}

/// The loader would crash on a library that is cut short.
static Error checkWhole(StringRef path) {
  Expected<MappedFile> file = mapFile(path);
  if (!file)
    return file.takeError();
  StringRef contents = (*file)->getBuffer();
  if (Error error = rejectImpostor(contents))
    return error;
  if (!endsLikeModel(contents))
    return makeError("is cut short, was stripped, or was not compiled by Weft");
  return Error::success();
}

template <typename Function>
Function *CompiledModel::find(const char *name) const {
  return reinterpret_cast<Function *>(dlsym(library, name));
}

static SmallVector<std::string> getNames(ArrayRef<WeftTensor> tensors) {
  return llvm::map_to_vector(tensors, [](const WeftTensor &tensor) {
    return std::string(tensor.name);
  });
}

Expected<std::unique_ptr<CompiledModel>>
CompiledModel::open(StringRef path, int64_t threads, Team *team,
                    Progress progress) {
  if (Error error = checkWhole(path))
    return makeError("the file " + llvm::toString(std::move(error)));
  // Without a slash the loader would search its own folders.
  SmallString<256> absolute(path);
  (void)llvm::sys::fs::make_absolute(absolute);
  auto model = std::make_unique<CompiledModel>();
  model->library = dlopen(absolute.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!model->library)
    return makeError(Twine("the file cannot be loaded: ") + dlerror());

  auto *getSignature =
      model->find<decltype(weftGetSignature)>("weftGetSignature");
  if (!getSignature)
    return makeError("the file was not compiled by Weft");
  model->signature = getSignature();
  if (int64_t version = model->signature->version;
      version != WEFT_MODEL_VERSION)
    return makeError(Twine("the model was compiled by ") +
                     (version > WEFT_MODEL_VERSION ? "a newer" : "an older") +
                     " Weft; compile it again");
  model->runSession = model->find<decltype(weftRun)>("weftRun");
  model->destroySession =
      model->find<decltype(weftDestroySession)>("weftDestroySession");
  if (const char *reason;
      model->find<decltype(weftCheckHost)>("weftCheckHost")(&reason) != WeftOk)
    return makeError(reason);
  auto list = [](auto *get) {
    int64_t count = 0;
    const auto *first = get ? get(&count) : nullptr;
    return ArrayRef(first, count);
  };
  model->properties =
      list(model->find<decltype(weftGetProperties)>("weftGetProperties"));
  model->optionalNames = getNames(list(
      model->find<decltype(weftGetOptionalInputs)>("weftGetOptionalInputs")));
  for (StringRef name : model->getProperty(WEFT_FIXED_INPUT))
    model->optionalNames.emplace_back(name);

  int64_t needed = model->getStages() * model->getShards();
  if (!team && needed > 1) {
    if (Error error = model->startRanks(path))
      return error;
    return model;
  }
  if (Error error = team ? team->checkSize(model->getStages(),
                                           model->getShards(), model->trains())
                         : Error::success())
    return error;
  model->team = team;
  if (Error error = model->startSession(threads, progress))
    return error;
  model->outputs.resize(model->signature->outputCount);
  return model;
}

std::unique_ptr<CompiledModel>
CompiledModel::compile(ModuleOp module, const NativeOptions &options,
                       int64_t threads, Team *team) {
  std::unique_ptr<CompiledModel> model;
  Expected<ScratchFolder> scratch = ScratchFolder::create();
  if (scratch &&
      failed(compileNative(module, scratch->getFile("model.so"), options)))
    return nullptr;
  // A loaded library outlives its file.
  if (Error error = scratch ? open(scratch->getFile("model.so"), threads, team)
                                  .moveInto(model)
                            : scratch.takeError())
    emitError(module.getLoc(), llvm::toString(std::move(error)));
  return model;
}

bool CompiledModel::runsOnHost() const {
  auto *getType = find<decltype(weftGetDeviceType)>("weftGetDeviceType");
  return !getType || getType() == 1;
}

Error CompiledModel::startSession(int64_t threads, Progress progress) {
  const WeftCommunicator *communicator =
      team ? team->getCommunicator() : &soleRank;
  if (runsOnHost()) {
    session = find<decltype(weftCreateRankSession)>("weftCreateRankSession")(
        threads, communicator);
    return session ? Error::success()
                   : makeError("cannot start " + Twine(threads) + " threads");
  }
  WeftSessionOptions options = {};
  options.size = sizeof(options);
  options.communicator = communicator;
  options.device = -1;
  options.context = &progress;
  if (progress)
    options.progress = [](void *context, int64_t done, int64_t total) {
      (*static_cast<Progress *>(context))(done, total);
    };
  const char *refusal = nullptr;
  session = find<decltype(weftCreateSessionWithOptions)>(
      "weftCreateSessionWithOptions")(&options, &refusal);
  return session ? Error::success() : makeError(refusal);
}

Error CompiledModel::getFailure() const {
  return makeError(find<decltype(weftGetMessage)>("weftGetMessage")(session));
}

Error CompiledModel::copy(void *to, const void *from, size_t bytes) const {
  if (runsOnHost())
    std::copy_n(static_cast<const char *>(from), bytes,
                static_cast<char *>(to));
  else if (find<decltype(weftCopy)>("weftCopy")(session, to, from, bytes) !=
           WeftOk)
    return getFailure();
  return Error::success();
}

CompiledModel::~CompiledModel() {
  for (MutableArrayRef<char> memory : llvm::make_second_range(deviceStates))
    find<decltype(weftFree)>("weftFree")(session, memory.data(), memory.size());
  if (session)
    destroySession(session);
  if (library)
    dlclose(library);
}

SmallVector<std::string> CompiledModel::getAllInputNames() const {
  SmallVector<std::string> names = getInputNames();
  names.append(optionalNames);
  return names;
}

SmallVector<StringRef> CompiledModel::getProperty(StringRef key) const {
  SmallVector<StringRef> values;
  for (const WeftProperty &property : properties)
    if (property.key == key)
      values.push_back(property.value);
  return values;
}

SmallVector<std::string> CompiledModel::getInputNames() const {
  return getNames(ArrayRef(signature->inputs, signature->inputCount));
}

SmallVector<std::string> CompiledModel::getOutputNames() const {
  return getNames(ArrayRef(signature->outputs, signature->outputCount));
}

/// A state without bytes starts as zeros.
Error CompiledModel::moveToDevice(int64_t input, Tensor &state) {
  MutableArrayRef<char> &memory = deviceStates[input];
  find<decltype(weftFree)>("weftFree")(session, memory.data(), memory.size());
  size_t bytes = state.element->bytes;
  for (int64_t size : state.shape)
    bytes = std::min<size_t>(llvm::SaturatingMultiply<size_t>(bytes, size),
                             INT64_MAX);
  memory = {static_cast<char *>(
                find<decltype(weftAllocate)>("weftAllocate")(session, bytes)),
            bytes};
  if (!memory.data())
    return getFailure();
  if (Error error = copy(memory.data(), state.bytes.data(), state.bytes.size()))
    return error;
  std::string().swap(state.bytes);
  state.isOnDevice = true;
  return Error::success();
}

Error CompiledModel::fillMissingState(MutableArrayRef<Tensor> inputs) {
  int64_t stage =
      team && getShards() > 0 ? team->getRank() / getShards() % getStages() : 0;
  double room =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::vector<Tensor *> missing;
  SmallVector<int64_t> moved;
  for (const WeftState &state : getStates()) {
    const WeftTensor &declared = signature->inputs[state.input];
    bool isOwn = state.stage < 0 || state.stage == stage;
    if (isOwn && !runsOnHost())
      moved.push_back(state.input);
    if (inputs[state.input].element)
      continue;
    SmallVector<int64_t> shape(declared.shape, declared.shape + declared.rank);
    for (auto [size, source] :
         llvm::zip(shape, ArrayRef(state.sizes, shape.size())))
      if (size < 0 && source.input >= 0 &&
          source.axis < llvm::size(inputs[source.input].shape))
        size = inputs[source.input].shape[source.axis];
    if (llvm::any_of(shape, [](int64_t size) { return size < 0; }))
      continue;
    Tensor &tensor = inputs[state.input] = {
        declared.name, findElementType(declared.type), shape, ""};
    if (!isOwn || !runsOnHost())
      continue;
    missing.push_back(&tensor);
    room -= std::accumulate(shape.begin(), shape.end(),
                            static_cast<double>(tensor.element->bytes),
                            std::multiplies<>());
  }
  if (room < 0)
    return makeError(
        trains() ? "the weights and the optimiser's state need more memory "
                   "than this machine has"
                 : "the caches need more memory than this machine has; give "
                   "--kv-cache fewer positions");
  for (Tensor *tensor : missing)
    *tensor = Tensor::getZeros(tensor->name, *tensor->element, tensor->shape);
  for (int64_t input : moved)
    if (inputs[input].element && !inputs[input].isOnDevice)
      if (Error error = moveToDevice(input, inputs[input]))
        return error;
  return Error::success();
}

static WeftTensor view(const Tensor &tensor) {
  return {tensor.name.c_str(), tensor.element->code, llvm::size(tensor.shape),
          tensor.shape.data(), const_cast<char *>(tensor.bytes.data())};
}

Error CompiledModel::setOptionalInputs(ArrayRef<Tensor> inputs) {
  SmallVector<WeftTensor> views;
  for (const Tensor &input : inputs)
    if (input.element)
      views.push_back(view(input));
  if (!optionalNames.empty() &&
      find<decltype(weftSetOptionalInputs)>("weftSetOptionalInputs")(
          session, views.size(), views.data()) != WeftOk)
    return getFailure();
  return Error::success();
}

Error CompiledModel::run(MutableArrayRef<Tensor> inputs,
                         std::optional<RowRange> rows) {
  if (llvm::size(inputs) < signature->inputCount)
    return makeError("the model takes " + Twine(signature->inputCount) +
                     " inputs");
  if (job)
    return runAllRanks(inputs);
  if (Error error = fillMissingState(inputs))
    return error;
  if (Error error = setOptionalInputs(inputs.drop_front(signature->inputCount)))
    return error;
  SmallVector<WeftTensor> views;
  for (auto [input, expected] : llvm::zip(inputs, getInputs())) {
    if (!input.element || input.element->code != expected.type) {
      std::string type =
          describeTensorType(*findElementType(expected.type),
                             ArrayRef(expected.shape, expected.rank));
      return makeError(
          "the input '" + Twine(expected.name) + "' " +
          (input.element ? "must have type " + type + ", not " +
                               describeTensorType(*input.element, input.shape)
                         : "is missing; it has type " + type));
    }
    views.push_back(view(input));
    if (input.isOnDevice)
      views.back().data = deviceStates.lookup(views.size() - 1).data();
  }
  if (rows && rows->count < rows->total)
    return runRows(inputs, views, *rows);
  if (const char *message = runSession(session, views.data(), outputs.data()))
    return makeError(message);
  return Error::success();
}

Tensor CompiledModel::getOutput(int64_t number) const {
  const WeftTensor &output = outputs[number];
  Tensor tensor{output.name, findElementType(output.type),
                SmallVector<int64_t>(output.shape, output.shape + output.rank),
                ""};
  size_t bytes = output.data ? ShapedType::getNumElements(tensor.shape) *
                                   tensor.element->bytes
                             : 0;
  tensor.bytes.resize(bytes);
  // The run has waited for the device, so only a lost one can fail here.
  if (Error error = copy(tensor.bytes.data(), output.data, bytes))
    llvm::reportFatalUsageError(std::move(error));
  return tensor;
}

std::vector<Tensor> CompiledModel::getOutputs() const {
  if (job)
    return wholeOutputs;
  std::vector<Tensor> tensors;
  for (size_t number : llvm::seq(outputs.size()))
    tensors.push_back(getOutput(number));
  return tensors;
}

int64_t CompiledModel::getWeightBytes() const {
  return find<decltype(weftGetWeightBytes)>("weftGetWeightBytes")(session);
}

int64_t CompiledModel::getArenaBytes() const {
  auto *get = find<decltype(weftGetArenaBytes)>("weftGetArenaBytes");
  return get ? get(session) : 0;
}

bool CompiledModel::trains() const {
  return llvm::any_of(getStates(), [&](const WeftState &state) {
    return getInputs()[state.input].name == stepStateName;
  });
}

void CompiledModel::setMicroBatches(int64_t count) {
  find<decltype(weftSetMicroBatches)>("weftSetMicroBatches")(session, count);
}

Error CompiledModel::startRanks(StringRef path) {
  job = std::make_unique<LocalJob>(getStages() * getShards());
  for (Team &member : job->getTeams())
    if (Error error =
            open(path, /*threads=*/1, &member).moveInto(ranks.emplace_back()))
      return error;
  return Error::success();
}

Error CompiledModel::runAllRanks(MutableArrayRef<Tensor> inputs) {
  Error error = job->run([&](Team &member) -> Error {
    CompiledModel &model = *ranks[member.getRank()];
    std::vector<Tensor> own(inputs.begin(), inputs.end());
    if (Error failure = takeOwnState(model, member, own))
      return failure;
    if (Error failure = model.run(own))
      return failure;
    std::vector<Tensor> results = collectOutputs(model, member);
    if (member.getRank() == 0)
      wholeOutputs = std::move(results);
    return Error::success();
  });
  if (error)
    return error;
  for (const WeftState &state : getStates()) {
    inputs[state.input] = wholeOutputs[state.output];
    inputs[state.input].name = signature->inputs[state.input].name;
  }
  return Error::success();
}
