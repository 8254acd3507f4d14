//===- Sampler.h - Choosing the next token --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_SAMPLER_H
#define WEFT_RUN_SAMPLER_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include <random>

namespace mlir::weft {

class TokenSampler {
public:
  /// A `temperature` of 0 takes the likeliest token, and a `topK` of 0 all.
  TokenSampler(double temperature, size_t topK, uint64_t seed)
      : temperature(temperature), topK(topK), random(seed) {}

  bool isGreedy() const { return temperature == 0 || topK == 1; }
  /// Returns nothing if a logit is NaN.
  std::optional<int64_t> choose(ArrayRef<float> logits);

private:
  double temperature;
  size_t topK;
  std::mt19937_64 random;
};

} // namespace mlir::weft

#endif // WEFT_RUN_SAMPLER_H
