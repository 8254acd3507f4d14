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

std::optional<int64_t> TokenSampler::choose(ArrayRef<float> logits) {
  if (logits.empty() ||
      llvm::any_of(logits, [](float logit) { return std::isnan(logit); }))
    return std::nullopt;
  int64_t best = llvm::max_element(logits) - logits.begin();
  if (isGreedy() || std::isinf(logits[best]))
    return best;

  auto tokens = llvm::to_vector(llvm::seq<int64_t>(logits.size()));
  if (topK > 0 && topK < tokens.size()) {
    std::partial_sort(tokens.begin(), tokens.begin() + topK, tokens.end(),
                      [&](int64_t lhs, int64_t rhs) {
                        return std::pair(-logits[lhs], lhs) <
                               std::pair(-logits[rhs], rhs);
                      });
    tokens.truncate(topK);
  }
  double total = 0;
  auto bounds = llvm::map_to_vector(tokens, [&](int64_t token) {
    return total += std::exp((logits[token] - logits[best]) / temperature);
  });
  // The standard's distributions differ between libraries, and its engines
  // don't.
  double drawn = std::ldexp(random() >> 11, -53) * total;
  return tokens[std::min<size_t>(
      llvm::upper_bound(bounds, drawn) - bounds.begin(), tokens.size() - 1)];
}
