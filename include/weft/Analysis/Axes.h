//===- Axes.h - How axes pass through ops ---------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Slicing, padding and sharding all ask whether an op treats each position of
// an axis by itself. One table answers for all of them.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_AXES_H
#define WEFT_ANALYSIS_AXES_H

#include "weft/Analysis/Matchers.h"

namespace mlir::weft {

/// Returns which axes of an op correspond. A composite op
/// answers for itself.
Factors getFactors(TensorBuilder &b, Operation *op);

/// Returns the operands' axes that correspond to `axis` of the result, if each
/// position of the result needs only that position of theirs. An operand with
/// `noAxis` serves all positions. Ops without tensor operands have no rule.
std::optional<OperandAxes> traceAxis(TensorBuilder &b, Operation *op,
                                     int64_t axis, unsigned result = 0);

/// Returns the axis of the result that `traceAxis` leads to `axis` of `use`.
std::optional<int64_t> followAxis(TensorBuilder &b, OpOperand &use,
                                  int64_t axis);

/// Builds `op` again from `operands`, which give `axis` of its first result
/// `size`, and returns that result.
Value rebuildAlong(TensorBuilder &b, Operation *op, ValueRange operands,
                   int64_t axis, const SizeExpr &size);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_AXES_H
