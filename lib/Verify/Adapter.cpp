//===- Adapter.cpp - Checking a model whose interface changed -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Adapter.h"

#include "weft/Dialect/Evaluator.h"
#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns `tensor` itself unless both types are floats.
static Tensor convertFloats(const Tensor &tensor,
                            const ElementTypeInfo &element,
                            MLIRContext &context) {
  if (!tensor.element || tensor.element == &element)
    return tensor;
  auto from = dyn_cast<FloatType>(tensor.element->getType(&context)),
       to = dyn_cast<FloatType>(element.getType(&context));
  if (!from || !to)
    return tensor;
  Tensor result{tensor.name, &element, tensor.shape, ""};
  for (size_t i = 0; i < tensor.bytes.size(); i += tensor.element->bytes) {
    APFloat number(readNumber(&tensor.bytes[i], from).real);
    bool losesInfo;
    number.convert(to.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                   &losesInfo);
    uint64_t bits = number.bitcastToAPInt().getZExtValue();
    result.bytes.append(reinterpret_cast<char *>(&bits), element.bytes);
  }
  return result;
}

static Error runPadded(CompiledModel &model, ArrayRef<Tensor> given,
                       ArrayRef<Tensor> optional, std::vector<Tensor> &inputs) {
  ArrayRef<WeftTensor> declared = model.getInputs();
  int64_t past = 0;
  DenseMap<int64_t, int64_t> shardAxes;
  for (const WeftState &state : model.getStates()) {
    if (state.input >= llvm::size(given))
      continue;
    shardAxes[state.input] = state.shardAxis;
    for (auto [axis, size] : llvm::enumerate(given[state.input].shape))
      if (size < declared[state.input].shape[axis] &&
          static_cast<int64_t>(axis) != state.shardAxis)
        past = size;
  }

  inputs.assign(declared.size(), {});
  llvm::append_range(inputs, optional);
  // Only a run that starts a sequence computes the caches of cross attention.
  for (int64_t length : {int64_t(0), past}) {
    for (auto [index, source] : llvm::enumerate(given)) {
      SmallVector<int64_t> shape = source.shape;
      for (int64_t axis = 0;
           axis < std::min(llvm::size(shape), declared[index].rank); ++axis)
        if (axis != shardAxes.lookup_or(index, -1))
          shape[axis] = std::max(shape[axis], declared[index].shape[axis]);
      inputs[index] = source.resize(shape);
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
                                                const Trial &trial,
                                                MLIRContext &context) {
  ArrayRef<WeftTensor> declared = model.getInputs();
  std::vector<Tensor> given, optional;
  for (const Tensor &input : trial.inputs)
    (llvm::is_contained(model.getOptionalNames(), input.name) ? optional
                                                              : given)
        .push_back(input);
  for (auto [input, wanted] : llvm::zip(given, declared))
    input = convertFloats(input, *findElementType(wanted.type), context);
  bool hasNewCaches = declared.size() > given.size() &&
                      declared[given.size()].name == pastLengthName;
  std::vector<Tensor> inputs = given;
  llvm::append_range(inputs, optional);
  if (Error error = hasNewCaches ? runPadded(model, given, optional, inputs)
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
  for (auto [output, expected] : llvm::zip(outputs, trial.expected))
    if (expected.element && output.element->bytes == 2)
      output = convertFloats(output, *expected.element, context);
  return outputs;
}
