//===- Generators.cpp - Tensors made from constants and sizes -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Axes.h"
#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;

static LogicalResult importConstant(Node &node) {
  TensorBuilder &b = node.b;
  Type f32 = b.getBuilder().getF32Type();
  if (const auto *tensor = node.findAttribute("value"))
    return node.give(node.getTensor(tensor->t()));
  if (node.findAttribute("value_float"))
    return node.give(b.scalar(f32, node.getFloat("value_float", 0)));
  if (node.findAttribute("value_int"))
    return node.give(b.fromSize(node.getInt("value_int", 0)));
  if (node.findAttribute("value_ints"))
    return node.give(b.indices(node.getInts("value_ints")));
  if (const auto *list = node.findAttribute("value_floats"))
    return node.give(b.constant(DenseElementsAttr::get(
        RankedTensorType::get(list->floats_size(), f32),
        ArrayRef(list->floats().data(), list->floats_size()))));
  return node.fail("only dense tensors of numbers are supported");
}

static LogicalResult importConstantOfShape(Node &node) {
  TensorBuilder &b = node.b;
  Shape shape = node.toSizes(node.input(0));
  const auto *given = node.findAttribute("value");
  Value fill = given ? node.getTensor(given->t())
                     : b.scalar(b.getBuilder().getF32Type(), 0);
  if (node.hasFailed())
    return failure();
  for (const SizeExpr &size : shape)
    b.assumeNonNegative(size, "a size must not be negative");
  return node.give(b.broadcast(node.toScalar(fill), shape));
}

static LogicalResult importShape(Node &node) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(node.input(0));
  int64_t rank = shape.size();
  auto getBound = [&](StringRef name, int64_t fallback) {
    int64_t bound = node.getInt(name, fallback);
    return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  int64_t start = getBound("start", 0), end = getBound("end", rank);
  return node.give(listSizes(
      b, ArrayRef(shape).slice(start, std::max<int64_t>(end - start, 0))));
}

/// Returns a scalar as a size if it is a whole number, whatever its type.
static std::optional<SizeExpr> getWholeNumber(Node &node, Value scalar) {
  while (isa<FloatType>(elementOf(scalar))) {
    if (const KnownTensor *known = node.evaluate(scalar)) {
      double value = known->getNumber(0);
      if (value != std::floor(value) || std::abs(value) > 0x1p24)
        return std::nullopt;
      return static_cast<int64_t>(value);
    }
    Operation *op = scalar.getDefiningOp();
    if (!isa_and_present<CastOp, ReshapeOp>(op) || !elementOf(scalar).isF32())
      return std::nullopt;
    scalar = op->getOperand(0);
  }
  Shape sizes = node.toSizes(scalar);
  return sizes.empty() ? std::nullopt : std::optional(sizes.front());
}

static LogicalResult importRange(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"stash_type"});
  Value start = node.toScalar(node.input(0));
  Value limit = node.toScalar(node.input(1));
  Value delta = node.toScalar(node.input(2));
  if (node.hasFailed())
    return failure();
  std::optional<SizeExpr> first = getWholeNumber(node, start);
  std::optional<SizeExpr> end = getWholeNumber(node, limit);
  std::optional<SizeExpr> stride = getWholeNumber(node, delta);
  std::optional<int64_t> step = stride ? stride->getConstant() : std::nullopt;
  if (step == 0)
    return node.fail("its step is 0");

  Type type = elementOf(start);
  // Within this, the limit less the start does not wrap.
  auto isModest = [](const SizeExpr &size) {
    return llvm::isInt<62>(size.getConstantTerm());
  };
  if (first && end && step && isModest(*first) && isModest(*end) &&
      isModest(*step)) {
    SizeExpr distance = *step > 0 ? *end - *first : *first - *end;
    Value values =
        b.iota(maxOf(floorDiv(distance - 1, std::abs(*step)) + 1, 0));
    if (*step != 1)
      values = b.mul(values, b.fromSize(*step));
    if (*first != 0)
      values = b.add(values, b.fromSize(*first));
    return node.give(b.cast(values, type));
  }
  Type f64 = b.getBuilder().getF64Type();
  Value back = b.cast(start, f64);
  back = b.sub(back, b.cast(limit, f64));
  // Integers of one sign have an exact difference, however large they are.
  if (type.isInteger(64)) {
    Value zero = b.scalar(type, 0), isBelow = b.lt(start, zero);
    Value signsDiffer = b.map(ScalarKind::Xor, {isBelow, b.lt(limit, zero)});
    back = b.select(signsDiffer, back, b.cast(b.sub(start, limit), f64));
  }
  Value isStill = node.toIndices(b.eq(delta, b.scalarLike(delta, 0)));
  b.assumeEqual(node.toSizes(isStill).front(), 0,
                "the step of a range must not be 0");
  Value steps = b.map(ScalarKind::Floor, b.div(back, b.cast(delta, f64)));
  SizeExpr count = maxOf(-node.toSizes(node.toIndices(steps)).front(), 0);
  // The product may exceed the type, though no element does.
  Type wide = type.isInteger() ? Type(b.getBuilder().getI64Type()) : f64;
  Value offsets = b.cast(b.iota(count), wide);
  offsets = b.mul(offsets, b.cast(delta, wide));
  return node.give(b.cast(b.add(offsets, b.cast(start, wide)), type));
}

static LogicalResult importEyeLike(Node &node) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(node.input(0));
  Value row = b.iotaAlong(shape[0], 0, 2);
  Value diagonal = b.add(row, b.fromSize(node.getInt("k", 0)));
  return node.give(
      b.cast(b.eq(diagonal, b.iota(shape[1])),
             node.getElementType("dtype", elementOf(node.input(0)))));
}

static LogicalResult importOneHot(Node &node) {
  TensorBuilder &b = node.b;
  Value hot = node.toIndices(node.input(0));
  int64_t rank = rankOf(hot) + 1;
  int64_t axis = node.wrapAxis(node.getInt("axis", -1), rank);
  Shape depth = node.toSizes(node.toScalar(node.toIndices(node.input(1))));
  Value values = b.reshape(node.input(2), {2});
  if (node.hasFailed())
    return failure();
  b.assumeNonNegative(depth[0], "the depth must not be negative");
  Value isNegative = b.lt(hot, b.fromSize(0));
  hot = b.select(isNegative, b.add(hot, b.fromSize(depth[0])), hot);
  hot = b.unsqueeze(hot, axis);
  Value isHot = b.eq(hot, b.iotaAlong(depth[0], axis, rank));
  Value off = b.slice(values, 0, 0, 1);
  return node.give(b.select(isHot, b.slice(values, 0, 1, 1), off));
}

void weft::addGeneratorRules(ImportRules &rules) {
  rules["Constant"] = {0, 0, importConstant};
  rules["ConstantOfShape"] = {1, 0, importConstantOfShape};
  rules["EyeLike"] = {1, 2, importEyeLike};
  rules["OneHot"] = {3, 0, importOneHot};
  rules["Range"] = {3, 0, importRange};
  rules["Shape"] = {1, 0, importShape};
  rules["Size"] = {1, 0, [](Node &node) {
                     return node.give(
                         node.b.fromSize(product(node.b.shape(node.input(0)))));
                   }};
}
