//===- Axes.cpp - How axes pass through ops -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Axes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;

static Factors getReshapeFactors(TensorBuilder &b, ReshapeOp op) {
  Factors factors(op);
  for (const AxisGroup &group : groupAxes(b.shape(op.getInput()), b.shape(op)))
    if (group.from.size() == 1 && group.to.size() == 1)
      factors.add(group.to[0]).on(0, group.from[0]);
  return factors;
}

/// `describe` adds the operands' axes to the factor of each axis but the
/// `mixed`.
static Factors forEachAxis(Operation *op,
                           function_ref<void(Factor &, int64_t)> describe,
                           ArrayRef<int64_t> mixed = {}) {
  Factors factors(op);
  for (int64_t axis : llvm::seq(rankOf(op->getResult(0))))
    if (!llvm::is_contained(mixed, axis))
      describe(factors.add(axis), axis);
  return factors;
}

Factors weft::getFactors(TensorBuilder &b, Operation *op) {
  int64_t rank = rankOf(op->getResult(0));
  return llvm::TypeSwitch<Operation *, Factors>(op)
      .Case([](FactoredOp each) { return each.getFactors(); })
      .Case<ElementwiseOp, AllReduceOp>(
          [&](auto) { return Factors::getElementwise(op); })
      .Case<ShardOp, AllGatherOp, SliceOp, ConcatOp, InsertOp>([&](auto each) {
        return Factors::getElementwise(op, each.getAxis());
      })
      .Case<ScanOp, TopKOp>([&](auto) { return Factors::getRows(op); })
      .Case([&](GatherOp gather) {
        return Factors::getLookUp(op, gather.getAxis());
      })
      .Case([&](ReshapeOp reshape) { return getReshapeFactors(b, reshape); })
      .Case([&](ReduceOp reduce) {
        return forEachAxis(
            op, [](Factor &factor, int64_t axis) { factor.on(0, axis); },
            reduce.getAxes());
      })
      .Case([&](BroadcastOp broadcast) {
        return forEachAxis(op, [&](Factor &factor, int64_t axis) {
          if (int64_t own = axis - rank + rankOf(broadcast.getInput());
              own >= 0)
            factor.onUnlessRepeated(broadcast.getInputMutable(), own);
        });
      })
      .Case([&](TransposeOp transpose) {
        return forEachAxis(op, [&](Factor &factor, int64_t axis) {
          factor.on(0, transpose.getPermutation()[axis]);
        });
      })
      .Case([&](MatmulOp) {
        Factors factors = forEachAxis(op, [&](Factor &factor, int64_t axis) {
          factor.on(0, axis == rank - 1 ? noAxis : axis)
              .on(1, axis == rank - 2 ? noAxis : axis);
        });
        factors.addSummed().on(0, rank - 1).on(1, rank - 2);
        return factors;
      })
      .Default([](Operation *other) { return Factors(other); });
}

std::optional<OperandAxes> weft::traceAxis(TensorBuilder &b, Operation *op,
                                           int64_t axis, unsigned result) {
  if (!op || !hasShapeRule(op))
    return std::nullopt;
  Factors factors = getFactors(b, op);
  const Factor *factor = factors.find(axis, result);
  return factor ? std::optional(factor->operands) : std::nullopt;
}

std::optional<int64_t> weft::followAxis(TensorBuilder &b, OpOperand &use,
                                        int64_t axis) {
  Operation *op = use.getOwner();
  if (!isa<SizedOp>(op))
    return std::nullopt;
  Factors factors = getFactors(b, op);
  for (const Factor &factor : factors.getAll())
    if (!factor.isSummed() && factor.operands[use.getOperandNumber()] == axis)
      return factor.results[0];
  return std::nullopt;
}

Value weft::rebuildAlong(TensorBuilder &b, Operation *op, ValueRange operands,
                         int64_t axis, const SizeExpr &size) {
  Value old = op->getResult(0);
  Shape shape = b.shape(old);
  shape[axis] = size;
  SmallVector<int64_t> dims(typeOf(old).getShape());
  dims[axis] = size.getConstant().value_or(ShapedType::kDynamic);
  RankedTensorType type = typeOf(old).clone(dims);

  b.setLoc(op->getLoc());
  if (isa<ReshapeOp>(op))
    return b.conform(b.reshape(operands[0], shape), type);
  if (isa<BroadcastOp>(op))
    return b.conform(b.broadcast(operands[0], shape), type);
  Operation *rebuilt = b.getBuilder().clone(*op);
  rebuilt->setOperands(operands);
  rebuilt->getResult(0).setType(type);
  for (const StateUse &use : getStates(op))
    if (use.result > 0)
      rebuilt->getResult(use.result).setType(operands[use.operand].getType());
  return rebuilt->getResult(0);
}
