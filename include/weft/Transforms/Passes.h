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
enum class CacheType { Source, BF16, F16, FP8 };

/// How weights are quantised, and whether activations are too.
enum class Scheme { Int8, Int4, FP8, Ternary };
enum class Activations { Auto, Float, Narrow };

enum class Optimizer { SGD, Adagrad, Adam, AdamW, Prodigy };
enum class StateType { F32, Int8 };

/// These give passes, pipelines and tools the same spellings.
inline llvm::cl::ValuesClass listLogits() {
  return llvm::cl::values(
      clEnumValN(Logits::All, "all", "All of them (default)"),
      clEnumValN(Logits::Last, "last", "Only the last"));
}
inline llvm::cl::ValuesClass listHeads() {
  return llvm::cl::values(
      clEnumValN(Head::Logits, "logits", "The logits (default)"),
      clEnumValN(Head::Argmax, "argmax", "The likeliest token"),
      clEnumValN(Head::Logprobs, "logprobs",
                 "The log-probability of each of the 'labels'"),
      clEnumValN(Head::Loss, "loss", "The mean cross entropy of the 'labels'"));
}
inline llvm::cl::ValuesClass listNarrowTypes() {
  return llvm::cl::values(clEnumValN(NarrowType::BF16, "bf16", "bfloat16"),
                          clEnumValN(NarrowType::F16, "f16", "float16"));
}
inline llvm::cl::ValuesClass listCacheTypes() {
  return llvm::cl::values(
      clEnumValN(CacheType::Source, "source", "As in the source (default)"),
      clEnumValN(CacheType::BF16, "bf16", "bfloat16"),
      clEnumValN(CacheType::F16, "f16", "float16"),
      clEnumValN(CacheType::FP8, "fp8", "E4M3, which saturates at 448"));
}
inline llvm::cl::ValuesClass listSchemes() {
  return llvm::cl::values(
      clEnumValN(Scheme::Int8, "int8", "A scale for each output"),
      clEnumValN(Scheme::Int4, "int4", "A scale for each block of 32"),
      clEnumValN(Scheme::FP8, "fp8", "E4M3, with a scale for each output"),
      clEnumValN(Scheme::Ternary, "ternary", "-1, 0 or 1 times the mean size"));
}
inline llvm::cl::ValuesClass listActivations() {
  return llvm::cl::values(
      clEnumValN(Activations::Auto, "auto",
                 "int8, but floats for fp8 (default)"),
      clEnumValN(Activations::Float, "float", "Floats"),
      clEnumValN(Activations::Narrow, "narrow", "int8, or E4M3 for fp8"));
}
inline llvm::cl::ValuesClass listOptimizers() {
  return llvm::cl::values(clEnumValN(Optimizer::SGD, "sgd",
                                     "Gradient descent, perhaps with momentum"),
                          clEnumValN(Optimizer::Adagrad, "adagrad", "Adagrad"),
                          clEnumValN(Optimizer::Adam, "adam", "Adam"),
                          clEnumValN(Optimizer::AdamW, "adamw",
                                     "Adam with decoupled decay (default)"),
                          clEnumValN(Optimizer::Prodigy, "prodigy",
                                     "Adam that finds its own rate"));
}
inline llvm::cl::ValuesClass listStateTypes() {
  return llvm::cl::values(
      clEnumValN(StateType::F32, "f32", "32-bit floats (default)"),
      clEnumValN(StateType::Int8, "int8", "8-bit codes, scaled by blocks"));
}

/// The label of a position that does not count.
inline constexpr int64_t ignoredLabel = -100;
/// The input that says how many positions of the caches are in use.
inline constexpr llvm::StringLiteral pastLengthName = "past_length";
/// The input of a merged decoder that says whether it has a past.
inline constexpr llvm::StringLiteral cacheBranchName = "use_cache_branch";

#define GEN_PASS_DECL
#include "weft/Transforms/Passes.h.inc"

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_PASSES_H
