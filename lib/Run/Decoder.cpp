//===- Decoder.cpp - One step of a model that has state -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Decoder.h"

#include "weft/Support/DecoderNames.h"
#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// What the model takes
//===----------------------------------------------------------------------===//

/// Returns an input such as `past.0.conv` that is no state, though an output
/// such as `present.0.conv` is its next value.
static std::optional<std::string> findUnfedState(const CompiledModel &model) {
  SmallVector<std::string> inputs = model.getAllInputNames(),
                           outputs = model.getOutputNames();
  for (const WeftState &state : model.getStates())
    inputs[state.input] = outputs[state.output] = "";
  for (StringRef input : inputs)
    if (!input.contains("encoder") && !input.contains("cross") &&
        findNextValue(input, outputs))
      return input.str();
  return std::nullopt;
}

Error Decoder::findPorts() {
  SmallVector<std::string> names = model.getInputNames();
  ArrayRef<WeftTensor> declared = model.getInputs();
  pastLength = findNamed(names, {pastLengthName});
  if (!pastLength || model.getStates().empty())
    return makeError("to generate, a model must be compiled with --kv-cache");
  if (std::optional<std::string> name = findUnfedState(model))
    return makeError(
        "cannot generate: the input '" + *name +
        "' changes with each step, and is no cache that --kv-cache keeps");

  ids = findTokenInput(names);
  if (!ids || declared[*ids].rank != 2)
    return makeError("to generate, a model needs 'input_ids' or "
                     "'decoder_input_ids', as [batch, positions]");
  mask = findMaskInput(names);
  positions = findNamed(names, {"decoder_position_ids", "position_ids"});
  cachePositions = findNamed(names, {"cache_position"});
  cacheBranch = findNamed(names, {cacheBranchName});
  scores = findNamed(model.getOutputNames(), {"logits", "argmax"}).value_or(0);
  for (std::optional<size_t> input : {ids, mask, positions, cachePositions})
    if (input &&
        findElementType(declared[*input].type)->name.ends_with("float16"))
      return makeError("to generate, '" + names[*input] +
                       "' must not be a 16-bit float");
  return Error::success();
}

void Decoder::findLimits() {
  auto getLeast = [&](StringRef key) {
    int64_t least = INT64_MAX, number;
    for (StringRef text : model.getProperty(key))
      if (llvm::to_integer(text, number))
        least = std::min(least, number);
    return least;
  };
  longestStep = getLeast(WEFT_LONGEST_STEP);
  capacity = getLeast(WEFT_CAPACITY);
  for (const WeftState &state : model.getStates())
    if (state.positionAxis >= 0 && capacity == INT64_MAX)
      capacity = model.getInputs()[state.input].shape[state.positionAxis];
}

void Decoder::setAsideGiven() {
  SmallVector<std::optional<size_t>> own = {
      ids, mask, positions, cachePositions, pastLength, cacheBranch};
  bool wantsPast = cacheBranch && inputs[*cacheBranch].bytes == StringRef("\1");
  for (const WeftState &state : model.getStates()) {
    own.push_back(state.input);
    if (state.positionAxis >= 0)
      inputs[state.input] = {};
    else if (cacheBranch && !model.isRecurrent(state))
      startsByBranch |= !wantsPast || !inputs[state.input].element;
  }
  for (auto [place, input] : llvm::enumerate(inputs))
    if (input.element && !input.shape.empty() &&
        !llvm::is_contained(own, place))
      given.emplace_back(place, input);
}

Expected<Decoder> Decoder::create(CompiledModel &model,
                                  std::vector<Tensor> inputs) {
  Decoder result(model, std::move(inputs));
  if (Error error = result.findPorts())
    return error;
  result.findLimits();
  result.setAsideGiven();
  return result;
}

std::optional<int64_t> Decoder::getFixedSize(int64_t axis) const {
  int64_t size = model.getInputs()[*ids].shape[axis];
  return size > 0 ? std::optional(size) : std::nullopt;
}

bool Decoder::canRewind() const {
  return model.getProperty(WEFT_NO_REWIND).empty() &&
         model.getProperty(WEFT_RECURRENT_STATE).empty();
}

bool Decoder::hasRowLengths() const {
  return model.getInputs()[*pastLength].rank == 1 && !cachePositions;
}

bool Decoder::canShareStep(int64_t past, int64_t other) const {
  if (!model.getProperty(WEFT_ROWS_INTERACT).empty() && !getFixedBatch())
    return false;
  return past == other ||
         (hasRowLengths() && (!startsByBranch || (past > 0 && other > 0)));
}

StringRef Decoder::findPaddingObstacle() const {
  if (!mask)
    return "the model has no attention mask";
  SmallVector<StringRef> reasons = model.getProperty(WEFT_NO_LEFT_PADDING);
  return reasons.empty() ? "" : reasons.front();
}

//===----------------------------------------------------------------------===//
// A step
//===----------------------------------------------------------------------===//

void Decoder::fill(std::optional<size_t> input, ArrayRef<int64_t> shape,
                   function_ref<int64_t(int64_t)> getElement) {
  if (!input)
    return;
  const WeftTensor &declared = model.getInputs()[*input];
  Tensor &tensor = inputs[*input] =
      Tensor::getZeros(declared.name, *findElementType(declared.type), shape);
  bool isFloat = tensor.element->name == "float32",
       isDouble = tensor.element->name == "float64";
  for (int64_t i = 0, count = tensor.getCount(); i < count; ++i) {
    int64_t number = getElement(i);
    int64_t bits =
        isFloat    ? llvm::bit_cast<uint32_t>(static_cast<float>(number))
        : isDouble ? llvm::bit_cast<int64_t>(static_cast<double>(number))
                   : number;
    std::memcpy(&tensor.bytes[i * tensor.element->bytes], &bits,
                tensor.element->bytes);
  }
}

void Decoder::pickGivenRows(ArrayRef<Feed> feeds) {
  auto prompts = llvm::map_to_vector(feeds, std::mem_fn(&Feed::prompt));
  if (prompts == pickedPrompts)
    return;
  pickedPrompts = prompts;
  for (const auto &[place, whole] : given) {
    Tensor &picked = inputs[place] = whole;
    ArrayRef<WeftTensor> declared = model.getInputs();
    if (whole.shape[0] != static_cast<int64_t>(promptCount) ||
        (place < declared.size() && declared[place].rank > 0 &&
         declared[place].shape[0] == whole.shape[0]))
      continue;
    size_t rowBytes = whole.bytes.size() / promptCount;
    picked.shape[0] = prompts.size();
    picked.bytes.clear();
    for (size_t prompt : prompts)
      picked.bytes.append(whole.bytes, prompt * rowBytes, rowBytes);
  }
}

void Decoder::fillAll(ArrayRef<Feed> feeds, int64_t count) {
  int64_t batch = feeds.size(), longest = 0;
  SmallVector<int64_t> padded;
  for (const Feed &feed : feeds) {
    padded.push_back(llvm::count(feed.tokens, padding));
    longest = std::max(longest, feed.past);
  }
  auto getDeclared = [&](std::optional<size_t> input) {
    const WeftTensor &declared = model.getInputs()[input.value_or(0)];
    return ArrayRef(declared.shape, input ? declared.rank : 0);
  };

  fill(ids, {batch, count}, [&](int64_t i) {
    const Feed &feed = feeds[i / count];
    return std::max<int64_t>(feed.tokens[feed.past + i % count], 0);
  });
  // Where nothing is cached, the mask covers the new positions alone.
  int64_t width = capacity == INT64_MAX ? count : longest + count;
  if (getDeclared(mask).size() == 2 && getDeclared(mask)[1] > 0)
    width = getDeclared(mask)[1];
  fill(mask, {batch, width}, [&](int64_t i) {
    return i % width >= padded[i / width] &&
           i % width < feeds[i / width].past + count;
  });
  // Text has the same place along each axis of a multimodal rotation.
  SmallVector<int64_t> shape = {batch, count};
  if (ArrayRef<int64_t> declared = getDeclared(positions); declared.size() == 3)
    shape.insert(shape.begin(), declared[0] > 0 ? declared[0] : 3);
  fill(positions, shape, [&](int64_t i) {
    int64_t row = i / count % batch;
    return std::max<int64_t>(feeds[row].past + i % count - padded[row], 0);
  });
  fill(cachePositions, count, [&](int64_t i) { return longest + i; });
  fill(pastLength, SmallVector<int64_t>(getDeclared(pastLength).size(), batch),
       [&](int64_t row) { return feeds[row].past; });
  fill(cacheBranch, SmallVector<int64_t>(getDeclared(cacheBranch).size(), 1),
       [&](int64_t) { return longest > 0 || !startsByBranch; });
  pickGivenRows(feeds);
}

Error Decoder::resize(size_t rows, size_t prompts) {
  if (rowCount > 0)
    for (const WeftState &state : model.getStates())
      inputs[state.input] = {};
  rowCount = rows;
  promptCount = prompts;
  pickedPrompts.clear();
  // The state takes its sizes from the inputs of a step for all rows.
  SmallVector<int64_t> tokens(getFixedStep().value_or(1));
  SmallVector<Feed> feeds(rows, {tokens, 0, 0});
  fillAll(feeds, tokens.size());
  return model.fillMissingState(inputs);
}

Error Decoder::clear(size_t row) {
  return model.clearRecurrentState(inputs, {row, 1, rowCount});
}

Error Decoder::step(size_t firstRow, ArrayRef<Feed> feeds, int64_t count) {
  fillAll(feeds, count);
  fedRows = feeds.size();
  return model.run(inputs, RowRange{firstRow, fedRows, rowCount});
}

//===----------------------------------------------------------------------===//
// The scores
//===----------------------------------------------------------------------===//

static std::vector<float>
readFloats(const char *bytes, const ElementTypeInfo &element, int64_t count) {
  std::vector<float> floats(count);
  auto convert = [&](auto *source) {
    std::copy_n(source, count, floats.begin());
  };
  if (element.bytes == 4)
    convert(reinterpret_cast<const float *>(bytes));
  else if (element.bytes == 8)
    convert(reinterpret_cast<const double *>(bytes));
  else if (element.name == "float16")
    convert(reinterpret_cast<const _Float16 *>(bytes));
  else
    for (auto [i, number] : llvm::enumerate(floats))
      number = llvm::bit_cast<float>(
          uint32_t(reinterpret_cast<const uint16_t *>(bytes)[i]) << 16);
  return floats;
}

Expected<int64_t> Decoder::choose(size_t feed, ArrayRef<int64_t> seen,
                                  TokenSampler &sampler) const {
  const WeftTensor &output = model.viewOutputs()[*scores];
  const ElementTypeInfo &element = *findElementType(output.type);
  bool isChosen = StringRef(output.name) == "argmax" && element.name == "int64";
  if (output.rank < 2 || output.shape[0] != static_cast<int64_t>(fedRows) ||
      (!isChosen && !element.name.contains("float")))
    return makeError(
        "to generate, a model must give 'logits' or 'argmax' for each row");
  if (isChosen && !sampler.takesLargest())
    return makeError(
        "a model that was compiled with --head=argmax cannot be sampled from");

  int64_t width = isChosen ? 1 : output.shape[output.rank - 1];
  int64_t rowSize =
      ShapedType::getNumElements(ArrayRef(output.shape + 1, output.rank - 1));
  const char *last = static_cast<char *>(output.data) +
                     ((feed + 1) * rowSize - width) * element.bytes;
  if (isChosen)
    return *reinterpret_cast<const int64_t *>(last);
  if (std::optional<int64_t> token =
          sampler.choose(readFloats(last, element, width), seen))
    return *token;
  return makeError("the logits of row " + Twine(pickedPrompts[feed]) +
                   " hold NaN");
}
