//===- Axes.cpp - How axes pass through ops -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Axes.h"

#include "weft/Transforms/GraphRewriter.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// Fills in the operands' axes for one axis of an op's result. Each rule
/// returns false if the op mixes the positions of that axis.
class AxisTracer {
public:
  AxisTracer(TensorBuilder &b, Operation *op, int64_t axis)
      : axes(op->getNumOperands(), noAxis), b(b), op(op), axis(axis),
        last(rankOf(op->getResult(0)) - 1) {}

  bool trace();

  OperandAxes axes;

private:
  bool set(unsigned operand, int64_t to) {
    axes[operand] = to;
    return true;
  }
  /// Gives every tensor operand the result's axis.
  bool setAll() {
    for (OpOperand &operand : op->getOpOperands())
      if (!operand.get().getType().isIndex())
        set(operand.getOperandNumber(), axis);
    return true;
  }
  /// Does so for the operands in `range` that do not only repeat along it.
  bool setUnlessRepeated(OperandRange range, int64_t to) {
    for (auto [i, operand] : llvm::enumerate(range))
      if (to >= 0 && typeOf(operand).getDimSize(to) != 1)
        set(range.getBeginOperandIndex() + i, to);
    return true;
  }

  bool traceLookup(int64_t firstAxis);
  bool trace(ReshapeOp reshape);
  bool trace(RopeOp rope);
  bool trace(AttentionOp attention);
  bool traceProjection(bool isTransposed);

  TensorBuilder &b;
  Operation *op;
  int64_t axis, last;
};
} // namespace

bool AxisTracer::traceLookup(int64_t firstAxis) {
  int64_t count = op->getNumOperands() - 1,
          indexRank = rankOf(op->getOperand(1));
  if (axis < firstAxis)
    return set(0, axis);
  if (axis >= firstAxis + indexRank)
    return set(0, axis - indexRank + count);
  for (int64_t i = 1; i <= count; ++i)
    set(i, axis - firstAxis);
  return true;
}

bool AxisTracer::trace(ReshapeOp reshape) {
  for (const AxisGroup &group :
       groupAxes(b.shape(reshape.getInput()), b.shape(reshape)))
    if (group.from.size() == 1 && ArrayRef(group.to) == ArrayRef(axis))
      return set(0, group.from[0]);
  return false;
}

bool AxisTracer::trace(RopeOp rope) {
  OperandRange tables =
      op->getOperands().drop_front(rope.getPositions() ? 3 : 1);
  return axis != last && set(0, axis) && setUnlessRepeated(tables, axis);
}

/// Along the heads, the keys and values may have fewer positions than the rest.
bool AxisTracer::trace(AttentionOp attention) {
  if (axis == 3)
    return set(2, axis);
  if (axis == 2 && (attention.getCausal() || attention.getWindow()))
    return false;
  for (unsigned operand = 0; operand < (axis == 2 ? 1 : 3); ++operand)
    set(operand, axis);
  if (axis == 1 && attention.getSinks())
    set(attention.getSinksMutable()[0].getOperandNumber(), 0);
  return setUnlessRepeated(attention.getMaskMutable(), axis) &&
         setUnlessRepeated(attention.getBiasMutable(), axis);
}

bool AxisTracer::traceProjection(bool isTransposed) {
  if (axis != last)
    return set(0, axis);
  if (auto linear = dyn_cast<LinearOp>(op); linear && linear.getReduces())
    return false;
  return set(1, isTransposed ? 0 : 1) &&
         (op->getNumOperands() == 2 || set(2, 0));
}

bool AxisTracer::trace() {
  return llvm::TypeSwitch<Operation *, bool>(op)
      // A part of the activations is rounded by its own magnitudes.
      .Case<ElementwiseOp, AllReduceOp, FakeQuantizeOp>(
          [&](auto) { return setAll(); })
      .Case<ShardOp, AllGatherOp, SliceOp, ConcatOp, InsertOp, KVUpdateOp,
            SoftmaxOp>(
          [&](auto each) { return axis != each.getAxis() && setAll(); })
      .Case<ScanOp, TopKOp, NormOp>(
          [&](auto) { return axis != last && set(0, axis); })
      .Case([&](ReduceOp reduce) {
        return !llvm::is_contained(reduce.getAxes(), axis) && setAll();
      })
      .Case([&](BroadcastOp broadcast) {
        return setUnlessRepeated(op->getOperands().take_front(),
                                 axis - last + rankOf(broadcast.getInput()) -
                                     1);
      })
      .Case([&](TransposeOp transpose) {
        return set(0, transpose.getPermutation()[axis]);
      })
      .Case([&](GatherOp gather) { return traceLookup(gather.getAxis()); })
      .Case([&](EmbeddingOp) { return traceLookup(0); })
      .Case([&](MatmulOp) {
        return axis < last - 1 ? setAll() : set(axis == last, axis);
      })
      .Case<LinearOp, LMHeadOp>(
          [&](auto each) { return traceProjection(each.getTransposed()); })
      .Case([&](ConvOp) { return axis == 0 && set(0, 0); })
      .Case<ReshapeOp, RopeOp, AttentionOp>(
          [&](auto each) { return trace(each); })
      .Default(false);
}

std::optional<OperandAxes> weft::traceAxis(TensorBuilder &b, Operation *op,
                                           int64_t axis) {
  if (!isa_and_present<SizedOp>(op))
    return std::nullopt;
  AxisTracer tracer(b, op, axis);
  return tracer.trace() ? std::optional(tracer.axes) : std::nullopt;
}

std::optional<int64_t> weft::followAxis(TensorBuilder &b, OpOperand &use,
                                        int64_t axis) {
  Operation *op = use.getOwner();
  if (!isa<SizedOp>(op))
    return std::nullopt;
  for (int64_t candidate : llvm::seq(rankOf(op->getResult(0))))
    if (std::optional<OperandAxes> axes = traceAxis(b, op, candidate);
        axes && (*axes)[use.getOperandNumber()] == axis)
      return candidate;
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
  return rebuilt->getResult(0);
}
