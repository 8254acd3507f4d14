//===- Training.h - The state of a training step --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_TRAINING_H
#define WEFT_TRANSFORMS_TRAINING_H

#include "llvm/ADT/StringRef.h"
#include <optional>
#include <string>

namespace mlir::weft {

/// The state that counts the steps. While it is 0, a step starts from the
/// weights of the model, whatever their state holds.
inline constexpr llvm::StringLiteral stepStateName = "training.step";
/// The state that dropout draws from, if there is any dropout.
inline constexpr llvm::StringLiteral seedStateName = "training.seed";
/// The state of a weight is named by this and the weight's own name.
inline constexpr llvm::StringLiteral weightStatePrefix = "weight:";

/// A weight that starts as an earlier one, or as its transpose, and is trained
/// apart from it. Checkpoints may have been saved with the two tied.
struct Twin {
  /// The property of a function that lists them.
  static constexpr llvm::StringLiteral key = "twin";

  std::string encode() const;
  static std::optional<Twin> decode(llvm::StringRef text);

  std::string name, first;
  bool isTransposed = false;
};

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_TRAINING_H
