//===- SizeExpr.cpp - Symbolic sizes --------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/SizeExpr.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "weft/Dialect/Ops.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::weft;
using Atom = SizeExpr::Atom;
using AtomRef = SizeExpr::AtomRef;
using Term = SizeExpr::Term;

// Constants wrap as the 64-bit integers of a model do.
static int64_t wrappingAdd(int64_t lhs, int64_t rhs) {
  return static_cast<uint64_t>(lhs) + static_cast<uint64_t>(rhs);
}
static int64_t wrappingMul(int64_t lhs, int64_t rhs) {
  return static_cast<uint64_t>(lhs) * static_cast<uint64_t>(rhs);
}

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

static int compareNumbers(int64_t lhs, int64_t rhs) {
  return (lhs > rhs) - (lhs < rhs);
}

static int compareAtoms(const Atom &lhs, const Atom &rhs) {
  if (&lhs == &rhs)
    return 0;
  if (lhs.kind != rhs.kind)
    return compareNumbers(lhs.kind, rhs.kind);
  if (lhs.kind == Atom::Symbol)
    return compareNumbers(lhs.id, rhs.id);
  if (int order = SizeExpr::compare(lhs.lhs, rhs.lhs))
    return order;
  return SizeExpr::compare(lhs.rhs, rhs.rhs);
}

static bool precedes(const AtomRef &lhs, const AtomRef &rhs) {
  return compareAtoms(*lhs, *rhs) < 0;
}

/// Orders by degree first, which polynomial division relies on.
static int compareFactors(const Term &lhs, const Term &rhs) {
  if (int order = compareNumbers(lhs.factors.size(), rhs.factors.size()))
    return order;
  for (auto [left, right] : llvm::zip(lhs.factors, rhs.factors))
    if (int order = compareAtoms(*left, *right))
      return order;
  return 0;
}

int SizeExpr::compare(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (int order = compareNumbers(lhs.getTerms().size(), rhs.getTerms().size()))
    return order;
  for (auto [left, right] : llvm::zip(lhs.getTerms(), rhs.getTerms())) {
    if (int order = compareFactors(left, right))
      return order;
    if (int order = compareNumbers(left.coefficient, right.coefficient))
      return order;
  }
  return compareNumbers(lhs.constant, rhs.constant);
}

bool Atom::operator==(const Atom &other) const {
  return compareAtoms(*this, other) == 0;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static SizeExpr makeAtom(Atom atom) {
  atom.length = 1 + atom.lhs.getLength() + atom.rhs.getLength();
  return SizeExpr(std::make_shared<const Atom>(std::move(atom)));
}

SizeExpr SizeExpr::getSymbol(unsigned id, Value value,
                             std::optional<int64_t> axis) {
  return makeAtom({Atom::Symbol, 0, 0, id, value, axis});
}

SizeExpr SizeExpr::fromTerm(Term term) {
  if (term.factors.empty() || term.coefficient == 0)
    return term.coefficient;
  SizeExpr result;
  result.terms = std::make_shared<SmallVector<Term, 1>>(1, term);
  return result;
}

SizeExpr::SizeExpr(AtomRef atom) : SizeExpr(fromTerm({1, {std::move(atom)}})) {}

Term SizeExpr::getLeadingTerm() const {
  return terms ? terms->back() : Term{constant, {}};
}

SizeExpr weft::operator+(const SizeExpr &lhs, const SizeExpr &rhs) {
  SizeExpr sum = rhs.terms ? rhs : lhs;
  sum.constant = wrappingAdd(lhs.constant, rhs.constant);
  if (!lhs.terms || !rhs.terms)
    return sum;
  auto terms = std::make_shared<SmallVector<Term, 1>>(*lhs.terms);
  for (const Term &term : rhs.getTerms()) {
    auto place = llvm::partition_point(*terms, [&](const Term &other) {
      return compareFactors(other, term) < 0;
    });
    if (place == terms->end() || compareFactors(*place, term) != 0) {
      terms->insert(place, term);
      continue;
    }
    place->coefficient = wrappingAdd(place->coefficient, term.coefficient);
    if (place->coefficient == 0)
      terms->erase(place);
  }
  sum.terms = terms->empty() ? nullptr : std::move(terms);
  return sum;
}

SizeExpr weft::operator*(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (lhs.getConstant() == 1 || rhs.getConstant() == 1)
    return lhs.getConstant() == 1 ? rhs : lhs;
  SmallVector<SizeExpr> products = {wrappingMul(lhs.constant, rhs.constant)};
  auto addProduct = [&](const Term &left, const Term &right) {
    Term term{wrappingMul(left.coefficient, right.coefficient), {}};
    if (term.coefficient == 0)
      return;
    std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(),
               right.factors.end(), std::back_inserter(term.factors), precedes);
    products.push_back(SizeExpr::fromTerm(std::move(term)));
  };
  for (const Term &left : lhs.getTerms()) {
    addProduct(left, {rhs.constant, {}});
    for (const Term &right : rhs.getTerms())
      addProduct(left, right);
  }
  for (const Term &right : rhs.getTerms())
    addProduct({lhs.constant, {}}, right);
  return sum(products);
}

std::optional<SizeExpr> weft::divideExactly(const SizeExpr &lhs,
                                            const SizeExpr &rhs) {
  if (rhs == 0)
    return std::nullopt;
  if (rhs == -1)
    return -lhs;
  Term divisor = rhs.getLeadingTerm();
  SizeExpr quotient, rest = lhs;
  while (rest != 0) {
    Term leading = rest.getLeadingTerm();
    if (leading.coefficient == INT64_MIN ||
        leading.coefficient % divisor.coefficient != 0 ||
        !std::includes(leading.factors.begin(), leading.factors.end(),
                       divisor.factors.begin(), divisor.factors.end(),
                       precedes))
      return std::nullopt;
    Term term{leading.coefficient / divisor.coefficient, {}};
    std::set_difference(leading.factors.begin(), leading.factors.end(),
                        divisor.factors.begin(), divisor.factors.end(),
                        std::back_inserter(term.factors), precedes);
    SizeExpr part = SizeExpr::fromTerm(std::move(term));
    quotient = quotient + part;
    rest = rest - part * rhs;
  }
  return quotient;
}

SizeExpr weft::floorDiv(const SizeExpr &lhs, const SizeExpr &rhs) {
  std::optional<int64_t> divisor = rhs.getConstant();
  if (!divisor)
    return lhs == 0 ? lhs : makeAtom({Atom::FloorDiv, lhs, rhs});
  if (*divisor <= 1)
    return lhs;

  // Multiples of the divisor move out of the division.
  SizeExpr whole = llvm::divideFloorSigned(lhs.constant, *divisor);
  SizeExpr rest = llvm::mod(lhs.constant, *divisor);
  for (Term term : lhs.getTerms()) {
    bool divides = term.coefficient % *divisor == 0;
    if (divides)
      term.coefficient /= *divisor;
    SizeExpr &sum = divides ? whole : rest;
    sum = sum + SizeExpr::fromTerm(std::move(term));
  }
  if (rest.getConstant())
    return whole;
  return whole + makeAtom({Atom::FloorDiv, rest, rhs});
}

static SizeExpr makeExtreme(Atom::Kind kind, const SizeExpr &lhs,
                            const SizeExpr &rhs) {
  bool isMin = kind == Atom::Min;
  if (lhs.getConstant() && rhs.getConstant())
    return (*lhs.getConstant() < *rhs.getConstant()) == isMin ? lhs : rhs;
  // What is cropped again and again needs only one floor at 0.
  if (int64_t cut = lhs.getConstantTerm(); !isMin && rhs == 0 && cut < 0)
    if (AtomRef inner = (lhs - cut).getAtom();
        inner && inner->kind == Atom::Max && inner->rhs == 0)
      return maxOf(inner->lhs + cut, 0);
  if ((rhs - lhs).isNonNegative())
    return isMin ? lhs : rhs;
  if ((lhs - rhs).isNonNegative())
    return isMin ? rhs : lhs;
  if (SizeExpr::compare(lhs, rhs) > 0)
    return makeAtom({kind, lhs, rhs});
  return makeAtom({kind, rhs, lhs});
}

SizeExpr weft::minOf(const SizeExpr &lhs, const SizeExpr &rhs) {
  return makeExtreme(Atom::Min, lhs, rhs);
}

SizeExpr weft::maxOf(const SizeExpr &lhs, const SizeExpr &rhs) {
  return makeExtreme(Atom::Max, lhs, rhs);
}

SizeExpr weft::isLess(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (lhs.getConstant() && rhs.getConstant())
    return *lhs.getConstant() < *rhs.getConstant();
  return minOf(maxOf(rhs - lhs, 0), 1);
}

SizeExpr weft::isEqual(const SizeExpr &lhs, const SizeExpr &rhs) {
  return 1 - isLess(lhs, rhs) - isLess(rhs, lhs);
}

SizeExpr weft::choose(const SizeExpr &condition, const SizeExpr &ifTrue,
                      const SizeExpr &ifFalse) {
  return ifFalse + condition * (ifTrue - ifFalse);
}

SizeExpr weft::countWindows(const SizeExpr &length, int64_t taps,
                            int64_t stride, int64_t dilation) {
  return maxOf(floorDiv(length - (taps - 1) * dilation - 1, stride) + 1, 0);
}

//===----------------------------------------------------------------------===//
// Signs
//===----------------------------------------------------------------------===//

static bool proveNonNegative(const SizeExpr &expr, int splits);

static bool proveNonNegative(const Atom &atom, int splits) {
  switch (atom.kind) {
  case Atom::Symbol:
    return atom.axis.has_value();
  case Atom::FloorDiv:
    return proveNonNegative(atom.lhs, splits);
  case Atom::Min:
    return proveNonNegative(atom.lhs, splits) &&
           proveNonNegative(atom.rhs, splits);
  case Atom::Max:
    return proveNonNegative(atom.rhs, splits) ||
           proveNonNegative(atom.lhs, splits);
  }
  llvm_unreachable("unknown atom");
}

/// Matches `div(-size, n)`, as which a size that is rounded up is spelt.
static bool isNegatedCeiling(const Atom &atom) {
  return atom.kind == Atom::FloorDiv && atom.rhs.getConstant() &&
         !atom.lhs.getConstant() &&
         proveNonNegative(atom.rhs - 1 - atom.lhs, /*splits=*/0);
}

/// Tries the signs of the terms, then up to `splits` nested case splits.
static bool proveNonNegative(const SizeExpr &expr, int splits) {
  auto isNonNegativeTerm = [&](const Term &term) {
    bool isNegated = term.coefficient < 0;
    for (const AtomRef &factor : term.factors) {
      if (isNegatedCeiling(*factor))
        isNegated = !isNegated;
      else if (!proveNonNegative(*factor, splits))
        return false;
    }
    return !isNegated;
  };
  if (expr.getConstantTerm() >= 0 &&
      llvm::all_of(expr.getTerms(), isNonNegativeTerm))
    return true;
  if (splits == 0)
    return false;
  // The cases grow as a power of the number of terms.
  if (expr.getTerms().size() > 6)
    splits = 1;

  for (const Term &term : expr.getTerms()) {
    const Atom &atom = *term.factors.front();
    if (term.factors.size() != 1 || atom.kind == Atom::Symbol)
      continue;
    int64_t scale = term.coefficient;
    SizeExpr rest = expr - SizeExpr(term.factors.front()) * scale;
    if (atom.kind == Atom::FloorDiv) {
      std::optional<int64_t> divisor = atom.rhs.getConstant();
      if (!divisor)
        continue;
      // An integer is not negative if `divisor` times it is above -divisor.
      SizeExpr bound = scale > 0 ? atom.lhs - (*divisor - 1) : atom.lhs;
      if (proveNonNegative(rest * *divisor + bound * scale + (*divisor - 1),
                           splits - 1))
        return true;
      continue;
    }
    auto holdsFor = [&](const SizeExpr &choice) {
      return proveNonNegative(rest + choice * scale, splits - 1);
    };
    if ((atom.kind == Atom::Min) == (scale > 0))
      return holdsFor(atom.lhs) && holdsFor(atom.rhs);
    if (holdsFor(atom.lhs) || holdsFor(atom.rhs))
      return true;
  }
  return false;
}

bool SizeExpr::isNonNegative() const {
  return proveNonNegative(*this, /*splits=*/4);
}

//===----------------------------------------------------------------------===//
// Traversal
//===----------------------------------------------------------------------===//

AtomRef SizeExpr::getAtom() const {
  ArrayRef<Term> all = getTerms();
  if (constant != 0 || all.size() != 1 || all[0].coefficient != 1 ||
      all[0].factors.size() != 1)
    return nullptr;
  return all[0].factors[0];
}

int64_t SizeExpr::getLength() const {
  int64_t length = 0;
  for (const Term &term : getTerms())
    for (const AtomRef &factor : term.factors)
      length += factor->length;
  return length;
}

bool SizeExpr::isSymbol() const {
  AtomRef atom = getAtom();
  return atom && atom->kind == Atom::Symbol;
}

bool SizeExpr::anyAtom(function_ref<bool(const Atom &)> predicate) const {
  for (const Term &term : getTerms())
    for (const AtomRef &atom : term.factors)
      if (predicate(*atom) || atom->lhs.anyAtom(predicate) ||
          atom->rhs.anyAtom(predicate))
        return true;
  return false;
}

bool SizeExpr::contains(const Atom &atom) const {
  return anyAtom([&](const Atom &other) { return other == atom; });
}

bool Atom::isDataDependent() const {
  return kind == Symbol &&
         !(axis && isa<BlockArgument>(value) &&
           isa<func::FuncOp>(Value(value).getParentBlock()->getParentOp()));
}

bool weft::isDataDependent(const SizeExpr &size) {
  return size.anyAtom([](const Atom &atom) { return atom.isDataDependent(); });
}

SizeExpr SizeExpr::substitute(
    function_ref<std::optional<SizeExpr>(const Atom &)> replace) const {
  if (!anyAtom([&](const Atom &atom) { return replace(atom).has_value(); }))
    return *this;
  auto rebuild = [&](const AtomRef &atom) -> SizeExpr {
    if (std::optional<SizeExpr> replacement = replace(*atom))
      return *replacement;
    if (atom->kind == Atom::Symbol)
      return SizeExpr(atom);
    SizeExpr lhs = atom->lhs.substitute(replace);
    SizeExpr rhs = atom->rhs.substitute(replace);
    SizeExpr rebuilt = atom->kind == Atom::FloorDiv
                           ? floorDiv(lhs, rhs)
                           : makeExtreme(atom->kind, lhs, rhs);
    AtomRef single = rebuilt.getAtom();
    return single ? replace(*single).value_or(rebuilt) : rebuilt;
  };
  SmallVector<SizeExpr> values = {constant};
  for (const Term &term : getTerms()) {
    SizeExpr value = term.coefficient;
    for (const AtomRef &factor : term.factors)
      value = value * rebuild(factor);
    values.push_back(value);
  }
  return sum(values);
}

static std::string describe(const Atom &atom) {
  if (atom.kind != Atom::Symbol) {
    StringRef name = atom.kind == Atom::FloorDiv ? "div"
                     : atom.kind == Atom::Min    ? "min"
                                                 : "max";
    return llvm::formatv("{0}({1}, {2})", name, atom.lhs.str(), atom.rhs.str());
  }
  std::string name = "<a computed value>";
  if (auto argument = dyn_cast_if_present<BlockArgument>(atom.value))
    name = atom.isDataDependent() ? name : getInputName(argument);
  else if (auto node = atom.value.getLoc()->findInstanceOf<NameLoc>())
    name = "<" + node.getName().str() + ">";
  return atom.axis ? llvm::formatv("{0}.shape[{1}]", name, *atom.axis) : name;
}

std::string SizeExpr::str() const {
  std::string text;
  auto append = [&](const Term &term) {
    bool negative = term.coefficient < 0;
    if (!text.empty())
      text += negative ? " - " : " + ";
    else if (negative)
      text += "-";
    SmallVector<std::string> parts;
    uint64_t magnitude = llvm::AbsoluteValue(term.coefficient);
    if (magnitude != 1 || term.factors.empty())
      parts.push_back(std::to_string(magnitude));
    for (const AtomRef &factor : term.factors)
      parts.push_back(describe(*factor));
    text += llvm::join(parts, " * ");
  };
  llvm::for_each(getTerms(), append);
  if (constant != 0 || !terms)
    append({constant, {}});
  return text;
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

SizeExpr weft::sum(ArrayRef<SizeExpr> sizes) {
  if (sizes.size() <= 1)
    return sizes.empty() ? 0 : sizes.front();
  // One at a time, the growing list of terms would be copied for each.
  size_t half = sizes.size() / 2;
  return sum(sizes.take_front(half)) + sum(sizes.drop_front(half));
}

SizeExpr weft::product(ArrayRef<SizeExpr> sizes) {
  SizeExpr result = 1;
  for (const SizeExpr &size : sizes)
    result = result * size;
  return result;
}

SmallVector<int64_t> weft::getStaticShape(ArrayRef<SizeExpr> shape) {
  return llvm::map_to_vector(shape, [](const SizeExpr &size) {
    return size.getConstant().value_or(ShapedType::kDynamic);
  });
}

Shape weft::joinShapes(ArrayRef<SizeExpr> front, ArrayRef<SizeExpr> middle,
                       ArrayRef<SizeExpr> back) {
  Shape shape(front);
  llvm::append_range(shape, middle);
  llvm::append_range(shape, back);
  return shape;
}
