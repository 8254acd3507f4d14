//===- LayoutRules.cpp - Fewer, later layout ops --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Transposes move towards the inputs, so that they meet and cancel. Broadcasts
// move towards the outputs, so that work is done on the small tensor.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::weft;

static Value mergeReshapes(TensorBuilder &b, ReshapeOp op) {
  Value input = op.getInput();
  if (auto inner = input.getDefiningOp<ReshapeOp>()) {
    // Without the inner one, a static size might have to be made again.
    if (inner.getInput().getType() == op.getType() ||
        op.getType().getShape() == ArrayRef(getStaticShape(b.shape(op))))
      return b.reshape(inner.getInput(), b.shape(op));
  }
  if (input.getType() == op.getType() &&
      b.areSameShape(b.shape(input), b.shape(op)))
    return input;
  return nullptr;
}

static Value reshapeBeforeBroadcast(TensorBuilder &b, ReshapeOp op) {
  Shape shape = b.shape(op);
  if (!op.getInput().getDefiningOp<BroadcastOp>() ||
      op.getType().getShape() != ArrayRef(getStaticShape(shape)) ||
      !getCompactShape(b, op.getInput(), shape))
    return nullptr;
  return b.broadcast(compact(b, op.getInput(), shape), shape);
}

/// Returns the shape that the operands of `op` need for its result to have
/// `shape`, if it works on single elements or on whole rows.
static std::optional<Shape> getOperandShape(TensorBuilder &b, Operation *op,
                                            Shape shape) {
  if (isa_and_present<ElementwiseOp>(op))
    return shape;
  if (!isa_and_present<SoftmaxOp, ReduceOp>(op) || shape.empty())
    return std::nullopt;
  int64_t last = rankOf(op->getResult(0)) - 1;
  auto reduce = dyn_cast<ReduceOp>(op);
  if ((reduce ? reduce.getAxes() != ArrayRef(last)
              : cast<SoftmaxOp>(op).getAxis() != last) ||
      shape.back() != b.size(op->getResult(0), last))
    return std::nullopt;
  shape.back() = b.size(op->getOperand(0), last);
  return shape;
}

/// Returns true if reshaping `value` for its user adds no op for good. Sets
/// `cancels` if it meets another reshape on the way.
static bool isFreeToReshape(TensorBuilder &b, Value value, const Shape &shape,
                            int depth, bool &cancels) {
  if (value.getDefiningOp<BroadcastOp>())
    return getCompactShape(b, value, shape).has_value();
  auto reshape = value.getDefiningOp<ReshapeOp>();
  Value source = reshape ? reshape.getInput() : value;
  auto hasShape = [&](Value each) {
    return b.areSameShape(b.shape(each), shape);
  };
  if ((reshape && (getSoleUser(value) || hasShape(source))) ||
      (depth > 0 && llvm::any_of(source.getUsers(), [&](Operation *user) {
         return isa<ReshapeOp>(user) && hasShape(user->getResult(0));
       })))
    return cancels = true;
  if (depth > 0 && matchChoice(value))
    return true;

  constexpr int deepest = 6;
  Operation *op = value.getDefiningOp();
  std::optional<Shape> needed = getOperandShape(b, op, shape);
  return needed && depth < deepest && getSoleUser(value) &&
         llvm::all_of(
             op->getOperands(),
             [&](Value operand) {
               return isFreeToReshape(b, operand, *needed, depth + 1, cancels);
             });
}

/// Moves a reshape towards the inputs if it will meet another there.
static Value reshapeBeforeComputing(TensorBuilder &b, ReshapeOp op) {
  Operation *inner = op.getInput().getDefiningOp();
  Shape shape = b.shape(op);
  // One that only hides a static size would have to be made again.
  if (op.getType().getShape() != ArrayRef(getStaticShape(shape)) &&
      shape == b.shape(op.getInput()))
    return nullptr;
  std::optional<Shape> needed = getOperandShape(b, inner, shape);
  bool cancels = false;
  if (!needed || !isFreeToReshape(b, op.getInput(), shape, 0, cancels) ||
      !cancels)
    return nullptr;
  b.setLoc(inner->getLoc());
  auto operands = llvm::map_to_vector(inner->getOperands(), [&](Value operand) {
    return b.reshape(operand, *needed);
  });
  int64_t last = shape.size() - 1;
  if (auto reduce = dyn_cast<ReduceOp>(inner))
    return b.reduce(reduce.getCombiner(), operands[0], last);
  if (isa<SoftmaxOp>(inner))
    return b.softmax(operands[0], last);
  return b.map(cast<ElementwiseOp>(inner).getScalarKind(), operands,
               elementOf(op));
}

static Value simplifyBroadcast(TensorBuilder &b, BroadcastOp op) {
  Value input = op.getInput();
  Shape shape = b.shape(op);
  if (input.getDefiningOp<BroadcastOp>())
    return b.broadcast(skipBroadcast(input), shape);
  if (b.areSameShape(getCompactShape(b, op), shape))
    return b.reshape(input, shape);
  // A broadcast adds leading axes itself.
  if (auto reshape = input.getDefiningOp<ReshapeOp>()) {
    ArrayRef<int64_t> from = reshape.getInput().getType().getShape();
    Shape to = b.shape(input);
    if (from.size() < to.size() &&
        from == typeOf(input).getShape().take_back(from.size()) &&
        b.areSameShape(b.shape(reshape.getInput()),
                       ArrayRef(to).take_back(from.size())) &&
        product(ArrayRef(to).drop_back(from.size())) == 1)
      return b.broadcast(reshape.getInput(), shape);
  }
  return nullptr;
}

static Value transposeBeforeReshape(TensorBuilder &b, TransposeOp op,
                                    Value source) {
  Shape from = b.shape(source), middle = b.shape(op.getInput());
  SmallVector<AxisGroup> groups = groupAxes(from, middle);
  auto moved = llvm::filter_to_vector(
      op.getPermutation(), [&](int64_t axis) { return middle[axis] != 1; });
  // The reshape may only merge axes. Those of size 1 stay where they are.
  SmallVector<int64_t> realOrder;
  for (int64_t axis : moved) {
    auto group = llvm::find_if(groups, [&](const AxisGroup &each) {
      return each.to.size() == 1 && each.to[0] == axis;
    });
    if (group == groups.end())
      return nullptr;
    realOrder.append(group->from);
  }
  if (realOrder.size() + llvm::count(from, 1) != from.size())
    return nullptr;
  SmallVector<int64_t> order;
  auto next = realOrder.begin();
  for (auto [axis, size] : llvm::enumerate(from))
    order.push_back(size == 1 ? axis : *next++);
  return b.reshape(b.transpose(source, order), b.shape(op));
}

/// Returns true if a transpose of `value` would undo another, from which
/// `value` follows by elementwise ops whose other operands are broadcasts.
static bool undoesTranspose(Value value, ArrayRef<int64_t> order, int depth) {
  Operation *op = value.getDefiningOp();
  if (auto inner = dyn_cast_if_present<TransposeOp>(op))
    return isIdentityPermutation(
        applyPermutation(inner.getPermutation(), order));
  if (depth == 0 || !isa_and_present<ElementwiseOp>(op) || !value.hasOneUse())
    return false;
  auto varying = llvm::filter_to_vector(op->getOperands(), [](Value operand) {
    return !operand.getDefiningOp<BroadcastOp>();
  });
  return varying.size() == 1 && undoesTranspose(varying[0], order, depth - 1);
}

static Value transposeBeforeComputing(TensorBuilder &b, TransposeOp op) {
  constexpr int deepest = 6;
  auto inner = op.getInput().getDefiningOp<ElementwiseOp>();
  if (!inner || !undoesTranspose(op.getInput(), op.getPermutation(), deepest))
    return nullptr;
  b.setLoc(inner->getLoc());
  return b.map(inner.getScalarKind(),
               llvm::map_to_vector(inner->getOperands(),
                                   [&](Value operand) {
                                     return b.transpose(operand,
                                                        op.getPermutation());
                                   }),
               elementOf(op));
}

/// Lets a reduction read a transpose of its input that exists anyway.
static Value transposeBeforeReducing(TensorBuilder &b, TransposeOp op) {
  auto reduce = op.getInput().getDefiningOp<ReduceOp>();
  if (!reduce || !reduce->hasOneUse() ||
      llvm::none_of(reduce.getInput().getUsers(), [&](Operation *user) {
        return isa<TransposeOp>(user) &&
               cast<TransposeOp>(user).getPermutation() == op.getPermutation();
      }))
    return nullptr;
  SmallVector<int64_t> places = invertPermutationVector(op.getPermutation());
  auto axes = llvm::map_to_vector(reduce.getAxes(),
                                  [&](int64_t axis) { return places[axis]; });
  llvm::sort(axes);
  return b.reduce(reduce.getCombiner(),
                  b.transpose(reduce.getInput(), op.getPermutation()), axes);
}

static Value simplifyTranspose(TensorBuilder &b, TransposeOp op) {
  Value input = op.getInput();
  ArrayRef<int64_t> order = op.getPermutation();
  if (auto inner = input.getDefiningOp<TransposeOp>())
    return b.transpose(inner.getInput(),
                       applyPermutation(inner.getPermutation(), order));
  Shape shape = b.shape(input);
  if (llvm::is_sorted(llvm::filter_to_vector(
          order, [&](int64_t axis) { return shape[axis] != 1; })))
    return b.reshape(input, b.shape(op));
  if (input.getDefiningOp<BroadcastOp>())
    return b.broadcast(b.transpose(compact(b, input, shape), order),
                       b.shape(op));
  if (auto reshape = input.getDefiningOp<ReshapeOp>())
    return transposeBeforeReshape(b, op, reshape.getInput());
  return nullptr;
}

static Value simplifySlice(TensorBuilder &b, SliceOp op) {
  Value input = op.getInput();
  int64_t axis = op.getAxis(), step = op.getStep();
  SizeExpr start = b.size(op.getStart()), count = b.size(op, axis);
  if (step == 1 && start == 0 && b.areEqual(count, b.size(input, axis)))
    return input;
  if (auto inner = input.getDefiningOp<SliceOp>();
      inner && inner.getAxis() == axis)
    return b.slice(inner.getInput(), axis,
                   b.size(inner.getStart()) + start * inner.getStep(), count,
                   step * inner.getStep());
  if (input.getDefiningOp<BroadcastOp>()) {
    Value small = compact(b, input, b.shape(input));
    if (b.size(small, axis) != 1)
      small = b.slice(small, axis, start, count, step);
    return b.broadcast(small, b.shape(op));
  }
  auto concat = input.getDefiningOp<ConcatOp>();
  if (!concat || concat.getAxis() != axis || step < 0)
    return nullptr;
  for (Value part : concat.getInputs()) {
    SizeExpr length = b.size(part, axis);
    SizeExpr spare = length - (start + (count - 1) * step + 1);
    if (start.isNonNegative() && spare.isNonNegative())
      return b.slice(part, axis, start, count, step);
    start = start - length;
  }
  return nullptr;
}

static Value dropEmptyParts(TensorBuilder &b, ConcatOp op) {
  auto parts = llvm::to_vector_of<Value>(op.getInputs());
  if (parts.size() > 1 && llvm::none_of(parts, [&](Value part) {
        return b.size(part, op.getAxis()) == 0;
      }))
    return nullptr;
  return b.concat(parts, op.getAxis());
}

static Value gatherToSlice(TensorBuilder &b, GatherOp op) {
  Value index = op.getIndices().front();
  int64_t axis = op.getAxis(),
          length = op.getInput().getType().getDimSize(axis);
  std::optional<double> place = getSplat(index);
  if (op.getIndices().size() != 1 || !place || product(b.shape(index)) != 1 ||
      ShapedType::isDynamic(length) || *place < -length || *place >= length)
    return nullptr;
  return b.reshape(b.slice(op.getInput(), axis,
                           llvm::mod<int64_t, int64_t>(*place, length), 1),
                   b.shape(op));
}

static Value computeBeforeBroadcast(TensorBuilder &b, ElementwiseOp op) {
  Shape shape = b.shape(op->getResult(0));
  SmallVector<bool> varies(shape.size(), false);
  for (Value operand : op->getOperands()) {
    if (!operand.getDefiningOp<BroadcastOp>())
      return nullptr;
    for (auto [axis, size] : llvm::enumerate(getCompactShape(b, operand)))
      varies[axis] |= size != 1 || shape[axis] == 1;
  }
  if (!llvm::is_contained(varies, false))
    return nullptr;
  Value small = b.map(op.getScalarKind(),
                      llvm::map_to_vector(op->getOperands(), skipBroadcast),
                      elementOf(op->getResult(0)));
  return b.broadcast(small, shape);
}

void weft::addLayoutRules(RewritePatternSet &patterns, SizeAnalysis &sizes) {
  addRule(patterns, sizes, mergeReshapes);
  addRule(patterns, sizes, reshapeBeforeBroadcast);
  addRule(patterns, sizes, reshapeBeforeComputing);
  addRule(patterns, sizes, simplifyBroadcast);
  addRule(patterns, sizes, simplifyTranspose);
  addRule(patterns, sizes, transposeBeforeComputing);
  addRule(patterns, sizes, transposeBeforeReducing);
  addRule(patterns, sizes, simplifySlice);
  addRule(patterns, sizes, dropEmptyParts);
  addRule(patterns, sizes, gatherToSlice);
  addRule(patterns, sizes, computeBeforeBroadcast);
}
