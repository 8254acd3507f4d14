//===- Passes.h - Weft's passes -------------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_PASSES_H
#define WEFT_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::weft {

/// The positions that the LM head is computed for.
enum class Logits { All, Last };
/// What a model gives in place of its logits.
enum class Head { Logits, Argmax, Logprobs, Loss };

enum class NarrowType { BF16, F16 };

/// The label of a position that does not count.
inline constexpr int64_t ignoredLabel = -100;
/// The input that says how many positions of the caches are in use.
inline constexpr llvm::StringLiteral pastLengthName = "past_length";

#define GEN_PASS_DECL
#include "weft/Transforms/Passes.h.inc"

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_PASSES_H
