//===- Source.cpp - One op of StableHLO, as an import rule sees it --------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Source.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;

std::optional<Shape> SizeReader::readFormula(Operation *op, int depth) {
  // In i32 a formula over data could wrap around.
  bool computes = isa_and_present<AddOp, MaxOp, MinOp, MulOp, SubOp>(op) &&
                  elementOf(op->getResult(0)).isSignlessInteger(64);
  bool joins = isa_and_present<ConcatOp>(op) && rankOf(op->getResult(0)) == 1;
  if (depth == 0 || (!computes && !joins && !isa_and_present<ReshapeOp>(op)) ||
      !typeOf(op->getOperand(0)).hasStaticShape())
    return std::nullopt;
  Shape sizes = read(op->getOperand(0), depth - 1);
  if (joins)
    for (Value part : op->getOperands().drop_front())
      sizes.append(read(part, depth - 1));
  if (computes)
    for (auto [lhs, rhs] :
         llvm::zip_equal(sizes, read(op->getOperand(1), depth - 1)))
      lhs = isa<AddOp>(op)   ? lhs + rhs
            : isa<SubOp>(op) ? lhs - rhs
            : isa<MulOp>(op) ? lhs * rhs
            : isa<MinOp>(op) ? minOf(lhs, rhs)
                             : maxOf(lhs, rhs);
  return llvm::any_of(sizes, std::mem_fn(&SizeExpr::isLong))
             ? std::nullopt
             : std::optional(sizes);
}

Shape SizeReader::read(Value tensor, int depth) {
  if (const KnownTensor *numbers = evaluator.evaluate(tensor))
    return llvm::map_to_vector<4>(numbers->elements,
                                  std::mem_fn(&Number::integer));
  if (auto found = known.find(tensor); found != known.end())
    return found->second;
  Shape sizes = readFormula(tensor.getDefiningOp(), depth).value_or(Shape());
  // Whoever can see the tensor can then see its symbols.
  OpBuilder::InsertionGuard guard(b.getBuilder());
  b.getBuilder().setInsertionPointAfterValue(tensor);
  for (int64_t i = sizes.size(); i < typeOf(tensor).getNumElements(); ++i)
    sizes.push_back(
        b.toSize(b.cast(b.reshape(b.slice(b.flatten(tensor), 0, i, 1), {}),
                        b.getBuilder().getI64Type())));
  return known[tensor] = sizes;
}

Attribute Source::get(StringRef name) const {
  auto properties =
      dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute());
  Attribute own = properties ? properties.get(name) : nullptr;
  return own ? own : op->getDiscardableAttr(name);
}

std::string Source::getText(StringRef name) const {
  Attribute attribute = get(name);
  if (auto text = dyn_cast_if_present<StringAttr>(attribute))
    return text.str();
  std::string text;
  if (attribute)
    llvm::raw_string_ostream(text) << attribute;
  return text;
}

std::string Source::getCase(StringRef name) const {
  return StringRef(getText(name)).rsplit(' ').second.rtrim('>').str();
}

SmallVector<int64_t> Source::getInts(StringRef name) {
  auto [whole, field] = name.split('.');
  Attribute attribute = get(whole);
  SmallVector<int64_t> numbers;
  if (!field.empty()) {
    lacks(attribute != nullptr);
    std::string text = getText(whole);
    llvm::erase_if(text, llvm::isSpace);
    size_t start = std::min(text.find(("<" + field + "=").str()),
                            text.find(("," + field + "=").str()));
    StringRef rest = StringRef(text).substr(start).split('=').second;
    rest = rest.consume_front("[") ? rest.split(']').first
                                   : rest.take_while(llvm::isDigit);
    for (StringRef word : llvm::split(rest, ','))
      if (!rest.empty())
        lacks(llvm::to_integer(word, numbers.emplace_back(), 10));
  } else if (auto list = dyn_cast_if_present<DenseI64ArrayAttr>(attribute)) {
    numbers.assign(list.asArrayRef());
  } else if (auto table = dyn_cast_if_present<DenseIntElementsAttr>(attribute);
             table && table.size() <= 128) {
    for (const APInt &number : table)
      numbers.push_back(number.getSExtValue());
  } else if (auto number = dyn_cast_if_present<IntegerAttr>(attribute)) {
    numbers.push_back(number.getValue().getSExtValue());
  } else {
    lacks(!attribute);
  }
  lacks(llvm::all_of(numbers,
                     [](int64_t number) { return llvm::isInt<48>(number); }));
  return numbers;
}

SmallVector<int64_t> Source::getInts(StringRef name, size_t count,
                                     std::optional<int64_t> fallback) {
  SmallVector<int64_t> numbers = getInts(name);
  lacks(numbers.size() == count || (numbers.empty() && fallback));
  numbers.resize(count, fallback.value_or(0));
  return numbers;
}

Axes Source::getAxes(StringRef name, int64_t rank) {
  Axes axes = getInts(name);
  for (int64_t axis : axes)
    lacks(axis >= 0 && axis < rank && llvm::count(axes, axis) == 1);
  return axes;
}

int64_t Source::getAxis(StringRef name, int64_t rank) {
  Axes axes = getAxes(name, rank);
  return lacks(axes.size() == 1) ? 0 : axes.front();
}

Shape Source::getSizes(Value tensor, size_t count) {
  RankedTensorType type = typeOf(tensor);
  if (lacks(type.getElementType().isInteger() && type.hasStaticShape() &&
            type.getNumElements() == static_cast<int64_t>(count)))
    return Shape(count);
  return sizes.read(tensor);
}

Shape Source::getStaticShape() {
  return lacks(getType().hasStaticShape())
             ? Shape(getType().getRank())
             : llvm::to_vector_of<SizeExpr, 4>(getType().getShape());
}

Axes hlo::getOtherAxes(int64_t rank, ArrayRef<int64_t> taken,
                       ArrayRef<int64_t> alsoTaken) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t axis) {
    return !llvm::is_contained(taken, axis) &&
           !llvm::is_contained(alsoTaken, axis);
  });
}
