//===- ShapeRules.cpp - What shape each op gives, and demands -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "weft/Dialect/Ops.h"
#include "weft/Dialect/ShapeChecks.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::shapes;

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

FailureOr<SmallVector<Shape>> weft::inferShapes(Operation *op,
                                                ShapeQuery &query) {
  if (auto several = dyn_cast<MultiResultOp>(op))
    return several.inferShapes(query);
  FailureOr<Shape> shape = cast<SizedOp>(op).inferShape(query);
  if (failed(shape))
    return failure();
  return SmallVector<Shape>{std::move(*shape)};
}

LogicalResult weft::detail::verifyShapes(Operation *op) {
  for (TypeRange types :
       {TypeRange(op->getOperandTypes()), TypeRange(op->getResultTypes())})
    for (Type type : types)
      if (auto tensor = dyn_cast<RankedTensorType>(type);
          tensor && !isWithinLimits(tensor.getShape()))
        return op->emitOpError("has a tensor with ") << beyondLimits;
  StaticShapeQuery query;
  FailureOr<SmallVector<Shape>> shapes = inferShapes(op, query);
  if (failed(shapes))
    return failure();
  for (const auto &[lhs, rhs] : query.equalities)
    if (lhs.getConstant() && rhs.getConstant())
      return op->emitOpError("needs equal sizes, but has ")
             << lhs.str() << " and " << rhs.str();

  for (auto [result, shape] : llvm::zip_equal(op->getResults(), *shapes)) {
    RankedTensorType type = typeOf(result);
    SmallVector<int64_t> inferred = getStaticShape(shape);
    if (llvm::any_of(inferred, [](int64_t size) {
          return size < 0 && ShapedType::isStatic(size);
        }))
      return op->emitOpError("gives a negative size");
    if (failed(verifyCompatibleShape(inferred, type.getShape())))
      return op->emitOpError("gives ")
             << type.clone(inferred) << ", not " << type;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Shared rules
//===----------------------------------------------------------------------===//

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

FailureOr<Shape> InsertOp::inferShape(ShapeQuery &query) {
  return getOverwrittenShape(*this, query, getAxis());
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
