//===- Adapter.cpp - Checking a model whose interface changed -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Adapter.h"

#include "weft/Dialect/Evaluator.h"
#include "weft/Support/DecoderNames.h"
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

static bool losesPositions(const CompiledModel &model, const WeftState &state) {
  return llvm::is_contained(model.getProperty(WEFT_NO_REWIND),
                            model.getInputs()[state.input].name);
}

/// Returns how many positions the caches in `given` hold, or nothing if one has
/// slid, so that its place in the buffer is not known.
static std::optional<int64_t> findPast(const CompiledModel &model,
                                       ArrayRef<Tensor> given) {
  std::optional<int64_t> past;
  for (bool slides : {false, true}) {
    for (const WeftState &state : model.getStates()) {
      if (state.input >= llvm::size(given) ||
          losesPositions(model, state) != slides)
        continue;
      // A model that was read back from ONNX does not name the axis.
      const WeftTensor &declared = model.getInputs()[state.input];
      ArrayRef<int64_t> shape =
          ArrayRef(given[state.input].shape).take_front(declared.rank);
      auto axes = llvm::seq(llvm::size(shape));
      auto axis = llvm::find_if(axes, [&](int64_t each) {
        return each != state.shardAxis && shape[each] < declared.shape[each];
      });
      if (axis == axes.end())
        continue;
      int64_t size = shape[*axis];
      past = past.value_or(size);
      if (*past > 0 && size != *past)
        return std::nullopt;
    }
  }
  return past.value_or(0);
}

/// Returns the inputs of a trial that are optional, or those that are not.
static std::vector<Tensor> pickInputs(const CompiledModel &model,
                                      const Trial &trial, bool areOptional) {
  std::vector<Tensor> picked;
  for (const Tensor &input : trial.inputs)
    if (llvm::is_contained(model.getOptionalNames(), input.name) == areOptional)
      picked.push_back(input);
  return picked;
}

bool weft::isGivenUp(const CompiledModel &model, const Trial &trial) {
  std::optional<int64_t> past =
      findPast(model, pickInputs(model, trial, /*areOptional=*/false));
  return !past || (*past == 0 && !model.getProperty(WEFT_NEEDS_PAST).empty());
}

static Error runPadded(CompiledModel &model, ArrayRef<Tensor> given,
                       ArrayRef<Tensor> optional, std::vector<Tensor> &inputs) {
  ArrayRef<WeftTensor> declared = model.getInputs();
  std::optional<int64_t> past = findPast(model, given);
  if (!past)
    return makeError("its caches hold different numbers of positions");
  DenseMap<int64_t, int64_t> shardAxes;
  for (const WeftState &state : model.getStates())
    shardAxes[state.input] = state.shardAxis;

  inputs.assign(declared.size(), {});
  llvm::append_range(inputs, optional);
  // Only a run that starts a sequence computes the caches of cross attention.
  SmallVector<int64_t> lengths = {*past};
  if (declared.size() > given.size() + 1)
    lengths.insert(lengths.begin(), 0);
  for (int64_t length : lengths) {
    for (auto [index, source] : llvm::enumerate(given)) {
      SmallVector<int64_t> shape = source.shape;
      for (int64_t axis = 0;
           axis < std::min(llvm::size(shape), declared[index].rank); ++axis)
        if (axis != shardAxes.lookup_or(index, -1))
          shape[axis] = std::max(shape[axis], declared[index].shape[axis]);
      inputs[index] = source.resize(shape);
    }
    const WeftTensor &wanted = declared[given.size()];
    size_t tokens = findTokenInput(model.getInputNames()).value_or(0);
    Tensor &pastLength = inputs[given.size()] =
        Tensor::getZeros(pastLengthName, *findElementType(wanted.type),
                         ArrayRef(given[tokens].shape).take_front(wanted.rank));
    std::fill_n(reinterpret_cast<int64_t *>(pastLength.bytes.data()),
                pastLength.getCount(), length);
    if (Error error = model.run(inputs))
      return error;
  }
  return Error::success();
}

Expected<std::vector<Tensor>> weft::runAsSource(CompiledModel &model,
                                                const Trial &trial,
                                                MLIRContext &context) {
  ArrayRef<WeftTensor> declared = model.getInputs();
  std::vector<Tensor> given = pickInputs(model, trial, /*areOptional=*/false),
                      optional = pickInputs(model, trial, /*areOptional=*/true);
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
      outputs[state.output] = losesPositions(model, state)
                                  ? Tensor()
                                  : outputs[state.output].resize(
                                        trial.expected[state.output].shape);
  for (auto [output, expected] : llvm::zip(outputs, trial.expected))
    if (expected.element && output.element && output.element->bytes <= 2)
      output = convertFloats(output, *expected.element, context);
  return outputs;
}
