//===- Sampler.cpp - Choosing the next token ------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Sampler.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVector.h"

using namespace mlir;
using namespace mlir::weft;

Error TokenSampler::check(const Settings &settings) {
  if (!(settings.temperature >= 0))
    return makeError("the temperature must not be negative");
  if (settings.topK < 0)
    return makeError("top-k must not be negative");
  if (!(settings.topP >= 0 && settings.topP <= 1))
    return makeError("top-p must lie between 0 and 1");
  if (!(settings.repetitionPenalty > 0) ||
      std::isinf(settings.repetitionPenalty))
    return makeError("the repetition penalty must be a number above 0");
  return Error::success();
}

static void penalize(MutableArrayRef<float> logits, ArrayRef<int64_t> seen,
                     float penalty) {
  for (int64_t token : DenseSet<int64_t>(llvm::from_range, seen))
    if (token >= 0 && token < llvm::size(logits))
      logits[token] =
          logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
}

std::optional<int64_t> TokenSampler::choose(std::vector<float> logits,
                                            ArrayRef<int64_t> seen) {
  if (logits.empty() ||
      llvm::any_of(logits, [](float logit) { return std::isnan(logit); }))
    return std::nullopt;
  if (settings.repetitionPenalty != 1)
    penalize(logits, seen, settings.repetitionPenalty);
  int64_t best = llvm::max_element(logits) - logits.begin();
  if (isGreedy() || std::isinf(logits[best]))
    return best;

  auto tokens = llvm::to_vector(llvm::seq<int64_t>(logits.size()));
  auto isLikelier = [&](int64_t lhs, int64_t rhs) {
    return std::pair(-logits[lhs], lhs) < std::pair(-logits[rhs], rhs);
  };
  auto getWeight = [&](int64_t token) {
    return std::exp((logits[token] - logits[best]) / settings.temperature);
  };
  if (settings.topK > 0 && settings.topK < llvm::size(tokens)) {
    std::partial_sort(tokens.begin(), tokens.begin() + settings.topK,
                      tokens.end(), isLikelier);
    tokens.truncate(settings.topK);
  }
  if (settings.topP < 1) {
    // A heap orders only the few tokens that are kept.
    double wanted =
        settings.topP * llvm::sum_of(llvm::map_range(tokens, getWeight));
    auto isRarer = [&](int64_t lhs, int64_t rhs) {
      return isLikelier(rhs, lhs);
    };
    std::make_heap(tokens.begin(), tokens.end(), isRarer);
    auto *kept = tokens.end();
    do {
      std::pop_heap(tokens.begin(), kept--, isRarer);
      wanted -= getWeight(*kept);
    } while (wanted > 0 && kept != tokens.begin());
    tokens.erase(tokens.begin(), kept);
  }
  double total = 0;
  auto bounds = llvm::map_to_vector(
      tokens, [&](int64_t token) { return total += getWeight(token); });
  // The standard's distributions differ between libraries, and its engines
  // don't.
  double drawn = std::ldexp(random() >> 11, -53) * total;
  return tokens[std::min<size_t>(
      llvm::upper_bound(bounds, drawn) - bounds.begin(), tokens.size() - 1)];
}
