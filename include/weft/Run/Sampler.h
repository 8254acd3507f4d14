//===- Sampler.h - Choosing the next token --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_SAMPLER_H
#define WEFT_RUN_SAMPLER_H

#include "mlir/Support/LLVM.h"
#include "weft/Support/Errors.h"
#include "llvm/ADT/ArrayRef.h"
#include <random>

namespace mlir::weft {

class TokenSampler {
public:
  /// The members mean what they do in `WeftRequest`.
  struct Settings {
    double temperature = 0;
    int64_t topK = 0;
    double topP = 1, repetitionPenalty = 1;
    uint64_t seed = 0;
  };

  explicit TokenSampler(const Settings &settings)
      : settings(settings), random(settings.seed) {}

  static Error check(const Settings &settings);

  /// Returns true if it always takes the token with the largest logit.
  bool takesLargest() const {
    return isGreedy() && settings.repetitionPenalty == 1;
  }
  /// `seen` is the sequence so far. Returns nothing if a logit is NaN.
  std::optional<int64_t> choose(std::vector<float> logits,
                                ArrayRef<int64_t> seen);

private:
  bool isGreedy() const {
    return settings.temperature == 0 || settings.topK == 1;
  }

  Settings settings;
  std::mt19937_64 random;
};

} // namespace mlir::weft

#endif // WEFT_RUN_SAMPLER_H
