//===- HeadBackward.h - The loss without whole logits ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_TRAIN_HEADBACKWARD_H
#define WEFT_LIB_TRANSFORMS_TRAIN_HEADBACKWARD_H

#include "../Interface/Loss.h"
#include "Backward.h"

namespace mlir::weft {

/// Returns the head that gives `logits` through nothing but casts and a
/// gathering from the ranks, or null.
LMHeadOp findPlainHead(Value logits);

/// Returns the mean cross entropy, and seeds the operands of the plain head
/// with their gradients. The logits of `rows` positions exist at a time.
FailureOr<Value> buildSlicedLoss(TensorBuilder &b, Value logits, Labels labels,
                                 int64_t rows, Backward &backward);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_TRAIN_HEADBACKWARD_H
