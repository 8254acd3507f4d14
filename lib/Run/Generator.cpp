//===- Generator.cpp - Feeding tokens to a model with a cache -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Generator.h"

#include "weft/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::weft;

static std::optional<size_t> findNamed(ArrayRef<std::string> names,
                                       ArrayRef<StringRef> candidates) {
  for (StringRef name : candidates)
    if (const auto *found = llvm::find(names, name); found != names.end())
      return found - names.begin();
  return std::nullopt;
}

/// Returns an input such as `past.0.conv` that is no state, though an output
/// such as `present.0.conv` is its next value.
static std::optional<std::string> findUnfedState(const CompiledModel &model) {
  SmallVector<std::string> inputs = model.getInputNames(),
                           outputs = model.getOutputNames();
  for (const WeftState &state : model.getStates())
    inputs[state.input] = outputs[state.output] = "";
  inputs.append(model.getOptionalNames().begin(),
                model.getOptionalNames().end());
  for (StringRef input : inputs) {
    StringRef rest = input;
    if ((rest.consume_front("past_key_values") || rest.consume_front("past")) &&
        !rest.contains("encoder") && !rest.contains("cross") &&
        findNamed(outputs, {("present" + rest).str(),
                            ("present_key_values" + rest).str()}))
      return input.str();
  }
  return std::nullopt;
}

Expected<Generator> Generator::create(CompiledModel &model, Team &team,
                                      std::vector<Tensor> inputs,
                                      int64_t piece) {
  Generator result(model, team, std::move(inputs), std::max<int64_t>(piece, 1));
  SmallVector<std::string> names = model.getInputNames();
  ArrayRef<WeftTensor> declared = model.getInputs();
  for (const WeftState &state : model.getStates())
    if (state.positionAxis >= 0)
      result.capacity = declared[state.input].shape[state.positionAxis];
  result.pastLength = findNamed(names, {pastLengthName});
  if (!result.pastLength || result.capacity <= 0)
    return makeError("to generate, a model must be compiled with --kv-cache");

  if (std::optional<std::string> name = findUnfedState(model))
    return makeError(
        "cannot generate: the input '" + *name +
        "' changes with each step, and is no cache that --kv-cache keeps");
  result.ids =
      findNamed(names, {"decoder_input_ids", "input_ids", "ids", "tokens"});
  if (!result.ids || declared[*result.ids].rank != 2)
    return makeError("to generate, a model needs 'input_ids' or "
                     "'decoder_input_ids', as [batch, positions]");
  // An encoder's mask is not as long as the cache.
  if (names[*result.ids] == "decoder_input_ids" ||
      findNamed(names, {"encoder_hidden_states"}))
    result.mask = findNamed(names, {"decoder_attention_mask"});
  else
    result.mask = findNamed(names, {"attention_mask"});
  result.positions = findNamed(names, {"decoder_position_ids", "position_ids"});
  result.cachePositions = findNamed(names, {"cache_position"});
  result.scores =
      findNamed(model.getOutputNames(), {"logits", "argmax"}).value_or(0);
  for (std::optional<size_t> input :
       {result.ids, result.mask, result.positions, result.cachePositions})
    if (input &&
        findElementType(declared[*input].type)->name.ends_with("float16"))
      return makeError("to generate, '" + names[*input] +
                       "' must not be a 16-bit float");
  if (int64_t fixed = declared[*result.ids].shape[1]; fixed > 0) {
    result.piece = fixed;
    result.isPieceFixed = true;
  }
  return result;
}

Error Generator::start(TokenRows prompt) {
  size_t length = isPieceFixed ? piece : 0;
  for (const std::vector<int64_t> &row : prompt)
    length = std::max(length, row.size());
  for (std::vector<int64_t> &row : prompt) {
    if (row.size() < length && !mask)
      return makeError(
          "the model has no attention mask, so each row of the prompt needs " +
          Twine(length) + " tokens");
    for (StringRef reason : model.getProperty(WEFT_NO_LEFT_PADDING))
      if (row.size() < length)
        return makeError(reason + ", so each row of the prompt needs " +
                         Twine(length) + " tokens");
    row.insert(row.begin(), length - row.size(), padding);
  }

  if (prompt.size() != rows.size()) {
    fed = 0;
    for (const WeftState &state : model.getStates())
      if (state.positionAxis >= 0 || !rows.empty())
        inputs[state.input] = {};
  }
  // The last position is fed in any case, for its logits.
  fed = std::min<int64_t>(fed, length - 1);
  for (auto [row, earlier] : llvm::zip(prompt, rows))
    fed = std::mismatch(row.begin(), row.begin() + fed, earlier.begin()).first -
          row.begin();
  rows = std::move(prompt);
  return Error::success();
}

void Generator::append(ArrayRef<int64_t> tokens) {
  for (auto [row, token] : llvm::zip_equal(rows, tokens))
    row.push_back(token);
}

void Generator::fill(std::optional<size_t> input, ArrayRef<int64_t> shape,
                     function_ref<int64_t(int64_t, int64_t)> getElement) {
  if (!input)
    return;
  const WeftTensor &declared = model.getInputs()[*input];
  Tensor &tensor = inputs[*input] =
      Tensor::getZeros(declared.name, *findElementType(declared.type), shape);
  int64_t width = shape.empty() ? 1 : shape.back();
  bool isFloat = tensor.element->name == "float32",
       isDouble = tensor.element->name == "float64";
  for (int64_t i = 0, count = tensor.getCount(); i < count; ++i) {
    int64_t number = getElement(i / width, i % width);
    int64_t bits =
        isFloat    ? llvm::bit_cast<uint32_t>(static_cast<float>(number))
        : isDouble ? llvm::bit_cast<int64_t>(static_cast<double>(number))
                   : number;
    std::memcpy(&tensor.bytes[i * tensor.element->bytes], &bits,
                tensor.element->bytes);
  }
}

Error Generator::feed(int64_t first, int64_t count) {
  int64_t batch = rows.size();
  auto padded =
      llvm::map_to_vector(rows, [](const std::vector<int64_t> &row) -> int64_t {
        return llvm::count(row, padding);
      });
  fill(ids, {batch, count}, [&](int64_t row, int64_t i) {
    return std::max<int64_t>(rows[row][first + i], 0);
  });
  fill(mask, {batch, capacity}, [&](int64_t row, int64_t i) {
    return i >= padded[row] && i < first + count;
  });
  fill(positions, {batch, count}, [&](int64_t row, int64_t i) {
    return std::max<int64_t>(first + i - padded[row], 0);
  });
  fill(cachePositions, count, [&](int64_t, int64_t i) { return first + i; });
  fill(pastLength, {}, [&](int64_t, int64_t) { return first; });
  return model.run(inputs);
}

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

Expected<SmallVector<int64_t>> Generator::predict(TokenSampler &sampler) {
  int64_t length = rows.front().size();
  if (length > capacity)
    return makeError("the cache is full: it holds " + Twine(capacity) +
                     " positions, and " + Twine(length) + " are needed");
  while (fed < length) {
    // A model that takes a fixed number of positions sees some again.
    int64_t first = isPieceFixed ? std::min(fed, length - piece) : fed;
    int64_t count = std::min(piece, length - first);
    if (Error error = feed(first, count))
      return error;
    fed = first + count;
  }

  SmallVector<int64_t> tokens;
  if (team.getRank() == 0)
    if (Error error = choose(sampler).moveInto(tokens))
      return error;
  team.broadcast(tokens);
  return tokens;
}

Expected<SmallVector<int64_t>> Generator::choose(TokenSampler &sampler) {
  const WeftTensor &output = model.viewOutputs()[*scores];
  const ElementTypeInfo &element = *findElementType(output.type);
  bool isChosen = StringRef(output.name) == "argmax" && element.name == "int64";
  if (output.rank < 2 || output.shape[0] != llvm::size(rows) ||
      (!isChosen && !element.name.contains("float")))
    return makeError(
        "to generate, a model must give 'logits' or 'argmax' for each row");
  if (isChosen && !sampler.isGreedy())
    return makeError(
        "a model that was compiled with --head=argmax cannot be sampled from");
  int64_t width = isChosen ? 1 : output.shape[output.rank - 1];
  int64_t rowSize =
      ShapedType::getNumElements(ArrayRef(output.shape + 1, output.rank - 1));
  SmallVector<int64_t> tokens;
  for (size_t row = 0; row < rows.size(); ++row) {
    const char *last = static_cast<char *>(output.data) +
                       ((row + 1) * rowSize - width) * element.bytes;
    std::optional<int64_t> token =
        isChosen ? *reinterpret_cast<const int64_t *>(last)
                 : sampler.choose(readFloats(last, element, width));
    if (!token)
      return makeError("the logits of row " + Twine(row) + " hold NaN");
    tokens.push_back(*token);
  }
  return tokens;
}
