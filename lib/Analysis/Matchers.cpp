//===- Matchers.cpp - Questions that many passes ask ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::weft;

Operation *weft::getSoleUser(Value value) {
  if (value.use_empty() || !llvm::all_equal(value.getUsers()))
    return nullptr;
  Operation *user = *value.user_begin();
  return user->getBlock() == value.getParentBlock() ? user : nullptr;
}

Value weft::getOtherOperand(Operation *op, Value known) {
  return op->getOperand(op->getOperand(0) == known);
}

std::string weft::describeNode(Operation *op) {
  if (auto name = op->getLoc()->findInstanceOf<NameLoc>())
    return "'" + name.getName().str() + "'";
  return op->getName().getStringRef().str();
}

/// Returns the ops from `first` on, in its block, that `value` needs.
static SmallVector<Operation *> findNeededFrom(Value value, Operation *first) {
  SetVector<Value> reached;
  reached.insert(value);
  SetVector<Operation *> ops;
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (!op || op->getBlock() != first->getBlock() ||
        op->isBeforeInBlock(first))
      continue;
    ops.insert(op);
    reached.insert_range(op->getOperands());
    getUsedValuesDefinedAbove(op->getRegions(), reached);
  }
  SmallVector<Operation *> sorted(ops.getArrayRef());
  llvm::sort(sorted, [](Operation *lhs, Operation *rhs) {
    return lhs->isBeforeInBlock(rhs);
  });
  return sorted;
}

bool weft::canMoveBefore(Value value, Operation *op) {
  return !llvm::is_contained(findNeededFrom(value, op), op);
}

void weft::moveBefore(Value value, Operation *op) {
  for (Operation *needed : findNeededFrom(value, op))
    needed->moveBefore(op);
}

bool weft::isLossless(Type from, Type to) {
  if (from == to || from.isInteger(1))
    return true;
  if (isStorageType(from) || isStorageType(to))
    return false;
  bool isWider = from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth();
  if (isa<FloatType>(from))
    return isWider && isa<FloatType>(to);
  return isWider && to.isSignlessInteger();
}

bool weft::isFloatCast(Operation *op) {
  auto computes = [](Value tensor) {
    return isa<FloatType>(elementOf(tensor)) &&
           !isStorageType(elementOf(tensor));
  };
  return isa_and_present<CastOp>(op) && computes(op->getOperand(0)) &&
         computes(op->getResult(0));
}

Value weft::skipFloatCasts(Value value) {
  while (isFloatCast(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Value weft::skipWidening(Value value) {
  while (isFloatCast(value.getDefiningOp())) {
    Value input = value.getDefiningOp()->getOperand(0);
    if (!isLossless(elementOf(input), elementOf(value)))
      break;
    value = input;
  }
  return value;
}

Value weft::skipFiniteBound(Value value) {
  auto min = value.getDefiningOp<MinOp>();
  auto type = dyn_cast<FloatType>(elementOf(value));
  return min && type &&
                 getSplat(min.getRhs()) ==
                     APFloat::getLargest(type.getFloatSemantics())
                         .convertToDouble()
             ? min.getLhs()
             : value;
}

std::optional<Scaled> weft::matchScaled(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<NegOp>(op))
    return Scaled{op->getOperand(0), -1};
  if (!isa_and_present<MulOp, DivOp>(op) || !isa<FloatType>(elementOf(value)))
    return std::nullopt;
  for (unsigned side : {1, 0}) {
    std::optional<double> factor = getSplat(op->getOperand(side));
    if (factor && std::isnormal(*factor) && (side == 1 || isa<MulOp>(op)))
      return Scaled{op->getOperand(1 - side),
                    isa<MulOp>(op) ? *factor : 1 / *factor};
  }
  return std::nullopt;
}

std::optional<Choice> weft::matchChoice(Value value) {
  value = skipBroadcast(value);
  if (auto cast = value.getDefiningOp<CastOp>())
    if (elementOf(cast.getInput()).isInteger(1))
      return Choice{cast.getInput(), 1, 0};
  auto select = value.getDefiningOp<SelectOp>();
  if (!select)
    return std::nullopt;
  std::optional<double> ifTrue = getSplat(select.getIfTrue());
  std::optional<double> ifFalse = getSplat(select.getIfFalse());
  if (!ifTrue || !ifFalse)
    return std::nullopt;
  return Choice{select.getCondition(), *ifTrue, *ifFalse};
}

ReduceOp weft::matchSpread(Value value, Combiner combiner, Value x) {
  auto reduce = skipBroadcast(value).getDefiningOp<ReduceOp>();
  bool fits = reduce && reduce.getCombiner() == combiner &&
              reduce.getInput() == x && reduce.getAxes().size() == 1;
  return fits ? reduce : nullptr;
}

Value weft::matchShifted(Value value, int64_t axis) {
  auto sub = value.getDefiningOp<SubOp>();
  ReduceOp max =
      sub ? matchSpread(sub.getRhs(), Combiner::Max, sub.getLhs()) : nullptr;
  return max && max.getAxes()[0] == axis ? sub.getLhs() : Value();
}

bool weft::isConstantData(Value value) {
  // Weights are prepared in a few steps; a longer search is in the model.
  constexpr unsigned searchLimit = 64;
  // A stack of experts may be joined from any number of weights.
  Operation *last = value.getDefiningOp();
  if (isa_and_present<ConcatOp>(last) && last->getNumOperands() > 2)
    return llvm::all_of(last->getOperands(), isConstantData);
  SetVector<Value> reached;
  reached.insert(value);
  for (unsigned next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp<SizedOp>();
    if (!op || isa<NoiseOp, RandomOp>(op) || next == searchLimit ||
        !typeOf(reached[next]).hasStaticShape())
      return false;
    for (Value operand : op->getOperands()) {
      if (!operand.getType().isIndex())
        reached.insert(operand);
      else if (!matchPattern(operand, m_Constant()))
        return false;
    }
  }
  return true;
}

bool weft::isProduct(Operation *op) {
  if (auto matmul = dyn_cast<MatmulOp>(op))
    return matmul.getLhs().getType().getShape().back() != 1;
  auto costed = dyn_cast<CostedOp>(op);
  return costed && costed.isProduct();
}

bool weft::embedsTokens(Operation *op) {
  return hasWeight(op, WeightUse::Table) && feedsLayers(op->getResult(0));
}

bool weft::feedsLayers(Value value) {
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next].getUsers()) {
      if (isa<NormOp>(user) ||
          hasWeight(user,
                    {WeightUse::Layer, WeightUse::Head, WeightUse::Filter}))
        return true;
      if (isa<ElementwiseOp, ReshapeOp, BroadcastOp, TransposeOp, ConcatOp,
              SliceOp, GatherOp, ReduceOp, AllReduceOp, FakeQuantizeOp,
              HadamardOp>(user))
        reached.insert(user->getResult(0));
    }
  }
  return false;
}

DenseSet<Operation *> weft::findInnerOps(func::FuncOp function) {
  DenseSet<Operation *> inner;
  function.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
    if (isa<MatmulOp>(op) || isProduct(op) || inner.contains(op) ||
        (isa<scf::YieldOp>(op) && inner.contains(op->getParentOp())))
      for (Value operand : op->getOperands())
        if (Operation *producer = operand.getDefiningOp())
          inner.insert(producer);
  });
  return inner;
}

bool weft::isClose(double actual, double expected, Type element) {
  // A constant may be the product of a few rounded ones.
  int precision = cast<FloatType>(element).getFPMantissaWidth();
  double tolerance = std::ldexp(precision < 24 ? 4 : 16, -precision);
  return std::abs(actual - expected) <= tolerance * std::abs(expected);
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

SmallVector<AxisGroup> weft::groupAxes(ArrayRef<SizeExpr> from,
                                       ArrayRef<SizeExpr> to) {
  auto getRealAxes = [](ArrayRef<SizeExpr> shape) {
    return llvm::filter_to_vector(
        llvm::seq<int64_t>(shape.size()),
        [&](int64_t axis) { return shape[axis] != 1; });
  };
  SmallVector<int64_t> fromAxes = getRealAxes(from), toAxes = getRealAxes(to);
  ArrayRef<int64_t> left = fromAxes, right = toAxes;

  auto findCut = [&]() -> std::pair<size_t, size_t> {
    SizeExpr leftSize = 1;
    for (auto [i, leftAxis] : llvm::enumerate(left)) {
      leftSize = leftSize * from[leftAxis];
      SizeExpr rightSize = 1;
      for (auto [j, rightAxis] : llvm::enumerate(right)) {
        rightSize = rightSize * to[rightAxis];
        if (leftSize == rightSize && leftSize != 0)
          return {i + 1, j + 1};
      }
    }
    return {left.size(), right.size()};
  };
  SmallVector<AxisGroup> groups;
  while (!left.empty() || !right.empty()) {
    auto [i, j] = findCut();
    groups.push_back({SmallVector<int64_t>(left.take_front(i)),
                      SmallVector<int64_t>(right.take_front(j))});
    left = left.drop_front(i);
    right = right.drop_front(j);
  }
  return groups;
}

static bool reshapeStrides(ArrayRef<int64_t> from, ArrayRef<int64_t> to,
                           SmallVector<int64_t> &strides) {
  SmallVector<int64_t> result(to.size(), 0);
  for (const AxisGroup &group : groupAxes(Shape(from.begin(), from.end()),
                                          Shape(to.begin(), to.end()))) {
    for (auto [outer, inner] :
         llvm::zip(group.from, llvm::drop_begin(group.from)))
      if (strides[outer] != strides[inner] * from[inner])
        return false;
    int64_t stride = strides[group.from.back()];
    for (int64_t axis : llvm::reverse(group.to))
      result[axis] = std::exchange(stride, stride * to[axis]);
  }
  strides = result;
  return true;
}

std::optional<StridedView> weft::matchStridedView(Value tensor) {
  tensor = skipWidening(tensor);
  if (!typeOf(tensor).hasStaticShape())
    return std::nullopt;
  ArrayRef<int64_t> shape = typeOf(tensor).getShape();
  Operation *op = tensor.getDefiningOp();
  if (!isa_and_present<TransposeOp, SliceOp, ReshapeOp>(op) ||
      llvm::is_contained(shape, 0))
    return StridedView{tensor, 0, computeSuffixProduct(shape)};
  std::optional<StridedView> view = matchStridedView(op->getOperand(0));
  if (!view)
    return std::nullopt;
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    applyPermutationToVector(view->strides, transpose.getPermutation());
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    std::optional<int64_t> start = getConstantIntValue(slice.getStart());
    if (!start)
      return std::nullopt;
    view->offset += *start * view->strides[slice.getAxis()];
    view->strides[slice.getAxis()] *= slice.getStep();
  } else if (!reshapeStrides(typeOf(op->getOperand(0)).getShape(), shape,
                             view->strides)) {
    return std::nullopt;
  }
  return view;
}

SmallVector<Value> weft::findStackParts(Value stack) {
  stack = skipWidening(stack);
  auto concat = stack.getDefiningOp<ConcatOp>();
  if (!concat || concat.getAxis() != 0 || rankOf(stack) != 3)
    return {stack};
  return llvm::map_to_vector(concat.getInputs(), skipWidening);
}

Value weft::skipBroadcast(Value value) {
  while (auto broadcast = value.getDefiningOp<BroadcastOp>())
    value = broadcast.getInput();
  return value;
}

Shape weft::getCompactShape(TensorBuilder &b, Value value) {
  Shape source = b.shape(skipBroadcast(value));
  return joinShapes(Shape(rankOf(value) - source.size(), 1), source);
}

std::optional<Shape> weft::getCompactShape(TensorBuilder &b, Value value,
                                           ArrayRef<SizeExpr> shape) {
  Shape source = getCompactShape(b, value), result(shape);
  // The axes of an empty tensor cannot be grouped by their sizes.
  if (b.shape(value) == result)
    return source;
  for (const AxisGroup &group : groupAxes(b.shape(value), shape)) {
    auto repeats = [&](int64_t axis) { return source[axis] == 1; };
    if (llvm::none_of(group.from, repeats))
      continue;
    if (!llvm::all_of(group.from, repeats))
      return std::nullopt;
    for (int64_t axis : group.to)
      result[axis] = 1;
  }
  return result;
}

Value weft::compact(TensorBuilder &b, Value value, ArrayRef<SizeExpr> shape) {
  if (std::optional<Shape> small = getCompactShape(b, value, shape))
    return b.reshape(skipBroadcast(value), *small);
  return b.reshape(value, shape);
}

bool weft::isRowVector(TensorBuilder &b, Value value) {
  Shape shape = getCompactShape(b, value);
  return !shape.empty() && product(ArrayRef(shape).drop_back()) == 1 &&
         shape.back() == b.shape(value).back();
}

Value weft::toRowVector(TensorBuilder &b, Value value) {
  return b.reshape(skipBroadcast(value), b.shape(value).back());
}

//===----------------------------------------------------------------------===//
// Index arithmetic
//===----------------------------------------------------------------------===//

static AffineIndex combine(AffineIndex lhs, const AffineIndex &rhs,
                           int64_t weight) {
  for (auto [slope, other] : llvm::zip_equal(lhs.slopes, rhs.slopes))
    slope += weight * other;
  lhs.offset = lhs.offset + rhs.offset * weight;
  return lhs;
}

static std::optional<AffineIndex> moveAxes(TensorBuilder &b, Operation *op,
                                           AffineIndex index) {
  Value input = op->getOperand(0), result = op->getResult(0);
  if (isa<BroadcastOp>(op)) {
    index.slopes.insert(index.slopes.begin(), rankOf(result) - rankOf(input),
                        0);
  } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
    applyPermutationToVector(index.slopes, transpose.getPermutation());
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    int64_t &slope = index.slopes[slice.getAxis()];
    index.offset = index.offset + b.size(slice.getStart()) * slope;
    slope *= b.size(result, slice.getAxis()) == 1 ? 0 : slice.getStep();
  } else {
    SmallVector<int64_t> slopes(rankOf(result), 0);
    for (const AxisGroup &group : groupAxes(b.shape(input), b.shape(result))) {
      if (group.from.size() == 1 && group.to.size() == 1)
        slopes[group.to[0]] = index.slopes[group.from[0]];
      else if (llvm::any_of(group.from,
                            [&](int64_t i) { return index.slopes[i]; }))
        return std::nullopt;
    }
    index.slopes = slopes;
  }
  return index;
}

/// Serves integers as their values and booleans as inequalities. An axis of
/// size 1 always has slope 0, so that it can be broadcast.
static std::optional<AffineIndex> matchAffine(TensorBuilder &b, Value value,
                                              int depth) {
  Operation *op = value.getDefiningOp();
  Type element = elementOf(value);
  if (!op || depth == 0 ||
      !(element.isInteger(1) || element.isSignlessInteger(32) ||
        element.isSignlessInteger(64)))
    return std::nullopt;
  AffineIndex zero{SmallVector<int64_t>(rankOf(value), 0), 0};
  if (std::optional<double> splat = getSplat(value))
    return AffineIndex{zero.slopes,
                       static_cast<int64_t>(*splat) - element.isInteger(1)};
  if (auto size = dyn_cast<FromSizeOp>(op))
    return AffineIndex{{}, b.size(size.getSize())};
  if (isa<IotaOp>(op))
    return AffineIndex{{b.size(value, 0) != 1}, 0};
  if (!isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, CastOp, NegOp, NotOp,
           AddOp, SubOp, LtOp, LeOp>(op))
    return std::nullopt;

  // The index is exact, where the model's integers wrap around.
  auto matchOperand = [&](unsigned index) {
    std::optional<AffineIndex> operand =
        matchAffine(b, op->getOperand(index), depth - 1);
    Type narrower =
        element.isInteger(32) ? element : elementOf(op->getOperand(index));
    return operand && (narrower.isInteger(1) ||
                       fitsType(operand->offset * 2, narrower, 0x1p20))
               ? operand
               : std::nullopt;
  };
  std::optional<AffineIndex> lhs = matchOperand(0);
  if (!lhs)
    return std::nullopt;
  if (!isa<ElementwiseOp>(op))
    return moveAxes(b, op, *lhs);
  if (isa<CastOp>(op))
    return element.isInteger(1) || elementOf(op->getOperand(0)).isInteger(1)
               ? std::nullopt
               : lhs;
  if (isa<NegOp, NotOp>(op))
    return combine({zero.slopes, isa<NotOp>(op) ? -1 : 0}, *lhs, -1);
  std::optional<AffineIndex> rhs =
      op->getOperand(1) == op->getOperand(0) ? lhs : matchOperand(1);
  if (!rhs)
    return std::nullopt;
  if (isa<AddOp, SubOp>(op))
    return combine(*lhs, *rhs, isa<AddOp>(op) ? 1 : -1);
  rhs->offset = rhs->offset - isa<LtOp>(op);
  return combine(*rhs, *lhs, -1);
}

std::optional<AffineIndex> weft::matchInequality(TensorBuilder &b,
                                                 Value condition) {
  return matchAffine(b, condition, /*depth=*/16);
}
