//===- DecoderNames.cpp - What a decoder's inputs are called --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/DecoderNames.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace mlir;

std::optional<size_t> weft::findNamed(ArrayRef<std::string> names,
                                      ArrayRef<StringRef> candidates) {
  for (StringRef name : candidates)
    if (const auto *found = find(names, name); found != names.end())
      return found - names.begin();
  return std::nullopt;
}

std::optional<size_t> weft::findTokenInput(ArrayRef<std::string> inputs) {
  return findNamed(inputs, {"decoder_input_ids", "input_ids", "ids", "tokens"});
}

std::optional<size_t> weft::findMaskInput(ArrayRef<std::string> inputs) {
  // An encoder's mask is not as long as the cache.
  bool hasEncoder =
      findNamed(inputs, {"decoder_input_ids", "encoder_hidden_states"})
          .has_value();
  return findNamed(inputs, StringRef(hasEncoder ? "decoder_attention_mask"
                                                : "attention_mask"));
}

/// Returns the words of a name, less those that say which step it belongs to.
static SmallVector<std::string> getTimelessWords(StringRef name) {
  static constexpr StringLiteral tenses[] = {
      "past",    "prev", "previous", "old",     "in",  "input",  "initial",
      "present", "next", "new",      "updated", "out", "output", "final"};
  std::string lower = name.lower();
  // Only the past, in optimum's names, says that it holds keys and values.
  if (size_t place = lower.find("_key_values"); place != std::string::npos)
    lower.erase(place, StringRef("_key_values").size());
  SmallVector<StringRef> words;
  SplitString(lower, words, "._-/: ");
  erase_if(words, [](StringRef word) { return is_contained(tenses, word); });
  return to_vector_of<std::string>(words);
}

std::optional<size_t> weft::findNextValue(StringRef input,
                                          ArrayRef<std::string> outputs) {
  bool isCarried =
      input.contains_insensitive("past") ||
      (!input.contains_insensitive("hidden_states") &&
       any_of(
           std::array{"state", "cache", "conv", "ssm", "recurrent", "mem"},
           [&](StringRef word) { return input.contains_insensitive(word); }));
  if (!isCarried)
    return std::nullopt;
  SmallVector<std::string> words = getTimelessWords(input);
  const auto *found = find_if(outputs, [&](StringRef output) {
    return getTimelessWords(output) == words;
  });
  return found == outputs.end()
             ? std::nullopt
             : std::optional<size_t>(found - outputs.begin());
}
