//===- EvenRows.h - Activations that can share a scale ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_EVENROWS_H
#define WEFT_ANALYSIS_EVENROWS_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Returns the norm that `tensor` comes from through layout and rounding, if
/// any.
NormOp findNorm(Value tensor);

/// Returns true if all rows of `tensor` can be rounded by one scale. That is so
/// for a norm in a residual block, and for attention to what such a norm gives.
/// Its rows have like magnitudes, and a row of NaN, which a shared scale would
/// make finite, still reaches the next layer.
bool hasEvenRows(Value tensor);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_EVENROWS_H
