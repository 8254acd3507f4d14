//===- Sums.h - The terms of a sum of tensors -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_SUMS_H
#define WEFT_LIB_TRANSFORMS_PLACE_SUMS_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// `factor * value`, broadcast and cast as the sum needs.
struct Term {
  Value value;
  double factor;
};

/// Takes `sum` apart as far as is needed to expose the terms that `isWanted`
/// picks. It goes through no tensor that has another use.
SmallVector<Term> findTerms(Value sum, function_ref<bool(Value)> isWanted);

/// Returns the largest sum that `findTerms` would find `term` in.
Value findEnclosingSum(Value term);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_SUMS_H
