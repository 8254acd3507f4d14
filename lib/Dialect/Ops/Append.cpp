//===- Append.cpp - Appending to rows of different lengths ----------------===//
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

FailureOr<Shape> AppendOp::inferShape(ShapeQuery &query) {
  if (failed(checkRank(*this, "past", getPast(), 4)) ||
      failed(checkRank(*this, "part", getPart(), 4)))
    return failure();
  if (getEvicts() && !getWindow())
    return emitOpError("evicts only with a window");
  Shape shape = query.getShape(getPart()), past = query.getShape(getPast());
  if (failed(requireVector(*this, query, "totals", getTotals(), shape[0])))
    return failure();
  past[2] = shape[2] = query.getSize(getSize());
  requireEqual(query, past, shape);
  return shape;
}

Value AppendOp::buildStarts(TensorBuilder &b) {
  return b.max(b.sub(getTotals(), b.fromSize(b.size(getPart(), 2))),
               b.fromSize(0));
}

/// Returns how many of each row's `counts` positions a buffer has dropped.
static Value countDropped(TensorBuilder &b, AppendOp op, Value counts) {
  SizeExpr capacity = b.size(op.getPast(), 2);
  SizeExpr slack = maxOf(capacity - static_cast<int64_t>(*op.getWindow()), 0);
  Value excess = b.max(b.sub(counts, b.fromSize(capacity)), b.fromSize(0));
  Value step = b.fromSize(slack + 1);
  return b.mul(b.div(b.add(excess, b.fromSize(slack)), step), step);
}

Value AppendOp::gatherRows(TensorBuilder &b) {
  AppendOp op = *this;
  Value starts = buildStarts(b);
  Shape shape = b.shape(op.getPart());
  SizeExpr cached = b.size(op.getPast(), 2);
  Value zero = b.fromSize(0), added = b.fromSize(shape[2]);
  starts = b.layAlong(starts, 0, 3);
  Value place = b.iotaAlong(b.size(op, 2), 2, 3);
  if (op.getEvicts())
    place = b.add(place, countDropped(b, op, b.add(starts, added)));

  // A position of zeros follows the past and the part.
  Value old = place, blank = b.fromSize(cached + shape[2]);
  if (op.getWindow()) {
    old = b.sub(place, countDropped(b, op, starts));
    old = b.select(b.lt(old, zero), blank, old);
  } else {
    starts = b.checkRange(starts, cached);
  }
  Value fresh = b.min(b.add(b.sub(place, starts), b.fromSize(cached)), blank);
  Value zeros = b.broadcast(b.scalarLike(op.getPart(), 0),
                            {shape[0], shape[1], 1, shape[3]});
  return b.gather(b.concat({op.getPast(), op.getPart(), zeros}, 2),
                  {b.iotaAlong(shape[0], 0, 3), b.iotaAlong(shape[1], 1, 3),
                   b.select(b.lt(place, starts), old, fresh)},
                  0);
}

/// Mostly all rows fill the past, and the new positions are only appended.
SmallVector<Value> AppendOp::decompose(TensorBuilder &b) {
  Value starts = buildStarts(b);
  Shape shape = b.shape(*this);
  SizeExpr cached = b.size(getPast(), 2),
           joined = cached + b.size(getPart(), 2);
  if (getWindow() || (shape[2] - joined).getConstant().value_or(0) != 0)
    return {gatherRows(b)};

  Value gaps = b.map(ScalarKind::Abs, b.sub(starts, b.fromSize(cached)));
  gaps = b.add(b.sumAll(gaps),
               b.map(ScalarKind::Abs, b.fromSize(shape[2] - joined)));
  OpBuilder &builder = b.getBuilder();
  Value gap = b.materialize(b.toSize(gaps));
  auto branch = scf::IfOp::create(
      builder, b.getLoc(), getType(),
      arith::CmpIOp::create(builder, b.getLoc(), arith::CmpIPredicate::eq, gap,
                            b.materialize(0)),
      /*withElseRegion=*/true);
  auto yield = [&](Value result) {
    scf::YieldOp::create(builder, b.getLoc(), b.conform(result, getType()));
  };
  builder.setInsertionPointToEnd(branch.thenBlock());
  yield(b.concat({getPast(), getPart()}, 2));
  builder.setInsertionPointToEnd(branch.elseBlock());
  yield(gatherRows(b));
  builder.setInsertionPointAfter(branch);
  for (auto [size, known] :
       llvm::zip_equal(b.shape(branch.getResult(0)), shape))
    b.assumeEqual(size, known);
  return {branch.getResult(0)};
}

Factors AppendOp::getFactors() {
  Factors factors(*this);
  factors.add(0).on(0, 0).on(1, 0).on(2, 0);
  for (int64_t axis : {1, 3})
    factors.add(axis).on(0, axis).on(1, axis);
  return factors;
}

SmallVector<Value> AppendOp::simplifyForTraining(TensorBuilder &b) {
  return {gatherRows(b)};
}
