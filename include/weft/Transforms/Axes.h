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

#ifndef WEFT_TRANSFORMS_AXES_H
#define WEFT_TRANSFORMS_AXES_H

#include "weft/Transforms/Matchers.h"

namespace mlir::weft {

/// For each operand of an op, an axis or `noAxis`.
using OperandAxes = SmallVector<int64_t, 4>;
inline constexpr int64_t noAxis = -1;

/// Returns the operands' axes that correspond to `axis` of the result, if each
/// position of the result needs only that position of theirs. An operand with
/// `noAxis` serves all positions. Ops without tensor operands have no rule.
std::optional<OperandAxes> traceAxis(TensorBuilder &b, Operation *op,
                                     int64_t axis);

/// Returns the axis of the result that `traceAxis` leads to `axis` of `use`.
std::optional<int64_t> followAxis(TensorBuilder &b, OpOperand &use,
                                  int64_t axis);

/// Builds `op` again from `operands`, which give `axis` of its result `size`.
Value rebuildAlong(TensorBuilder &b, Operation *op, ValueRange operands,
                   int64_t axis, const SizeExpr &size);

/// An integer tensor whose elements are `step` times their position on `axis`.
/// One of zeros has `noAxis`.
struct Ramp {
  int64_t axis;
  SizeExpr step;
};
std::optional<Ramp> matchRamp(TensorBuilder &b, Value index);

/// Exporters fetch each entry of a padding mask by its own position. Replaces
/// such gathers by the part of the tensor that is read. An input is assumed to
/// be read whole where its labels say so, and with `coversCache` where it is
/// read as far as a cache and the new positions go.
void dropIdentityGathers(func::FuncOp function, bool coversCache = false);

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_AXES_H
