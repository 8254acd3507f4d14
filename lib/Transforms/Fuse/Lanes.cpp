//===- Lanes.cpp - Follows single elements of a row -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lanes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// A lane as a position in the trailing axes of its tensor.
struct Place {
  int64_t firstAxis;
  SmallVector<int64_t> position;
};
} // namespace

/// Finds the trailing axes that make up a row. They include `axis` if they can.
static std::optional<Place> locate(const Lane &lane, int64_t axis) {
  ArrayRef<int64_t> shape = typeOf(lane.value).getShape();
  int64_t first = shape.size(), width = 1;
  while (first > 0 && shape[first - 1] > 0 &&
         (width < lane.width || (first > axis && shape[first - 1] == 1)))
    width *= shape[--first];
  if (width != lane.width)
    return std::nullopt;
  return Place{first, delinearize(lane.index, computeSuffixProduct(
                                                  shape.drop_front(first)))};
}

/// Returns the lane at a position in the trailing axes of `value`.
static std::optional<Lane> laneAt(Value value, ArrayRef<int64_t> position,
                                  int sign) {
  Lane lane{value, 1, 0, sign};
  for (auto [index, size] : llvm::zip_equal(
           position, typeOf(value).getShape().take_back(position.size()))) {
    if (index < 0 || index >= size)
      return std::nullopt;
    lane.width *= size;
    lane.index = lane.index * size + index;
  }
  return lane;
}

static bool isSign(double value) { return std::abs(value) == 1; }

std::optional<double> LaneTracer::readLane(const Lane &lane) {
  Value row = skipBroadcast(lane.value);
  if (!typeOf(row).hasStaticShape() ||
      typeOf(row).getNumElements() > lane.width)
    return std::nullopt;
  const KnownTensor *known = evaluator.evaluate(row);
  std::optional<Lane> place = lane;
  while (known && place && place->value != row)
    place = step(*place, /*anyRow=*/true);
  if (!known || !known->isConstant() || !place ||
      place->width != typeOf(row).getNumElements())
    return std::nullopt;
  return known->getNumber(place->index);
}

std::optional<Lane> LaneTracer::stepThroughSigns(const Lane &lane, MulOp op) {
  for (unsigned side : {0, 1}) {
    Value factor = op->getOperand(side);
    std::optional<double> sign = readLane({factor, lane.width, lane.index});
    // In a table, single entries may be 1 by chance.
    if (sign &&
        llvm::all_of(evaluator.evaluate(skipBroadcast(factor))->elements,
                     [](const Number &number) { return isSign(number.real); }))
      return Lane{op->getOperand(1 - side), lane.width, lane.index,
                  *sign < 0 ? -lane.sign : lane.sign};
  }
  return std::nullopt;
}

std::optional<Lane> LaneTracer::stepThroughMatrix(const Lane &lane,
                                                  MatmulOp op) {
  Value matrix = skipBroadcast(op.getRhs());
  int64_t columns = op.getType().getShape().back();
  int64_t rows = op.getLhs().getType().getShape().back();
  std::optional<Place> place = locate(lane, rankOf(op) - 1);
  if (!place || place->position.empty() || rows <= 0 || rows > 2 * columns ||
      !typeOf(matrix).hasStaticShape() ||
      typeOf(matrix).getNumElements() != rows * columns)
    return std::nullopt;
  const KnownTensor *known = evaluator.evaluate(matrix);
  if (!known)
    return std::nullopt;
  auto entry = [&, column = place->position.back()](int64_t row) {
    return known->getNumber(row * columns + column);
  };
  auto used = llvm::filter_to_vector(
      llvm::seq(rows), [&](int64_t row) { return entry(row) != 0; });
  if (used.size() != 1 || !isSign(entry(used[0])))
    return std::nullopt;
  place->position.back() = used[0];
  return laneAt(op.getLhs(), place->position,
                entry(used[0]) < 0 ? -lane.sign : lane.sign);
}

std::optional<Lane> LaneTracer::step(const Lane &lane, bool anyRow) {
  Operation *op = lane.value.getDefiningOp();
  if (!op || op->getNumOperands() == 0)
    return std::nullopt;
  Value input = op->getOperand(0);
  Lane same{input, lane.width, lane.index,
            isa<NegOp>(op) ? -lane.sign : lane.sign};
  if (isa<ReshapeOp, NegOp>(op) || isFloatCast(op))
    return same;
  if (auto mul = dyn_cast<MulOp>(op))
    return stepThroughSigns(lane, mul);
  if (auto select = dyn_cast<SelectOp>(op)) {
    std::optional<double> holds =
        readLane({select.getCondition(), lane.width, lane.index});
    same.value = holds == 0.0 ? select.getIfFalse() : select.getIfTrue();
    return holds ? std::optional(same) : std::nullopt;
  }
  if (auto matmul = dyn_cast<MatmulOp>(op))
    return stepThroughMatrix(lane, matmul);
  if (!isa<BroadcastOp, TransposeOp, SliceOp, ConcatOp, GatherOp>(op))
    return std::nullopt;

  auto axisAttr = op->getAttrOfType<IntegerAttr>("axis");
  int64_t axis = axisAttr ? axisAttr.getSInt() : rankOf(lane.value);
  std::optional<Place> place = locate(lane, axis);
  if (!place)
    return std::nullopt;
  int64_t first = place->firstAxis;
  SmallVector<int64_t> &position = place->position;

  if (isa<BroadcastOp>(op)) {
    Shape from = getCompactShape(b, lane.value), to = b.shape(lane.value);
    if (!anyRow && !b.areSameShape(ArrayRef(from).take_front(first),
                                   ArrayRef(to).take_front(first)))
      return std::nullopt;
    for (auto [index, size] :
         llvm::zip(llvm::reverse(position), llvm::reverse(from)))
      index = size == 1 ? 0 : index;
    return laneAt(skipBroadcast(input),
                  ArrayRef(position).take_back(rankOf(skipBroadcast(input))),
                  lane.sign);
  }
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    ArrayRef<int64_t> order = transpose.getPermutation();
    SmallVector<int64_t> source(position.size());
    for (auto [index, from] :
         llvm::zip_equal(position, order.drop_front(first))) {
      if (from < first)
        return std::nullopt;
      source[from - first] = index;
    }
    if (!anyRow && !llvm::is_sorted(order.take_front(first)))
      return std::nullopt;
    return laneAt(input, source, lane.sign);
  }

  auto gather = dyn_cast<GatherOp>(op);
  if (axis < first) {
    bool picksRows = isa<SliceOp>(op) ||
                     (gather && axis + rankOf(gather.getIndices()[0]) <= first);
    return anyRow && picksRows ? std::optional(same) : std::nullopt;
  }
  auto at = position.begin() + (axis - first);
  if (auto slice = dyn_cast<SliceOp>(op)) {
    std::optional<int64_t> start = b.size(slice.getStart()).getConstant();
    *at = start ? *start + *at * slice.getStep() : -1;
    return laneAt(input, position, lane.sign);
  }
  if (gather) {
    const KnownTensor *known = evaluator.evaluate(gather.getIndices()[0]);
    int64_t length = typeOf(input).getDimSize(axis);
    if (gather.getIndices().size() != 1 || !known || !known->isConstant() ||
        length < 0)
      return std::nullopt;
    ArrayRef<int64_t> shape = known->type.getShape();
    int64_t index = known->getNumber(
        linearize(ArrayRef(at, shape.size()), computeSuffixProduct(shape)));
    position.insert(position.erase(at, at + shape.size()),
                    index < 0 ? index + length : index);
    return laneAt(input, position, lane.sign);
  }
  for (Value part : op->getOperands()) {
    int64_t length = typeOf(part).getDimSize(axis);
    if (length < 0 || *at < length)
      return laneAt(part, position, lane.sign);
    *at -= length;
  }
  return std::nullopt;
}

SmallVector<Lane> LaneTracer::trace(Lane lane, bool mayRound) {
  SmallVector<Lane> lanes = {lane};
  while (std::optional<Lane> next = step(lanes.back(), /*anyRow=*/false)) {
    if (!mayRound &&
        !isLossless(elementOf(next->value), elementOf(lanes.back().value)))
      break;
    lanes.push_back(*next);
  }
  return lanes;
}

SmallVector<Lane> LaneTracer::traceRows(Lane lane, Operation *user) {
  SmallVector<Lane> lanes = trace(lane);
  auto gather = lanes.back().value.getDefiningOp<GatherOp>();
  std::optional<Lane> inner =
      gather ? step(lanes.back(), /*anyRow=*/true) : std::nullopt;
  if (!inner)
    return lanes;
  auto getRows = [&](GatherOp op) {
    Shape shape = b.shape(op.getInput());
    shape.truncate(op.getAxis() + op.getIndices().size());
    return shape;
  };
  for (Lane earlier : llvm::drop_begin(traceRows(*inner, user))) {
    for (Operation *other : earlier.value.getUsers()) {
      auto twin = dyn_cast<GatherOp>(other);
      if (twin && twin.getInput() == earlier.value &&
          twin.getAxis() == gather.getAxis() &&
          llvm::equal(twin.getIndices(), gather.getIndices()) &&
          getRows(twin) == getRows(gather) &&
          twin->getBlock() == user->getBlock() && twin->isBeforeInBlock(user))
        lanes.push_back({twin, earlier.width, earlier.index, earlier.sign});
    }
  }
  return lanes;
}

int LaneTracer::getSign(Lane lane) {
  while (std::optional<Lane> next = step(lane, /*anyRow=*/true))
    lane = *next;
  return lane.sign;
}

static bool haveEqualColumns(Operation *op, const Lane &lhs, const Lane &rhs) {

  ArrayRef<char> bytes;
  if (auto weight = dyn_cast<WeightOp>(op); weight && weight.hasData())
    bytes = weight.getValue().getData();
  else if (auto constant = dyn_cast<ConstantOp>(op))
    bytes = constant.getValue().getRawData();
  else
    return false;
  if (getSplat(lhs.value))
    return lhs.sign == rhs.sign;
  Type element = elementOf(lhs.value);
  size_t size = getByteWidth(element);
  for (; !bytes.empty(); bytes = bytes.drop_front(lhs.width * size)) {
    Number left = readNumber(&bytes[lhs.index * size], element);
    Number right = readNumber(&bytes[rhs.index * size], element);
    if (left.real * lhs.sign != right.real * rhs.sign ||
        left.integer * lhs.sign != right.integer * rhs.sign)
      return false;
  }
  return true;
}

bool LaneTracer::areEqual(const Lane &lhs, const Lane &rhs, int depth) {
  Lane left = trace(lhs).back(), right = trace(rhs).back();
  if (left.value != right.value)
    return false;
  if (left.index == right.index)
    return left.sign == right.sign;
  Operation *op = left.value.getDefiningOp();
  if (!op || depth == 0 || elementOf(left.value).isInteger(1))
    return false;
  if (auto next = step(left, /*anyRow=*/true))
    if (auto otherNext = step(right, /*anyRow=*/true))
      return areEqual(*next, *otherNext, depth - 1);
  if (!isa<ElementwiseOp>(op))
    return haveEqualColumns(op, left, right);
  return left.sign == right.sign &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return areEqual({operand, left.width, left.index},
                           {operand, left.width, right.index}, depth - 1);
         });
}

std::optional<SmallVector<Lane>>
weft::findInTraces(ArrayRef<SmallVector<Lane>> traces, Value value) {
  SmallVector<Lane> found;
  for (ArrayRef<Lane> trace : traces) {
    const Lane *lane = llvm::find_if(
        trace, [&](const Lane &each) { return each.value == value; });
    if (lane == trace.end())
      return std::nullopt;
    found.push_back(*lane);
  }
  return found;
}

Value LaneTracer::build(ArrayRef<Lane> lanes, ArrayRef<SizeExpr> rows) {
  auto traces =
      llvm::map_to_vector(lanes, [&](Lane lane) { return trace(lane); });
  SmallVector<Lane> chosen(lanes);
  for (const Lane &candidate : traces.front()) {
    std::optional<SmallVector<Lane>> found =
        findInTraces(traces, candidate.value);
    if (found && candidate.width <= chosen[0].width &&
        llvm::all_of(*found, [](const Lane &lane) { return lane.sign > 0; }))
      chosen = *found;
  }

  Value source = chosen[0].value, result;
  int64_t width = chosen[0].width;
  auto op = source.getDefiningOp<ElementwiseOp>();
  if (op && width > llvm::size(lanes) &&
      llvm::count_if(op->getOperands(), [](Value v) { return !getSplat(v); }) ==
          1) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      if (std::optional<double> splat = getSplat(operand))
        return b.scalarLike(operand, *splat);
      for (Lane &lane : chosen)
        lane.value = operand;
      return build(chosen, rows);
    });
    result = b.map(op.getScalarKind(), operands, elementOf(source));
  } else {
    result = b.take(
        b.reshape(source, joinShapes(rows, SizeExpr(width))), rows.size(),
        llvm::map_to_vector(chosen, [](Lane lane) { return lane.index; }));
  }
  return b.cast(result, elementOf(lanes[0].value));
}
