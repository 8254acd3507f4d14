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

/// Returns the norm whose rows `tensor` has, perhaps transformed or rounded.
NormOp findNorm(Value tensor);

/// Returns true if all `rows` can be rounded by one scale. That is so in a
/// residual block for a norm with like gains, and for attention to what such a
/// norm gives. The rows then have like magnitudes, and a row of NaN, which a
/// shared scale makes finite, still reaches the block's end.
bool hasEvenRows(HadamardOp rows);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_EVENROWS_H
