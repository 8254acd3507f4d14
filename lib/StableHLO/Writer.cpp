//===- Writer.cpp - Builds ops of StableHLO by name -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Writer.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;

static bool isStatic(ArrayRef<SizeExpr> sizes) {
  return llvm::all_of(sizes, std::mem_fn(&SizeExpr::getConstant));
}

Operation *Writer::createOp(StringRef name, ValueRange operands,
                            TypeRange types,
                            ArrayRef<NamedAttribute> attributes,
                            unsigned regions) {
  OperationState state(
      loc, name.contains('.') ? name.str() : "stablehlo." + name.str(),
      operands, types);
  if (state.name.isRegistered())
    state.addAttributes(attributes);
  else if (!attributes.empty())
    state.propertiesAttr = builder.getDictionaryAttr(attributes);
  for (unsigned i = 0; i < regions; ++i)
    state.addRegion();
  return builder.create(state);
}

void Writer::fill(Region &region, TypeRange arguments,
                  function_ref<SmallVector<Value>(ValueRange)> body) {
  OpBuilder::InsertionGuard guard(builder);
  llvm::SaveAndRestore outer(scope);
  llvm::SaveAndRestore place(loc);
  Block *block = builder.createBlock(
      &region, {}, arguments, SmallVector<Location>(arguments.size(), loc));
  createOp("return", body(block->getArguments()), {});
}

void Writer::fillCombiner(Region &region, Type element,
                          std::optional<Combiner> combiner) {
  static constexpr llvm::StringLiteral names[] = {"add", "multiply", "minimum",
                                                  "maximum"};
  Type type = RankedTensorType::get({}, element);
  fill(region, {type, type}, [&](ValueRange pair) -> SmallVector<Value> {
    return {combiner ? map(names[llvm::to_underlying(*combiner)], pair)
                     : pair[1]};
  });
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

Attribute Writer::parse(const Twine &text) {
  return parseAttribute(text.str(), builder.getContext());
}

Attribute
Writer::numbers(StringRef kind,
                ArrayRef<std::pair<StringRef, ArrayRef<int64_t>>> lists,
                std::optional<int64_t> vectorAxis) {
  SmallVector<std::string> fields;
  for (auto [name, list] : lists)
    if (!list.empty())
      fields.push_back(llvm::formatv(
          "{0} = [{1}]", name, llvm::make_range(list.begin(), list.end())));
  if (vectorAxis)
    fields.push_back("index_vector_dim = " + std::to_string(*vectorAxis));
  return parse("#stablehlo." + kind + "<" + llvm::join(fields, ", ") + ">");
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

Value Writer::constant(DenseElementsAttr value) {
  Value &known = scope.constants[value];
  return known ? known
               : known = create("constant", {}, value.getType(),
                                {{"value", value}});
}

Value Writer::scalar(TypedAttr number) {
  return constant(DenseElementsAttr::get(
      RankedTensorType::get({}, number.getType()), number));
}

Value Writer::compare(StringRef direction, Value lhs, Value rhs) {
  return create(
      "compare", {lhs, rhs}, typeOf(lhs).clone(builder.getI1Type()),
      {{"comparison_direction",
        parse("#stablehlo<comparison_direction " + direction + ">")}});
}

Value Writer::reshape(Value input, ArrayRef<SizeExpr> shape) {
  Type type = getTensorType(shape, elementOf(input));
  if (!isStatic(shape))
    return create("dynamic_reshape", {input, getSizes(shape)}, type);
  return input.getType() == type ? input : create("reshape", input, type);
}

Value Writer::broadcast(Value input, ArrayRef<SizeExpr> shape,
                        ArrayRef<int64_t> places) {
  RankedTensorType type = getTensorType(shape, elementOf(input));
  NamedAttribute axes("broadcast_dimensions", ints(places));
  if (isStatic(shape))
    return input.getType() == type
               ? input
               : create("broadcast_in_dim", input, type, axes);
  // Consumers must otherwise allow for any dynamic size to be 1.
  SmallVector<int64_t> repeated, kept;
  for (auto [axis, size] : llvm::enumerate(typeOf(input).getShape()))
    (size == 1 && shape[places[axis]] != 1 ? repeated : kept).push_back(axis);
  return create("dynamic_broadcast_in_dim", {input, getSizes(shape)}, type,
                {axes,
                 {"known_expanding_dimensions", ints(repeated)},
                 {"known_nonexpanding_dimensions", ints(kept)}});
}

Value Writer::iota(ArrayRef<SizeExpr> shape, int64_t axis) {
  Type type = getTensorType(shape, builder.getI64Type());
  NamedAttribute along("iota_dimension", integer(axis));
  return isStatic(shape) ? create("iota", {}, type, along)
                         : create("dynamic_iota", getSizes(shape), type, along);
}

Value Writer::slice(Value input, ArrayRef<SizeExpr> starts,
                    ArrayRef<SizeExpr> shape, int64_t axis, int64_t step) {
  Type type = getTensorType(shape, elementOf(input));
  Shape spans(shape), steps(shape.size(), 1), limits;
  spans[axis] =
      step == 1 ? shape[axis] : maxOf((shape[axis] - 1) * step + 1, 0);
  steps[axis] = step;
  for (auto [start, span] : llvm::zip_equal(starts, spans))
    limits.push_back(start + span);
  if (isStatic(starts) && isStatic(limits))
    return create("slice", input, type,
                  {{"start_indices", ints(getStaticShape(starts))},
                   {"limit_indices", ints(getStaticShape(limits))},
                   {"strides", ints(getStaticShape(steps))}});
  if (step != 1 && llvm::any_of(starts, isDataDependent))
    return slice(slice(input, starts, spans), Shape(shape.size()), shape, axis,
                 step);
  if (isStatic(shape) && step == 1) {
    SmallVector<Value> operands = {input};
    for (const SizeExpr &start : starts)
      operands.push_back(getSize(start));
    return create("dynamic_slice", operands, type,
                  {{"slice_sizes", ints(getStaticShape(shape))}});
  }
  // In this form its size can be fixed, even if its start cannot.
  Value first = getSizes(starts);
  return create(
      "real_dynamic_slice",
      {input, first, map("add", {first, getSizes(spans)}), getSizes(steps)},
      type);
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

bool Writer::ShapeOrder::operator()(const Shape &lhs, const Shape &rhs) const {
  return std::lexicographical_compare(
      lhs.begin(), lhs.end(), rhs.begin(), rhs.end(),
      [](const SizeExpr &left, const SizeExpr &right) {
        return SizeExpr::compare(left, right) < 0;
      });
}

Value Writer::getDimension(Value tensor, int64_t axis) {
  Value size = create("get_dimension_size", tensor,
                      RankedTensorType::get({}, builder.getI32Type()),
                      {{"dimension", integer(axis)}});
  return convert(size, RankedTensorType::get({}, builder.getI64Type()));
}

Value Writer::floorDivide(Value lhs, Value positive) {
  Value rest = map(
      "remainder",
      {map("add", {map("remainder", {lhs, positive}), positive}), positive});
  return map("divide", {map("subtract", {lhs, rest}), positive});
}

Value Writer::buildSize(const SizeExpr &size) {
  using Atom = SizeExpr::Atom;
  if (SizeExpr::AtomRef atom = size.getAtom()) {
    if (atom->kind == Atom::Symbol)
      return getSymbol(*atom);
    Value lhs = getSize(atom->lhs);
    if (atom->kind == Atom::FloorDiv)
      return floorDivide(lhs, getSize(maxOf(atom->rhs, 1)));
    return map(atom->kind == Atom::Min ? "minimum" : "maximum",
               {lhs, getSize(atom->rhs)});
  }
  auto getNumber = [&](int64_t number) {
    return scalar(builder.getI64IntegerAttr(number));
  };
  Value sum = size.getConstantTerm() != 0 || size.getConstant()
                  ? getNumber(size.getConstantTerm())
                  : Value();
  for (const SizeExpr::Term &term : size.getTerms()) {
    Value product =
        term.coefficient == 1 ? Value() : getNumber(term.coefficient);
    for (const SizeExpr::AtomRef &factor : term.factors)
      product = product ? map("multiply", {product, getSize(SizeExpr(factor))})
                        : getSize(SizeExpr(factor));
    sum = sum ? map("add", {sum, product}) : product;
  }
  return sum;
}

Value Writer::getSize(const SizeExpr &size) {
  Value &known = scope.sizes[{size}];
  return known ? known : known = buildSize(size);
}

Value Writer::getSizes(ArrayRef<SizeExpr> sizes) {
  if (isStatic(sizes))
    return constant(builder.getI64TensorAttr(
        llvm::map_to_vector(sizes, std::mem_fn(&SizeExpr::getConstantTerm))));
  Value &known = scope.vectors[Shape(sizes)];
  if (known)
    return known;
  if (sizes.size() == 1)
    return known = reshape(getSize(sizes[0]), SizeExpr(1));
  auto parts = llvm::map_to_vector(
      sizes, [&](const SizeExpr &size) { return getSizes(size); });
  return known =
             create("concatenate", parts,
                    RankedTensorType::get(sizes.size(), builder.getI64Type()),
                    {{"dimension", integer(0)}});
}
