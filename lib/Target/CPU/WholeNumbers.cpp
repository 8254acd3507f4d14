//===- WholeNumbers.cpp - Floats that hold small integers -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WholeNumbers.h"

#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
struct Interval {
  double lowest, highest;
};
} // namespace

/// Returns nothing unless `value` is made of bytes or of whole constants.
static std::optional<Interval> findWholeRange(Value value) {
  while (isa_and_present<BroadcastOp, ReshapeOp, SliceOp, TransposeOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  if (auto cast = value.getDefiningOp<CastOp>();
      cast && elementOf(cast.getInput()).isInteger(8))
    return elementOf(cast.getInput()).isUnsignedInteger()
               ? Interval{0, UINT8_MAX}
               : Interval{INT8_MIN, INT8_MAX};
  auto constant = value.getDefiningOp<ConstantOp>();
  if (!constant)
    return std::nullopt;
  Interval range = {0, 0};
  for (const APFloat &number : constant.getValue().getValues<APFloat>()) {
    if (!number.isInteger())
      return std::nullopt;
    range = {std::min(range.lowest, number.convertToDouble()),
             std::max(range.highest, number.convertToDouble())};
  }
  return range;
}

/// The same for such a value less a zero point, if it has one.
static std::optional<Interval> findCenteredRange(Value value) {
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<AddOp, SubOp>(op))
    return findWholeRange(value);
  std::optional<Interval> lhs = findWholeRange(op->getOperand(0)),
                          rhs = findWholeRange(op->getOperand(1));
  if (!lhs || !rhs)
    return std::nullopt;
  if (isa<SubOp>(op))
    rhs = {-rhs->highest, -rhs->lowest};
  return Interval{lhs->lowest + rhs->lowest, lhs->highest + rhs->highest};
}

std::optional<double> cpu::findWholeMagnitude(Value value) {
  std::optional<Interval> range = findCenteredRange(value);
  if (!range)
    return std::nullopt;
  return std::max(-range->lowest, range->highest);
}
