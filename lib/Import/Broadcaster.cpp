//===- Broadcaster.cpp - ONNX's broadcasting of dynamic sizes -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Broadcaster.h"

#include "weft/Dialect/Entry.h"

using namespace mlir;
using namespace mlir::weft;
using Atom = SizeExpr::Atom;

static bool haveOneLabel(const Atom &lhs, const Atom &rhs) {
  return !getLabel(lhs).empty() && getLabel(lhs) == getLabel(rhs);
}

/// Returns the size that two dynamic sizes broadcast to.
static SizeExpr getJointSize(const SizeExpr &lhs, const SizeExpr &rhs) {
  return minOf(maxOf(lhs, rhs), lhs * rhs);
}

/// Returns the two sizes that `atom` is the joint size of, if it is one.
static const Atom *getJoinedSizes(const Atom &atom) {
  if (atom.kind != Atom::Min)
    return nullptr;
  for (const SizeExpr *side : {&atom.lhs, &atom.rhs})
    if (SizeExpr::AtomRef max = side->getAtom())
      if (max->kind == Atom::Max &&
          (atom.lhs == max->lhs * max->rhs || atom.rhs == max->lhs * max->rhs))
        return max.get();
  return nullptr;
}

/// Nothing in the model says what these are: sizes that depend on data, that
/// were broadcast already, or that a reshape inferred by an inexact division.
static bool mayWellBeOne(const SizeExpr &size) {
  SizeExpr::AtomRef atom = size.getAtom();
  return isDataDependent(size) ||
         (atom && (getJoinedSizes(*atom) ||
                   (atom->kind == Atom::FloorDiv && !atom->rhs.getConstant())));
}

static int64_t countRealAxes(const Shape &shape) {
  return shape.size() - llvm::count(shape, 1);
}

bool Broadcaster::shouldAssumeEqual(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (lhs.getConstant() && rhs.getConstant())
    return true;
  if (mayWellBeOne(lhs) || mayWellBeOne(rhs))
    return false;
  if (lhs.isSymbol() && rhs.isSymbol())
    return haveOneLabel(*lhs.getAtom(), *rhs.getAtom());
  // As with `length` and `past + length`, which are equal only without a past.
  SizeExpr gap = b.withoutClamps(lhs) - b.withoutClamps(rhs);
  if (!assumes || gap.isSymbol() || (-gap).isSymbol())
    return false;
  return !(lhs.isSymbol() && rhs.getConstant()) &&
         !(rhs.isSymbol() && lhs.getConstant());
}

SizeExpr Broadcaster::joinWithTwin(const SizeExpr &size,
                                   const SizeExpr &partner) {
  for (const auto &[from, to] : stretches)
    if (size.isSymbol() && from.isSymbol() &&
        haveOneLabel(*size.getAtom(), *from.getAtom()) &&
        to == getJointSize(partner, from))
      b.assumeEqual(size, from);
  return b.simplify(size);
}

Shape Broadcaster::meet(ArrayRef<Shape> shapes, bool mayLead) {
  size_t rank = 0;
  for (const Shape &shape : shapes)
    rank = std::max(rank, shape.size());
  SmallVector<Shape> ordered(shapes);
  llvm::stable_sort(ordered, [](const Shape &lhs, const Shape &rhs) {
    return countRealAxes(lhs) > countRealAxes(rhs);
  });

  Shape common(rank, 1);
  for (const Shape &shape : ordered) {
    // A tensor that repeats along some axis anyway, such as a mask or a table,
    // follows the larger one.
    bool follows =
        mayLead && countRealAxes(shape) < countRealAxes(ordered.front());
    for (auto [chosen, raw] :
         llvm::zip(llvm::reverse(common), llvm::reverse(shape))) {
      chosen = b.simplify(chosen);
      SizeExpr size = joinWithTwin(b.simplify(raw), chosen);
      if (size == 1 || b.areEqual(size, chosen))
        continue;
      auto isAtMostOne = [](const SizeExpr &value) {
        return !value.getConstant() && (1 - value).isNonNegative();
      };
      if (chosen == 1 || isAtMostOne(chosen) ||
          (size.getConstant() && !chosen.getConstant()) ||
          llvm::is_contained(stretches, std::pair(chosen, size)))
        chosen = size;
      else if (!follows && !chosen.getConstant() && !isAtMostOne(size) &&
               !shouldAssumeEqual(size, chosen) &&
               !llvm::is_contained(stretches, std::pair(size, chosen)))
        chosen = getJointSize(chosen, size);
    }
  }
  return common;
}

Value Broadcaster::follow(Value tensor, ArrayRef<SizeExpr> target,
                          int64_t spared) {
  int64_t rank = rankOf(tensor) - spared;
  target = target.drop_back(spared).take_back(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    SizeExpr from = b.size(tensor, axis), to = b.simplify(target[axis]);
    if (from == 1 || b.areEqual(from, to))
      continue;
    if (!from.getConstant() && (1 - from).isNonNegative()) {
      tensor = b.unsqueeze(b.squeeze(tensor, axis), axis);
      continue;
    }
    if (shouldAssumeEqual(from, to)) {
      b.assumeEqual(from, to);
      continue;
    }
    const Atom *joined = to.getAtom() ? getJoinedSizes(*to.getAtom()) : nullptr;
    b.assumeEqual((from - to) * (from - 1), 0,
                  joined
                      ? joined->lhs.str() + " must equal " + joined->rhs.str() +
                            ", unless one of them is 1"
                      : from.str() + " must equal " + to.str() + ", or be 1");
    if (!llvm::is_contained(stretches, std::pair(from, to)))
      stretches.emplace_back(from, to);
    tensor = b.gather(tensor, b.min(b.iota(to), b.fromSize(from - 1)), axis);
  }
  return tensor;
}

SmallVector<Value> Broadcaster::align(ArrayRef<Value> tensors, int64_t spared) {
  Shape common = meet(llvm::map_to_vector(tensors,
                                          [&](Value tensor) {
                                            Shape shape = b.shape(tensor);
                                            shape.pop_back_n(spared);
                                            return shape;
                                          }),
                      /*mayLead=*/assumes);
  common.append(spared, 1);
  return llvm::map_to_vector(
      tensors, [&](Value tensor) { return follow(tensor, common, spared); });
}

Value Broadcaster::expand(Value tensor, ArrayRef<SizeExpr> shape) {
  // The tensor is there to grow, and a size from data may stand for "as it is".
  Shape asked(shape), own = b.shape(tensor);
  Shape common =
      meet({asked, own}, /*mayLead=*/assumes &&
                             countRealAxes(asked) > countRealAxes(own) &&
                             llvm::none_of(asked, isDataDependent));
  for (auto [size, given] :
       llvm::zip(llvm::reverse(asked), llvm::reverse(common))) {
    if (size == 1 || b.areEqual(size, given))
      continue;
    if (shouldAssumeEqual(b.simplify(size), b.simplify(given)))
      b.assumeEqual(size, given);
    else
      b.assumeEqual((size - given) * (size - 1), 0,
                    size.str() + " must equal " + given.str() + ", or be 1");
  }
  return b.broadcast(follow(tensor, common, /*spared=*/0), common);
}

void Broadcaster::matchLabels(const SizeExpr &lhs, const SizeExpr &rhs) {
  auto getOwnAtoms = [](const SizeExpr &side, const SizeExpr &other) {
    SmallVector<SizeExpr::AtomRef> atoms;
    auto isFactorOfOther = [&](const Atom &atom) {
      return llvm::any_of(other.getTerms(), [&](const SizeExpr::Term &term) {
        return llvm::any_of(term.factors,
                            [&](const auto &each) { return *each == atom; });
      });
    };
    for (const SizeExpr::Term &term : side.getTerms())
      for (const SizeExpr::AtomRef &atom : term.factors)
        if (!isFactorOfOther(*atom))
          atoms.push_back(atom);
    return atoms;
  };
  // Returns the side of a joint size that `part` is in.
  auto findSide = [](const Atom &joint, const Atom &part) -> const SizeExpr * {
    if (const Atom *joined = getJoinedSizes(joint))
      for (const SizeExpr *side : {&joined->lhs, &joined->rhs})
        if (side->contains(part))
          return side;
    return nullptr;
  };
  SizeExpr left = b.simplify(lhs), right = b.simplify(rhs);
  SmallVector<SizeExpr::AtomRef> candidates = getOwnAtoms(right, left);
  for (const SizeExpr::AtomRef &atom : getOwnAtoms(left, right)) {
    auto partners = llvm::filter_to_vector(candidates, [&](const auto &other) {
      return haveOneLabel(*atom, *other) || findSide(*atom, *other) ||
             findSide(*other, *atom);
    });
    if (partners.empty() || llvm::any_of(partners, [&](const auto &other) {
          return !(*other == *partners.front());
        }))
      continue;
    const SizeExpr::AtomRef &partner = partners.front();
    if (const SizeExpr *side = findSide(*atom, *partner))
      b.assumeEqual(SizeExpr(atom), *side);
    else if (const SizeExpr *other = findSide(*partner, *atom))
      b.assumeEqual(SizeExpr(partner), *other);
    else
      b.assumeEqual(SizeExpr(atom), SizeExpr(partner));
  }
}
