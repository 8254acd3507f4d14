//===- Ranges.h - How large values can be shown to get --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_RANGES_H
#define WEFT_ANALYSIS_RANGES_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Follows magnitudes forwards from the constants and the weights, given that
/// inputs and normalised rows have elements of magnitude 1. A sum of n products
/// counts as sqrt(n) of them.
class RangeAnalysis : public ReachQuery {
public:
  explicit RangeAnalysis(func::FuncOp function);

  /// Returns a magnitude that `value` reaches, or 0 if none can be shown.
  /// Constants that are infinite already do not count.
  double getReach(Value value) const override { return reaches.lookup(value); }
  double getProductReach(Value input, Value weight,
                         int64_t outputAxis) override;

private:
  double compute(Operation *op);
  double computeElementwise(ElementwiseOp op);

  DenseMap<Value, double> reaches;
};

/// Calls `visit` on the elements of a constant or a weight of f32 or narrower
/// floats, some at a time and in order.
void readAsF32(Operation *op, function_ref<void(ArrayRef<float>)> visit);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_RANGES_H
