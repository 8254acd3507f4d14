//===- Elements.cpp - Where a tensor's elements come from -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Elements.h"
#include "weft/Analysis/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

/// A variable is a symbol whose number no size has.
static constexpr unsigned firstVariable = 1U << 31;

SizeExpr ElementTracer::getVariable(const Twine &name, const SizeExpr &count) {
  if (count == 1)
    return 0;
  std::string text = name.str();
  size_t number =
      llvm::find_if(known,
                    [&](const Variable &each) {
                      return each.name == text && each.count == count;
                    }) -
      known.begin();
  if (number == known.size())
    known.push_back({text, count});
  return SizeExpr::getSymbol(firstVariable + number, nullptr, /*axis=*/0);
}

Element ElementTracer::pickAny(Value tensor, const Twine &name) {
  Element element{tensor, {}};
  for (auto [axis, size] : llvm::enumerate(b.shape(tensor)))
    element.position.push_back(getVariable(name + Twine(axis), size));
  return element;
}

std::optional<SizeExpr>
ElementTracer::getCount(const SizeExpr &variable) const {
  if (!variable.isSymbol() || variable.getAtom()->id < firstVariable)
    return std::nullopt;
  return known[variable.getAtom()->id - firstVariable].count;
}

/// Returns true if `number` is from 0 to `limit - 1` for all values.
bool ElementTracer::isBelow(const SizeExpr &number,
                            const SizeExpr &limit) const {
  SizeExpr highest = number.substitute(
      [&](const SizeExpr::Atom &atom) -> std::optional<SizeExpr> {
        if (atom.kind != SizeExpr::Atom::Symbol || atom.id < firstVariable)
          return std::nullopt;
        return known[atom.id - firstVariable].count - 1;
      });
  return number.isNonNegative() && (limit - 1 - highest).isNonNegative();
}

SizeExpr ElementTracer::getOffset(ArrayRef<SizeExpr> shape,
                                  ArrayRef<SizeExpr> position) {
  SizeExpr offset = 0;
  for (auto [size, place] : llvm::zip_equal(shape, position))
    offset = offset * size + place;
  return offset;
}

std::optional<std::pair<SizeExpr, SizeExpr>>
ElementTracer::divide(const SizeExpr &number, const SizeExpr &divisor) {
  int64_t constant = divisor.getConstant().value_or(0);
  SizeExpr quotient = constant > 0 ? number.getConstantTerm() / constant : 0;
  for (const SizeExpr::Term &term : number.getTerms()) {
    SizeExpr part = term.coefficient;
    for (const SizeExpr::AtomRef &factor : term.factors)
      part = part * SizeExpr(factor);
    quotient = quotient + divideExactly(part, divisor).value_or(0);
  }
  SizeExpr rest = number - quotient * divisor;
  if (!isBelow(rest, divisor))
    return std::nullopt;
  return std::pair(quotient, rest);
}

//===----------------------------------------------------------------------===//
// Tracing
//===----------------------------------------------------------------------===//

std::optional<Element> ElementTracer::stepThrough(ReshapeOp op,
                                                  const Shape &position) {
  Shape from = b.shape(op.getInput()), to = b.shape(op);
  Element source{op.getInput(), Shape(from.size(), 0)};
  for (const AxisGroup &group : groupAxes(from, to)) {
    if (group.from.empty())
      return std::nullopt;
    SizeExpr offset = 0;
    for (int64_t axis : group.to)
      offset = offset * to[axis] + position[axis];
    for (int64_t axis : llvm::reverse(llvm::drop_begin(group.from))) {
      auto parts = divide(offset, from[axis]);
      if (!parts)
        return std::nullopt;
      std::tie(offset, source.position[axis]) = *parts;
    }
    source.position[group.from.front()] = offset;
  }
  return source;
}

std::optional<Element> ElementTracer::stepThrough(ConcatOp op, Shape position) {
  SizeExpr &place = position[op.getAxis()];
  for (Value part : op.getInputs()) {
    SizeExpr length = b.size(part, op.getAxis());
    if (isBelow(place, length))
      return Element{part, position};
    place = place - length;
  }
  return std::nullopt;
}

std::optional<Element> ElementTracer::stepThrough(GatherOp op,
                                                  ArrayRef<SizeExpr> position) {
  int64_t rank = rankOf(op.getIndices().front());
  Shape picked;
  for (Value index : op.getIndices()) {
    std::optional<SizeExpr> place =
        evaluate({index, Shape(position.slice(op.getAxis(), rank))});
    if (!place || !place->isNonNegative())
      return std::nullopt;
    picked.push_back(*place);
  }
  return Element{op.getInput(),
                 joinShapes(position.take_front(op.getAxis()), picked,
                            position.drop_front(op.getAxis() + rank))};
}

/// Exporters write an assignment to a slice as a scatter of consecutive rows.
std::optional<Element> ElementTracer::stepThrough(ScatterOp op,
                                                  Shape position) {
  Value index = op.getIndices().front();
  if (op.getCombiner() || op.getIndices().size() != 1 || rankOf(index) != 1)
    return std::nullopt;
  SizeExpr count = b.size(index, 0), row = getVariable("scattered", count);
  std::optional<SizeExpr> target = evaluate({index, {row}});
  std::optional<int64_t> first =
      target ? (*target - row).getConstant() : std::nullopt;
  if (!first || *first < 0)
    return std::nullopt;
  if (isBelow(position[0], *first) ||
      (position[0] - *first - count).isNonNegative())
    return Element{op.getInput(), position};
  position[0] = position[0] - *first;
  if (!isBelow(position[0], count))
    return std::nullopt;
  return Element{op.getUpdates(), position};
}

std::optional<Element> ElementTracer::step(const Element &element) {
  Operation *op = element.tensor.getDefiningOp();
  Shape position = element.position;
  if (!op)
    return std::nullopt;
  return llvm::TypeSwitch<Operation *, std::optional<Element>>(op)
      .Case<ReshapeOp, ConcatOp, GatherOp, ScatterOp>(
          [&](auto each) { return stepThrough(each, position); })
      .Case([&](TransposeOp transpose) {
        for (auto [axis, source] : llvm::enumerate(transpose.getPermutation()))
          position[source] = element.position[axis];
        return Element{transpose.getInput(), position};
      })
      .Case([&](SliceOp slice) {
        SizeExpr &place = position[slice.getAxis()];
        place = b.size(slice.getStart()) + place * slice.getStep();
        return Element{slice.getInput(), position};
      })
      .Case([&](BroadcastOp broadcast) {
        ArrayRef<int64_t> shape = broadcast.getInput().getType().getShape();
        position.erase(position.begin(), position.end() - shape.size());
        for (auto [size, place] : llvm::zip_equal(shape, position))
          place = size == 1 ? 0 : place;
        return Element{broadcast.getInput(), position};
      })
      .Case([&](CastOp cast) -> std::optional<Element> {
        // Positions and counts fit 32 bits.
        Type from = elementOf(cast.getInput()), to = elementOf(cast);
        if (isFloatCast(cast) || isLossless(from, to) ||
            (from.isInteger(64) && to.isInteger(32)))
          return Element{cast.getInput(), position};
        return std::nullopt;
      })
      .Default(std::nullopt);
}

Element ElementTracer::trace(Element element) {
  while (std::optional<Element> source = step(element))
    element = *source;
  return element;
}

Element ElementTracer::traceOperand(const Element &element, unsigned operand) {
  return trace(
      {element.tensor.getDefiningOp()->getOperand(operand), element.position});
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

std::optional<SizeExpr>
ElementTracer::evaluateArithmetic(const Element &element) {
  Operation *op = element.tensor.getDefiningOp();
  auto get = [&](unsigned operand) {
    return evaluate({op->getOperand(operand), element.position});
  };
  // A negative index is made to count from the end.
  if (isa<SelectOp>(op)) {
    Element test = traceOperand(element, 0);
    std::optional<SizeExpr> plain = get(2);
    bool wraps = test.getOp<LtOp>() &&
                 traceOperand(test, 0) == traceOperand(element, 2) &&
                 getSplat(traceOperand(test, 1).tensor) == 0.0;
    return wraps && plain && plain->isNonNegative() ? plain : std::nullopt;
  }
  std::optional<SizeExpr> lhs = get(0), rhs = lhs ? get(1) : std::nullopt;
  if (!rhs)
    return std::nullopt;
  if (isa<AddOp, SubOp, MulOp>(op))
    return isa<MulOp>(op)   ? *lhs * *rhs
           : isa<AddOp>(op) ? *lhs + *rhs
                            : *lhs - *rhs;
  // A divisor of 0 leaves no element to ask about.
  if (SizeExpr::AtomRef bound = rhs->getAtom();
      bound && bound->kind == SizeExpr::Atom::Max && bound->rhs == 1)
    rhs = bound->lhs;
  auto parts = lhs->isNonNegative() ? divide(*lhs, *rhs) : std::nullopt;
  if (!parts)
    return std::nullopt;
  return isa<DivOp>(op) ? parts->first : parts->second;
}

std::optional<SizeExpr> ElementTracer::evaluate(const Element &given) {
  Element element = trace(given);
  Operation *op = element.tensor.getDefiningOp();
  if (!op || !elementOf(element.tensor).isInteger())
    return std::nullopt;
  if (isa<IotaOp>(op))
    return element.position[0];
  if (auto size = dyn_cast<FromSizeOp>(op))
    return b.size(size.getSize());
  if (isa<AddOp, SubOp, MulOp, DivOp, RemOp, SelectOp>(op)) {
    // Operands may be shared many times over.
    constexpr int deepest = 8;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    return depth > deepest ? std::nullopt : evaluateArithmetic(element);
  }
  const KnownTensor *table = isa<ConstantOp, WeightOp>(op)
                                 ? evaluator.evaluate(element.tensor)
                                 : nullptr;
  if (!table || table->elements.empty())
    return resolve ? resolve(element) : std::nullopt;

  ArrayRef<Number> numbers = table->elements;
  SizeExpr offset = getOffset(element), first = numbers[0].integer;
  if (offset.getConstant() && isBelow(offset, numbers.size()))
    return numbers[*offset.getConstant()].integer;
  SizeExpr slope = numbers[numbers.size() > 1].integer - first;
  for (auto [i, number] : llvm::enumerate(numbers))
    if (number.integer != first + slope * static_cast<int64_t>(i))
      return std::nullopt;
  return first + slope * offset;
}

//===----------------------------------------------------------------------===//
// Selections
//===----------------------------------------------------------------------===//

bool ElementTracer::addAxes(Selection &selection, ArrayRef<SizeExpr> variables,
                            const SizeExpr &size, const SizeExpr &position) {
  ArrayRef<SizeExpr::Term> terms = position.getTerms();
  if (terms.size() > 1) {
    int64_t inner =
        llvm::max_element(terms, [](const auto &lhs, const auto &rhs) {
          return lhs.coefficient < rhs.coefficient;
        })->coefficient;
    std::optional<SizeExpr> outer =
        inner > 1 ? divideExactly(size, inner) : std::nullopt;
    auto parts = outer ? divide(position, inner) : std::nullopt;
    return parts && addAxes(selection, variables, *outer, parts->first) &&
           addAxes(selection, variables, inner, parts->second);
  }
  Selection::Axis axis{size, position.getConstantTerm(), 1, std::nullopt};
  if (!terms.empty()) {
    axis.step = terms[0].coefficient;
    axis.variable = llvm::find(variables, SizeExpr(terms[0].factors[0])) -
                    variables.begin();
    if (terms[0].factors.size() != 1 || axis.variable == variables.size())
      return false;
  }
  selection.axes.push_back(axis);
  return true;
}

std::optional<Selection> ElementTracer::select(const Element &element,
                                               ArrayRef<SizeExpr> variables) {
  Selection selection{element.tensor, {}, {}};
  for (auto [size, place] :
       llvm::zip_equal(b.shape(element.tensor), element.position))
    if (!addAxes(selection, variables, size, place))
      return std::nullopt;
  for (auto [number, variable] : llvm::enumerate(variables)) {
    auto uses = llvm::count_if(selection.axes,
                               [number = number](const Selection::Axis &axis) {
                                 return axis.variable == number;
                               });
    if (uses != (variable != 0))
      return std::nullopt;
    selection.counts.push_back(getCount(variable).value_or(1));
  }
  return selection;
}

Value Selection::build(TensorBuilder &b) const {
  Value result =
      b.reshape(tensor, llvm::map_to_vector<4>(axes, std::mem_fn(&Axis::size)));
  for (auto [number, axis] : llvm::enumerate(axes))
    result = b.slice(result, number, axis.start,
                     axis.variable ? counts[*axis.variable] : 1, axis.step);
  auto order = llvm::to_vector(llvm::seq<int64_t>(axes.size()));
  llvm::stable_sort(order, [&](int64_t lhs, int64_t rhs) {
    return axes[lhs].variable < axes[rhs].variable;
  });
  return b.reshape(b.transpose(result, order), counts);
}
