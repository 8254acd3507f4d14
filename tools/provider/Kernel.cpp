//===- Kernel.cpp - Runs a compiled model for a node of ONNX Runtime's ----===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include <algorithm>
#include <cstring>
#include <thread>

using namespace weft::provider;

/// A session of the model, and the run that it is in.
class Kernel::Runner {
public:
  explicit Runner(const Kernel &kernel);
  ~Runner() { library.destroySession(session); }

  void run(Ort::KernelContext next);

private:
  void lendThreads(int64_t count, void (*work)(void *, int64_t),
                   void *argument);
  void *allocate(int64_t output, int64_t rank, const int64_t *shape);

  const Kernel &kernel;
  const Library &library;
  WeftSession *session;

  Ort::KernelContext context{nullptr};
  std::vector<std::vector<int64_t>> shapes;
  std::vector<WeftTensor> inputs, outputs;
  std::vector<std::string_view> inputBytes;
  /// Outputs that are computed aside, and where each belongs.
  std::vector<std::pair<std::vector<char>, void *>> delayed;
  Ort::Status allocation{nullptr};
};

Kernel::Runner::Runner(const Kernel &kernel)
    : kernel(kernel), library(*kernel.library),
      shapes(kernel.inputPlaces.size()),
      inputs(library.signature->inputs,
             library.signature->inputs + shapes.size()),
      outputs(kernel.outputPlaces.size()), inputBytes(shapes.size()) {
  // ONNX Runtime does not tell how many threads the session has. The model
  // works with those that turn up.
  WeftThreadPool pool = {
      this, std::max(1U, std::thread::hardware_concurrency()),
      [](void *self, int64_t count, void (*work)(void *, int64_t),
         void *argument) {
        static_cast<Runner *>(self)->lendThreads(count, work, argument);
      }};
  WeftSessionOptions options = {};
  options.size = sizeof(options);
  options.pool = &pool;
  options.device = kernel.device;
  const char *refusal = nullptr;
  session = library.createSession(&options, &refusal);
  if (!session)
    throw std::runtime_error(refusal);
}

void Kernel::Runner::lendThreads(int64_t count, void (*work)(void *, int64_t),
                                 void *argument) {
  auto call = [&](size_t index) { work(argument, index); };
  Ort::Status status(Ort::GetApi().KernelContext_ParallelFor(
      context.GetOrtKernelContext(),
      [](void *body, size_t index) {
        (*static_cast<decltype(call) *>(body))(index);
      },
      count, /*num_batch=*/0, &call));
  if (!status.IsOK())
    call(0);
}

void *Kernel::Runner::allocate(int64_t output, int64_t rank,
                               const int64_t *shape) {
  Ort::UnownedValue value =
      context.GetOutput(kernel.outputPlaces[output], shape, rank);
  size_t size = value.GetTensorSizeInBytes();
  // Nothing is written to an empty output, but null would end the run.
  if (size == 0)
    return this;
  // A program may bind an input and an output to one buffer, as for a cache.
  char *start = static_cast<char *>(value.GetTensorMutableRawData());
  if (std::any_of(inputBytes.begin(), inputBytes.end(),
                  [&](std::string_view input) {
                    return start < input.data() + input.size() &&
                           input.data() < start + size;
                  }))
    return delayed.emplace_back(std::vector<char>(size), start).first.data();
  return start;
}

void Kernel::Runner::run(Ort::KernelContext next) {
  context = next;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Ort::ConstValue value = context.GetInput(kernel.inputPlaces[i]);
    Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
    shapes[i] = type.GetShape();
    inputs[i] = {inputs[i].name, type.GetElementType(),
                 static_cast<int64_t>(shapes[i].size()), shapes[i].data(),
                 const_cast<void *>(value.GetTensorRawData())};
    inputBytes[i] = {static_cast<const char *>(inputs[i].data),
                     value.GetTensorSizeInBytes()};
  }

  delayed.clear();
  auto provide = [](void *self, int64_t output, int64_t rank,
                    const int64_t *shape) {
    auto &runner = *static_cast<Runner *>(self);
    void *memory = nullptr;
    runner.allocation = Ort::Status(
        guard([&] { memory = runner.allocate(output, rank, shape); }));
    return memory;
  };
  if (library.runInto(session, inputs.data(), outputs.data(), provide, this) !=
      WeftOk) {
    Ort::ThrowOnError(std::exchange(allocation, Ort::Status(nullptr)));
    throw std::runtime_error(library.getMessage(session));
  }
  for (const auto &[bytes, place] : delayed)
    std::memcpy(place, bytes.data(), bytes.size());
}

static std::runtime_error makeMismatch(const std::string &detail) {
  return std::runtime_error("the provider's options must not change a model's "
                            "inputs, outputs or ranks, but " +
                            detail);
}

static std::vector<size_t>
findPlaces(const WeftTensor *tensors, int64_t count,
           const std::vector<Ort::ConstValueInfo> &values) {
  std::vector<size_t> places;
  for (const WeftTensor *tensor = tensors; tensor != tensors + count;
       ++tensor) {
    auto found = std::find_if(
        values.begin(), values.end(), [&](Ort::ConstValueInfo value) {
          return value && value.GetName() == tensor->name &&
                 value.TypeInfo()
                         .GetTensorTypeAndShapeInfo()
                         .GetElementType() == tensor->type;
        });
    if (found == values.end())
      throw makeMismatch("'" + std::string(tensor->name) +
                         "' is new or has another type");
    places.push_back(found - values.begin());
  }
  return places;
}

Kernel::Kernel(std::shared_ptr<const Library> given, Ort::ConstNode node,
               int64_t device)
    : OrtNodeComputeInfo{}, library(std::move(given)), device(device) {
  const WeftSignature &signature = *library->signature;
  if (signature.stateCount > 0 || signature.stages * signature.shards != 1)
    throw makeMismatch("this one has state or several ranks");
  inputPlaces =
      findPlaces(signature.inputs, signature.inputCount, node.GetInputs());
  outputPlaces =
      findPlaces(signature.outputs, signature.outputCount, node.GetOutputs());
  if (outputPlaces.size() != node.GetOutputs().size())
    throw makeMismatch("an output is missing");
  // What is wrong with the device shows now, and not in the first run.
  idle.push_back(std::make_unique<Runner>(*this));

  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo *self, OrtNodeComputeContext *,
                   void **state) -> OrtStatus * {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo *self, void *, OrtKernelContext *context) {
    return guard([&] {
      static_cast<Kernel *>(self)->compute(Ort::KernelContext(context));
    });
  };
  ReleaseState = [](OrtNodeComputeInfo *, void *) {};
}

Kernel::~Kernel() = default;

std::unique_ptr<Kernel::Runner> Kernel::takeRunner() {
  std::lock_guard lock(idleMutex);
  if (idle.empty())
    return std::make_unique<Runner>(*this);
  std::unique_ptr<Runner> runner = std::move(idle.back());
  idle.pop_back();
  return runner;
}

void Kernel::compute(Ort::KernelContext context) {
  std::unique_lock turn(deviceMutex, std::defer_lock);
  if (!library->runsOnHost)
    turn.lock();
  std::unique_ptr<Runner> runner = takeRunner();
  // A session stays usable after a failure.
  Ort::Status status(guard([&] { runner->run(context); }));
  std::lock_guard lock(idleMutex);
  idle.push_back(std::move(runner));
  Ort::ThrowOnError(status);
}
