//===- Rope.cpp - Rotary position embedding -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/ShapeChecks.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::shapes;

FailureOr<Shape> RopeOp::inferShape(ShapeQuery &query) {
  if (failed(checkHasAxes(*this, getInput())))
    return failure();
  Shape shape = query.getShape(getInput());
  int64_t rank = shape.size(), width = getWidth();
  if (width <= 0 || width % 2 != 0 ||
      width > getInput().getType().getShape().back())
    return emitOpError("needs an even width within a static last axis");
  if (failed(checkRank(*this, "tables", getCos(), getPositions() ? 2 : rank)) ||
      failed(checkRank(*this, "positions", getPositions(), rank - 1)))
    return failure();
  int64_t entries = getCos().getType().getShape().back();
  if (entries != width && entries != width / 2)
    return emitOpError("needs tables with ")
           << width << " or " << width / 2 << " entries in a row";

  requireEqual(query, query.getShape(getSin()), query.getShape(getCos()));
  requireBroadcast(query, getPositions() ? Value(getPositions()) : getCos(),
                   ArrayRef(shape).drop_back());
  return shape;
}

SmallVector<Value> RopeOp::decompose(TensorBuilder &b) {
  int64_t last = getType().getRank() - 1, width = getWidth(), half = width / 2;
  Value cos = getCos(), sin = getSin();
  if (Value positions = getPositions()) {
    cos = b.gather(cos, positions, 0);
    sin = b.gather(sin, positions, 0);
  }

  bool interleaved = getLayout() == RopeLayout::Interleaved;
  auto firsts = [&](Value lanes) {
    return b.slice(lanes, last, 0, half, interleaved ? 2 : 1);
  };
  auto seconds = [&](Value lanes) {
    return b.slice(lanes, last, interleaved ? 1 : half, half,
                   interleaved ? 2 : 1);
  };
  auto pair = [&](Value first, Value second) {
    if (!interleaved)
      return b.concat({first, second}, last);
    Shape shape = b.shape(first);
    shape.back() = width;
    first = b.unsqueeze(first, last + 1);
    second = b.unsqueeze(second, last + 1);
    return b.reshape(b.concat({first, second}, last + 1), shape);
  };
  if (hasPairTables()) {
    cos = pair(cos, cos);
    sin = pair(sin, sin);
  }

  Value x = b.cast(b.slice(getInput(), last, 0, width), elementOf(cos));
  Value first = firsts(x), second = seconds(x);
  Value turned =
      getReversed() ? pair(second, b.neg(first)) : pair(b.neg(second), first);
  Value straight = b.mul(x, cos);
  Value rotated = b.add(straight, b.mul(turned, sin));
  rotated = b.cast(rotated, getType().getElementType());
  int64_t passed = getType().getDimSize(last) - width;
  if (passed == 0)
    return {rotated};
  return {b.concat({rotated, b.slice(getInput(), last, width, passed)}, last)};
}

Factors RopeOp::getFactors() {
  Factors factors(*this);
  for (int64_t axis : llvm::seq(getType().getRank() - 1)) {
    Factor &factor = factors.add(axis).on(0, axis);
    for (OpOperand &table :
         getOperation()->getOpOperands().drop_front(getPositions() ? 3 : 1))
      factor.onUnlessRepeated(table, axis);
  }
  return factors;
}

Precision RopeOp::getPrecision() { return Precision::Follows; }

OperandRole RopeOp::getOperandRole(unsigned operand) {
  return operand == 0 ? OperandRole::Data : OperandRole::Angles;
}

/// The transpose of a rotation is its inverse, if the lanes share their angle.
FailureOr<Gradients> RopeOp::differentiate(TensorBuilder &b, Value gradient,
                                           GradientQuery &query) {
  if (!hasPairTables() || query.isWanted(1) || query.isWanted(2))
    return query.throughDecomposition();
  return query.byOperand([&](unsigned) -> Value {
    return b.create<RopeOp>(elementOf(gradient), getLayout(), gradient,
                            getCos(), getSin(), getPositions(), getWidth(),
                            !getReversed());
  });
}
