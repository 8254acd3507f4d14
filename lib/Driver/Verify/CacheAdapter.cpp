//===- CacheAdapter.cpp - Checking a model with fixed caches --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CacheAdapter.h"

#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

static Error runPadded(CompiledModel &model, ArrayRef<Tensor> given,
                       std::vector<Tensor> &inputs) {
  ArrayRef<WeftTensor> declared = model.getInputs();
  int64_t past = 0;
  for (const WeftState &state : model.getStates())
    if (state.input < llvm::size(given))
      for (auto [axis, size] : llvm::enumerate(given[state.input].shape))
        if (size < declared[state.input].shape[axis])
          past = size;

  inputs.resize(declared.size());
  // Only a run that starts a sequence computes the caches of cross attention.
  for (int64_t length : {int64_t(0), past}) {
    for (auto [input, source, wanted] : llvm::zip(inputs, given, declared)) {
      SmallVector<int64_t> shape = source.shape;
      for (auto [size, fixed] :
           llvm::zip(shape, ArrayRef(wanted.shape, wanted.rank)))
        size = std::max(size, fixed);
      input = source.resize(shape);
    }
    inputs[given.size()] = {
        pastLengthName.str(),
        findElementType(declared[given.size()].type),
        {},
        std::string(reinterpret_cast<char *>(&length), sizeof(length))};
    if (Error error = model.run(inputs))
      return error;
  }
  return Error::success();
}

Expected<std::vector<Tensor>> weft::runAsSource(CompiledModel &model,
                                                const Trial &trial) {
  std::vector<Tensor> inputs = trial.inputs;
  ArrayRef<WeftTensor> declared = model.getInputs();
  bool hasNewCaches = declared.size() > inputs.size() &&
                      declared[inputs.size()].name == pastLengthName;
  if (Error error = hasNewCaches ? runPadded(model, trial.inputs, inputs)
                                 : model.run(inputs))
    return error;

  std::vector<Tensor> outputs = model.getOutputs();
  if (outputs.size() < trial.expected.size() ||
      (!hasNewCaches && outputs.size() > trial.expected.size()))
    return makeError("it has another number of outputs");
  for (const WeftState &state : model.getStates())
    if (hasNewCaches && state.output < llvm::size(trial.expected) &&
        trial.expected[state.output].element)
      outputs[state.output] =
          outputs[state.output].resize(trial.expected[state.output].shape);
  return outputs;
}
