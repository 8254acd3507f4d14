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
    llvm::erase(text, ' ');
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
  Shape sizes;
  const KnownTensor *known = evaluator.evaluate(tensor);
  for (size_t i = 0; i < count; ++i)
    sizes.push_back(
        known ? known->elements[i].integer
              : b.toSize(
                    b.cast(b.reshape(b.slice(b.flatten(tensor), 0, i, 1), {}),
                           b.getBuilder().getI64Type())));
  return sizes;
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
