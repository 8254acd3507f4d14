//===- Lanes.h - Follows single elements of a row -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_FUSE_LANES_H
#define WEFT_LIB_TRANSFORMS_FUSE_LANES_H

#include "weft/Analysis/Matchers.h"

namespace mlir::weft {

/// A column of `value`, seen as a matrix whose rows have `width` elements.
struct Lane {
  Value value;
  int64_t width;
  int64_t index;
  int sign = 1;
};

/// Answers where a lane comes from, through any op that only moves or negates
/// the elements of each row.
class LaneTracer {
public:
  explicit LaneTracer(TensorBuilder &b) : b(b), evaluator(b, largestTable) {}

  /// Returns `lane` followed by the earlier lanes that hold the same numbers.
  /// Only with `mayRound` does it pass a cast to a narrower type.
  SmallVector<Lane> trace(Lane lane, bool mayRound = false);

  /// Continues `trace` past a gather of whole rows, with the lanes of gathers
  /// that pick the same rows from earlier tensors. Those must precede `user`.
  SmallVector<Lane> traceRows(Lane lane, Operation *user);

  /// Returns the sign that has been applied to a lane of a table.
  int getSign(Lane lane);

  /// Returns true if two lanes can be shown to be equal in every row.
  bool areEqual(const Lane &lhs, const Lane &rhs, int depth = 16);

  /// Builds a tensor of the given lanes of one value, with the `rows` as its
  /// leading axes. It starts as early as it can, so that a table that was
  /// doubled is not halved again.
  Value build(ArrayRef<Lane> lanes, ArrayRef<SizeExpr> rows);

private:
  /// Enough for the matrix that turns a head of 512 lanes.
  static constexpr int64_t largestTable = 512 * 512;

  /// With `anyRow`, the step may also repeat, drop or reorder whole rows.
  std::optional<Lane> step(const Lane &lane, bool anyRow);
  /// Returns the number in a lane that is the same constant in every row.
  std::optional<double> readLane(const Lane &lane);
  std::optional<Lane> stepThroughSigns(const Lane &lane, MulOp op);
  std::optional<Lane> stepThroughMatrix(const Lane &lane, MatmulOp op);

  TensorBuilder &b;
  Evaluator evaluator;
};

/// Returns where each trace passes `value`, or nothing if one does not.
std::optional<SmallVector<Lane>>
findInTraces(ArrayRef<SmallVector<Lane>> traces, Value value);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_FUSE_LANES_H
