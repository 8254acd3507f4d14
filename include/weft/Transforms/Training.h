//===- Training.h - The state of a training step --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_TRAINING_H
#define WEFT_TRANSFORMS_TRAINING_H

#include "llvm/ADT/StringRef.h"

namespace mlir::weft {

/// The state that counts the steps. While it is 0, a step starts from the
/// weights of the model, whatever their state holds.
inline constexpr llvm::StringLiteral stepStateName = "training.step";
/// The state that dropout draws from, if there is any dropout.
inline constexpr llvm::StringLiteral seedStateName = "training.seed";
/// The state of a weight is named by this and the weight's own name.
inline constexpr llvm::StringLiteral weightStatePrefix = "weight:";

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_TRAINING_H
