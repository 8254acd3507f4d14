//===- ShapeRules.cpp - What shape each op gives, and demands -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "weft/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

namespace {
/// Knows only what the types and constant operands say.
class StaticShapeQuery : public ShapeQuery {
public:
  Shape getShape(Value tensor) override {
    Shape shape;
    for (auto [axis, size] : llvm::enumerate(typeOf(tensor).getShape()))
      shape.push_back(ShapedType::isDynamic(size)
                          ? SizeExpr::getSymbol(symbols++, tensor, axis)
                          : size);
    return shape;
  }
  SizeExpr getSize(Value index) override {
    APInt constant;
    if (matchPattern(index, m_ConstantInt(&constant)))
      return constant.getSExtValue();
    return SizeExpr::getSymbol(symbols++, index, std::nullopt);
  }

private:
  unsigned symbols = 0;
};
} // namespace

LogicalResult weft::detail::verifySizedOp(Operation *op) {
  for (TypeRange types :
       {TypeRange(op->getOperandTypes()), TypeRange(op->getResultTypes())})
    for (Type type : types)
      if (auto tensor = dyn_cast<RankedTensorType>(type);
          tensor && !isWithinLimits(tensor.getShape()))
        return op->emitOpError("has a tensor with ") << beyondLimits;
  StaticShapeQuery query;
  FailureOr<Shape> shape = cast<SizedOp>(op).inferShape(query);
  if (failed(shape))
    return failure();
  for (const auto &[lhs, rhs] : query.equalities)
    if (lhs.getConstant() && rhs.getConstant())
      return op->emitOpError("needs equal sizes, but has ")
             << lhs.str() << " and " << rhs.str();

  RankedTensorType type = typeOf(op->getResult(0));
  SmallVector<int64_t> inferred = getStaticShape(*shape);
  if (llvm::any_of(inferred, [](int64_t size) {
        return size < 0 && ShapedType::isStatic(size);
      }))
    return op->emitOpError("gives a negative size");
  if (failed(verifyCompatibleShape(inferred, type.getShape())))
    return op->emitOpError("gives ")
           << type.clone(inferred) << ", not " << type;
  return success();
}

//===----------------------------------------------------------------------===//
// Shared rules
//===----------------------------------------------------------------------===//

static LogicalResult checkAxis(Operation *op, int64_t axis, Value tensor) {
  if (axis < 0 || axis >= rankOf(tensor))
    return op->emitOpError("has no axis ")
           << axis << " in a tensor of rank " << rankOf(tensor);
  return success();
}

static LogicalResult checkRank(Operation *op, StringRef role, Value tensor,
                               int64_t rank) {
  if (tensor && rankOf(tensor) != rank)
    return op->emitOpError("needs rank ")
           << rank << " for its " << role << ", not " << rankOf(tensor);
  return success();
}

static LogicalResult checkHasAxes(Operation *op, Value tensor) {
  if (rankOf(tensor) == 0)
    return op->emitOpError("needs an input of rank 1 or more");
  return success();
}

static void requireEqual(ShapeQuery &query, ArrayRef<SizeExpr> lhs,
                         ArrayRef<SizeExpr> rhs) {
  for (auto [left, right] : llvm::zip_equal(lhs, rhs))
    query.requireEqual(left, right);
}

/// Demands that the leading axes of `tensor` broadcast to `target`.
static void requireBroadcast(ShapeQuery &query, Value tensor,
                             ArrayRef<SizeExpr> target) {
  Shape shape = query.getShape(tensor);
  for (auto [axis, size] : llvm::enumerate(target))
    if (typeOf(tensor).getDimSize(axis) != 1)
      query.requireEqual(shape[axis], size);
}

static LogicalResult requireVector(Operation *op, ShapeQuery &query,
                                   StringRef role, Value vector,
                                   const SizeExpr &length) {
  if (failed(checkRank(op, role, vector, 1)))
    return failure();
  if (vector)
    query.requireEqual(query.getShape(vector)[0], length);
  return success();
}

static FailureOr<Shape> getCommonShape(Operation *op, ShapeQuery &query,
                                       StringRef role, ValueRange tensors) {
  if (tensors.empty())
    return op->emitOpError("needs ") << role;
  Shape shape = query.getShape(tensors.front());
  for (Value other : tensors.drop_front()) {
    if (failed(checkRank(op, role, other, shape.size())))
      return failure();
    requireEqual(query, query.getShape(other), shape);
  }
  return shape;
}

/// Fills the dynamic entries of `declared` from the operands `sizes`.
static FailureOr<Shape> getDeclaredShape(Operation *op, ShapeQuery &query,
                                         ArrayRef<int64_t> declared,
                                         ValueRange sizes) {
  size_t needed = llvm::count_if(declared, ShapedType::isDynamic);
  if (sizes.size() != needed)
    return op->emitOpError("needs ")
           << needed << " dynamic sizes, but has " << sizes.size();
  Shape shape;
  auto next = sizes.begin();
  for (int64_t size : declared)
    shape.push_back(ShapedType::isDynamic(size) ? query.getSize(*next++)
                                                : size);
  return shape;
}

/// Returns the input's shape with the result's declared size on `axis`.
static FailureOr<Shape> resizeAxis(Operation *op, ShapeQuery &query,
                                   int64_t axis, ValueRange sizes) {
  Value input = op->getOperand(0), result = op->getResult(0);
  if (failed(checkAxis(op, axis, input)) ||
      failed(checkRank(op, "result", result, rankOf(input))))
    return failure();
  FailureOr<Shape> size =
      getDeclaredShape(op, query, typeOf(result).getDimSize(axis), sizes);
  if (failed(size))
    return failure();
  Shape shape = query.getShape(input);
  shape[axis] = size->front();
  return shape;
}

static FailureOr<Shape> getIndexedShape(Operation *op, ShapeQuery &query,
                                        Value input, ValueRange indices,
                                        int64_t axis) {
  FailureOr<Shape> picked = getCommonShape(op, query, "indices", indices);
  if (failed(picked) || failed(checkAxis(op, axis, input)) ||
      failed(checkAxis(op, axis + indices.size() - 1, input)))
    return failure();
  Shape shape = query.getShape(input);
  return joinShapes(ArrayRef(shape).take_front(axis), *picked,
                    ArrayRef(shape).drop_front(axis + indices.size()));
}

static FailureOr<Shape> getStaticResultShape(Operation *op, ShapeQuery &query) {
  return getDeclaredShape(op, query, typeOf(op->getResult(0)).getShape(), {});
}

//===----------------------------------------------------------------------===//
// Primitives
//===----------------------------------------------------------------------===//

FailureOr<Shape> weft::detail::inferElementwiseShape(Operation *op,
                                                     ShapeQuery &query) {
  return getCommonShape(op, query, "operands", op->getOperands());
}

FailureOr<Shape> ConstantOp::inferShape(ShapeQuery &query) {
  return getStaticResultShape(*this, query);
}

FailureOr<Shape> WeightOp::inferShape(ShapeQuery &query) {
  return getStaticResultShape(*this, query);
}

FailureOr<Shape> FromSizeOp::inferShape(ShapeQuery &) { return Shape(); }

FailureOr<Shape> IotaOp::inferShape(ShapeQuery &query) {
  return getDeclaredShape(*this, query, getType().getShape(), getSizes());
}

FailureOr<Shape> RandomOp::inferShape(ShapeQuery &query) {
  return getDeclaredShape(*this, query, getType().getShape(), getSizes());
}

FailureOr<Shape> AfterOp::inferShape(ShapeQuery &query) {
  return query.getShape(getInput());
}

FailureOr<Shape> ReplicaMeanOp::inferShape(ShapeQuery &query) {
  return query.getShape(getInput());
}

FailureOr<Shape> ReshapeOp::inferShape(ShapeQuery &query) {
  FailureOr<Shape> shape =
      getDeclaredShape(*this, query, getType().getShape(), getSizes());
  if (succeeded(shape))
    query.requireEqual(product(query.getShape(getInput())), product(*shape));
  return shape;
}

FailureOr<Shape> BroadcastOp::inferShape(ShapeQuery &query) {
  int64_t rank = rankOf(getInput());
  if (rank > getType().getRank())
    return emitOpError("cannot lower the rank");
  FailureOr<Shape> shape =
      getDeclaredShape(*this, query, getType().getShape(), getSizes());
  if (succeeded(shape))
    requireBroadcast(query, getInput(), ArrayRef(*shape).take_back(rank));
  return shape;
}

FailureOr<Shape> TransposeOp::inferShape(ShapeQuery &query) {
  Shape shape = query.getShape(getInput());
  if (getPermutation().size() != shape.size() ||
      !isPermutationVector(getPermutation()))
    return emitOpError("needs a permutation of ") << shape.size() << " axes";
  return Shape(applyPermutation(ArrayRef(shape), getPermutation()));
}

FailureOr<Shape> SliceOp::inferShape(ShapeQuery &query) {
  if (getStep() == 0)
    return emitOpError("needs a step other than 0");
  FailureOr<Shape> shape = resizeAxis(*this, query, getAxis(), getSizes());
  if (failed(shape))
    return failure();
  std::optional<int64_t> first = query.getSize(getStart()).getConstant();
  std::optional<int64_t> count = (*shape)[getAxis()].getConstant();
  int64_t limit = getInput().getType().getDimSize(getAxis());
  if (count > 1 && ShapedType::isStatic(limit) &&
      llvm::SaturatingMultiply<uint64_t>(*count - 1,
                                         llvm::AbsoluteValue(getStep())) >=
          static_cast<uint64_t>(limit))
    return emitOpError("reaches outside an axis of size ") << limit;
  if (first && count > 0 && ShapedType::isStatic(limit)) {
    int64_t last = std::min(*first, limit) + (*count - 1) * getStep();
    if (std::min(*first, last) < 0 || std::max(*first, last) >= limit)
      return emitOpError("reaches outside an axis of size ") << limit;
  }
  return shape;
}

template <typename OverwriteOp>
static FailureOr<Shape> getOverwrittenShape(OverwriteOp op, ShapeQuery &query) {
  int64_t axis = op.getAxis();
  if (failed(checkAxis(op, axis, op.getInput())) ||
      failed(checkRank(op, "part", op.getPart(), rankOf(op.getInput()))))
    return failure();
  Shape shape = query.getShape(op.getInput()),
        part = query.getShape(op.getPart());
  SizeExpr start = query.getSize(op.getStart());
  if (start.getConstant().value_or(0) < 0 ||
      (shape[axis] - part[axis]).getConstant().value_or(0) < 0 ||
      (shape[axis] - start - part[axis]).getConstant().value_or(0) < 0)
    return op.emitOpError("reaches outside an axis of size ")
           << shape[axis].str();
  part[axis] = shape[axis];
  requireEqual(query, part, shape);
  return shape;
}

FailureOr<Shape> InsertOp::inferShape(ShapeQuery &query) {
  return getOverwrittenShape(*this, query);
}

FailureOr<Shape> ConcatOp::inferShape(ShapeQuery &query) {
  if (getInputs().empty())
    return emitOpError("needs inputs");
  int64_t axis = getAxis();
  if (failed(checkAxis(*this, axis, getInputs().front())))
    return failure();
  Shape shape = query.getShape(getInputs().front()), lengths = {shape[axis]};
  for (Value input : getInputs().drop_front()) {
    if (failed(checkRank(*this, "inputs", input, shape.size())))
      return failure();
    Shape other = query.getShape(input);
    lengths.push_back(std::exchange(other[axis], shape[axis]));
    requireEqual(query, other, shape);
  }
  shape[axis] = sum(lengths);
  return shape;
}

FailureOr<Shape> GatherOp::inferShape(ShapeQuery &query) {
  return getIndexedShape(*this, query, getInput(), getIndices(), getAxis());
}

FailureOr<Shape> ScatterOp::inferShape(ShapeQuery &query) {
  if (getCombiner() && isStorageType(elementOf(getInput())))
    return emitOpError("cannot combine elements of a type without arithmetic");
  FailureOr<Shape> updated =
      getIndexedShape(*this, query, getInput(), getIndices(), /*axis=*/0);
  if (failed(updated) ||
      failed(checkRank(*this, "updates", getUpdates(), updated->size())))
    return failure();
  requireEqual(query, query.getShape(getUpdates()), *updated);
  return query.getShape(getInput());
}

FailureOr<Shape> TopKOp::inferShape(ShapeQuery &query) {
  FailureOr<Shape> shape =
      resizeAxis(*this, query, rankOf(getInput()) - 1, getSizes());
  if (succeeded(shape))
    query.requireEqual(minOf(shape->back(), query.getShape(getInput()).back()),
                       shape->back());
  return shape;
}

FailureOr<Shape> ReduceOp::inferShape(ShapeQuery &query) {
  Shape shape = query.getShape(getInput());
  for (int64_t axis : getAxes()) {
    if (failed(checkAxis(*this, axis, getInput())))
      return failure();
    if (llvm::count(getAxes(), axis) > 1)
      return emitOpError("names an axis twice");
    shape[axis] = 1;
  }
  return shape;
}

FailureOr<Shape> ScanOp::inferShape(ShapeQuery &query) {
  if (failed(checkHasAxes(*this, getInput())))
    return failure();
  return query.getShape(getInput());
}

FailureOr<Shape> MatmulOp::inferShape(ShapeQuery &query) {
  Shape lhs = query.getShape(getLhs()), rhs = query.getShape(getRhs());
  if (lhs.size() < 2 || lhs.size() != rhs.size())
    return emitOpError("needs operands of one rank, which is 2 or more");
  requireEqual(query, ArrayRef(rhs).drop_back(2), ArrayRef(lhs).drop_back(2));
  query.requireEqual(lhs.back(), rhs[rhs.size() - 2]);
  lhs.back() = rhs.back();
  return lhs;
}

//===----------------------------------------------------------------------===//
// Composite ops
//===----------------------------------------------------------------------===//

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

FailureOr<Shape> AttentionOp::inferShape(ShapeQuery &query) {
  if (failed(checkRank(*this, "query", getQuery(), 4)) ||
      failed(checkRank(*this, "key", getKey(), 4)) ||
      failed(checkRank(*this, "value", getValue(), 4)) ||
      failed(checkRank(*this, "mask", getMask(), 4)) ||
      failed(checkRank(*this, "bias", getBias(), 4)))
    return failure();
  Shape q = query.getShape(getQuery()), k = query.getShape(getKey());
  Shape v = query.getShape(getValue());
  std::optional<int64_t> heads = q[1].getConstant();
  std::optional<int64_t> keyHeads = k[1].getConstant();
  if (!heads || !keyHeads)
    query.requireEqual(k[1], q[1]);
  else if (*heads != *keyHeads && (*keyHeads == 0 || *heads % *keyHeads != 0))
    return emitOpError("cannot share ")
           << *keyHeads << " key heads among " << *heads << " query heads";
  if (getSoftcap() && !(getSoftcap()->convertToFloat() > 0))
    return emitOpError("needs a positive soft cap");

  if (getLength()) {
    SizeExpr length = query.getSize(getLength());
    if (minOf(length, k[2] - length).getConstant().value_or(0) < 0)
      return emitOpError("needs a length from 0 to that of its keys");
  }
  query.requireEqual(k[0], q[0]);
  query.requireEqual(k[3], q[3]);
  requireEqual(query, ArrayRef(v).drop_back(), ArrayRef(k).drop_back());
  for (Value term : {Value(getMask()), Value(getBias())})
    if (term)
      requireBroadcast(query, term, {q[0], q[1], q[2], k[2]});
  if (failed(requireVector(*this, query, "sinks", getSinks(), q[1])))
    return failure();
  q.back() = v.back();
  return q;
}

FailureOr<Shape> KVUpdateOp::inferShape(ShapeQuery &query) {
  return getOverwrittenShape(*this, query);
}

FailureOr<Shape> NormOp::inferShape(ShapeQuery &query) {
  Shape shape = query.getShape(getInput());
  if (failed(checkHasAxes(*this, getInput())) ||
      failed(requireVector(*this, query, "scale", getScale(), shape.back())) ||
      failed(requireVector(*this, query, "bias", getBias(), shape.back())))
    return failure();
  return shape;
}

template <typename ProjectionOp>
static FailureOr<Shape> getProjectedShape(ProjectionOp op, ShapeQuery &query) {
  if (failed(checkHasAxes(op, op.getInput())) ||
      failed(checkRank(op, "weight", op.getWeight(), 2)))
    return failure();
  if (op.getBias() && elementOf(op.getBias()) != elementOf(op.getInput()))
    return op.emitOpError("needs a bias of the input's element type");
  Shape shape = query.getShape(op.getInput());
  Shape weight = query.getShape(op.getWeight());
  if (op.getTransposed())
    std::swap(weight[0], weight[1]);
  query.requireEqual(shape.back(), weight[0]);
  shape.back() = weight[1];
  if (failed(requireVector(op, query, "bias", op.getBias(), weight[1])))
    return failure();
  return shape;
}

FailureOr<Shape> LinearOp::inferShape(ShapeQuery &query) {
  return getProjectedShape(*this, query);
}

FailureOr<Shape> LMHeadOp::inferShape(ShapeQuery &query) {
  if (getSoftcap() && !(getSoftcap()->convertToFloat() > 0))
    return emitOpError("needs a positive soft cap");
  return getProjectedShape(*this, query);
}

FailureOr<Shape> EmbeddingOp::inferShape(ShapeQuery &query) {
  if (failed(checkRank(*this, "table", getTable(), 2)))
    return failure();
  return getIndexedShape(*this, query, getTable(), Value(getIds()), /*axis=*/0);
}

FailureOr<Shape> SoftmaxOp::inferShape(ShapeQuery &query) {
  if (failed(checkAxis(*this, getAxis(), getInput())))
    return failure();
  return query.getShape(getInput());
}

FailureOr<Shape> ConvOp::inferShape(ShapeQuery &query) {
  size_t spatial = getStrides().size();
  if (failed(checkRank(*this, "input", getInput(), spatial + 2)) ||
      failed(checkRank(*this, "filter", getFilter(), spatial + 2)))
    return failure();
  auto isPositive = [](int64_t number) { return number > 0; };
  ArrayRef<int64_t> filter = getFilter().getType().getShape();
  if (!llvm::all_of(filter, isPositive))
    return emitOpError("needs a filter of a static shape that is not empty");
  if (getDilations().size() != spatial ||
      !llvm::all_of(getStrides(), isPositive) ||
      !llvm::all_of(getDilations(), isPositive))
    return emitOpError("needs a positive stride and dilation for each axis");
  for (auto [taps, dilation] : llvm::zip(filter.drop_front(2), getDilations()))
    if (!isWithinLimits({taps, dilation}))
      return emitOpError("has a window that is too wide");
  if (getGroups() <= 0 || filter[0] % getGroups() != 0)
    return emitOpError("needs a number of groups that divides its outputs");

  Shape shape = query.getShape(getInput());
  query.requireEqual(shape[1], SizeExpr(filter[1]) * getGroups());
  shape[1] = filter[0];
  for (size_t i = 0; i < spatial; ++i)
    shape[i + 2] = countWindows(shape[i + 2], filter[i + 2], getStrides()[i],
                                getDilations()[i]);
  return shape;
}
