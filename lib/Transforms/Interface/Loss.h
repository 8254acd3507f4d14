//===- Loss.h - Scoring logits against labels -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_INTERFACE_LOSS_H
#define WEFT_LIB_TRANSFORMS_INTERFACE_LOSS_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// Returns the result that is called `logits`, or else the first that comes
/// from a head, or null.
OpOperand *findLogits(func::FuncOp function);

bool hasTensorNamed(func::FuncOp function, StringRef name);

struct Labels {
  /// A token of the vocabulary at every position, and whether it counts.
  Value tokens, counts;
};

/// Adds the input `labels`, with one for each row of `logits`.
Labels addLabels(TensorBuilder &b, func::FuncOp function, Value logits);

/// Returns in f32 the log-probability of each label, or 0 if it does not count.
Value scoreLabels(TensorBuilder &b, Value logits, Labels labels);

/// Returns how many labels count, in f32 and as at least 1.
Value countLabels(TensorBuilder &b, Labels labels);

/// Returns the mean cross entropy of the labels that count.
Value buildLoss(TensorBuilder &b, Value logits, Labels labels);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_INTERFACE_LOSS_H
