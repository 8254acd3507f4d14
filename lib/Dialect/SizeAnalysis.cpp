//===- SizeAnalysis.cpp - Which sizes are equal ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/SizeAnalysis.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;
using Atom = SizeExpr::Atom;

class SizeAnalysis::Query : public ShapeQuery {
public:
  explicit Query(SizeAnalysis &analysis) : analysis(analysis) {}
  Shape getShape(Value tensor) override { return analysis.getRawShape(tensor); }
  SizeExpr getSize(Value index) override { return analysis.getRawSize(index); }

private:
  SizeAnalysis &analysis;
};

SizeAnalysis::SizeAnalysis(func::FuncOp function) : function(function) {
  analyze();
}

static unsigned getDepth(Operation *op) {
  unsigned depth = 0;
  while ((op = op->getParentOp()))
    ++depth;
  return depth;
}

void SizeAnalysis::analyze() {
  stale = false;
  shapes.clear();
  shapesByHash.clear();
  shapeStorage.DestroyAll();
  sizes.clear();
  sources.clear();
  facts.clear();
  // Visiting values in order numbers the symbols as the inputs are numbered,
  // and keeps the recursion shallow.
  auto visit = [&](ValueRange values) {
    for (Value value : values)
      if (isa<RankedTensorType>(value.getType()))
        lookUp(value);
  };
  visit(function.getArguments());
  SmallVector<AssumeOp> assumptions;
  function.walk([&](Operation *op) {
    visit(op->getResults());
    if (auto assumption = dyn_cast<AssumeOp>(op))
      assumptions.push_back(assumption);
  });
  // A block inherits all that the blocks around it assume.
  llvm::stable_sort(assumptions, [](AssumeOp lhs, AssumeOp rhs) {
    return getDepth(lhs) < getDepth(rhs);
  });
  for (AssumeOp op : assumptions)
    record(op);
}

void SizeAnalysis::notifyOperationErased(Operation *op) {
  for (Value result : op->getResults()) {
    shapes.erase(result.getImpl());
    sizes.erase(result);
    stale |= sources.contains(result);
  }
}

//===----------------------------------------------------------------------===//
// Expressions
//===----------------------------------------------------------------------===//

SizeExpr SizeAnalysis::getSymbol(Value value, std::optional<int64_t> axis) {
  sources.insert(value);
  return SizeExpr::getSymbol(symbolCount++, value, axis);
}

FailureOr<SmallVector<Shape>>
SizeAnalysis::infer(Operation *op,
                    std::vector<std::pair<SizeExpr, SizeExpr>> &equalities) {
  Query query(*this);
  FailureOr<SmallVector<Shape>> shapes = inferShapes(op, query);
  llvm::append_range(equalities, query.equalities);
  return shapes;
}

/// Returns a tensor that has the shape of `tensor` by the structure of the op
/// that holds a region, if there is one.
static Value findShapeSource(Value tensor) {
  auto argument = dyn_cast<BlockArgument>(tensor);
  auto loop = dyn_cast<scf::ForOp>(argument ? argument.getOwner()->getParentOp()
                                            : tensor.getDefiningOp());
  if (!loop || !loop->hasAttr(keepsSizesAttrName))
    return nullptr;
  return (argument ? loop.getTiedLoopInit(argument)
                   : loop.getTiedLoopInit(cast<OpResult>(tensor)))
      ->get();
}

/// This stays shallow, as a collision costs only a copy.
static llvm::hash_code hashShape(ArrayRef<SizeExpr> shape) {
  llvm::hash_code hash = 0;
  for (const SizeExpr &size : shape) {
    hash = llvm::hash_combine(hash, size.getConstantTerm());
    for (const SizeExpr::Term &term : size.getTerms())
      hash = llvm::hash_combine(hash, term.coefficient, term.factors[0]->id);
  }
  return hash;
}

const Shape *SizeAnalysis::intern(Shape shape) {
  const Shape *&known = shapesByHash[hashShape(shape)];
  if (!known || *known != shape)
    known = new (shapeStorage.Allocate()) Shape(std::move(shape));
  return known;
}

const Shape &SizeAnalysis::lookUp(Value tensor) {
  const Shape *shape = shapes.lookup(tensor.getImpl());
  if (!shape) {
    shape = intern(computeShape(tensor));
    shapes[tensor.getImpl()] = shape;
  }
  return *shape;
}

Shape SizeAnalysis::computeShape(Value tensor) {
  if (Value source = findShapeSource(tensor))
    return getRawShape(source);

  ArrayRef<int64_t> declared = typeOf(tensor).getShape();
  FailureOr<Shape> inferred = failure();
  Operation *op = tensor.getDefiningOp();
  if (op && hasShapeRule(op) && !typeOf(tensor).hasStaticShape()) {
    Query query(*this);
    if (FailureOr<SmallVector<Shape>> all = inferShapes(op, query);
        succeeded(all))
      inferred = std::move((*all)[cast<OpResult>(tensor).getResultNumber()]);
  }
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(declared)) {
    if (ShapedType::isStatic(size))
      shape.push_back(size);
    else
      shape.push_back(succeeded(inferred) ? (*inferred)[axis]
                                          : getSymbol(tensor, axis));
  }
  return shape;
}

SizeExpr SizeAnalysis::getRawSize(Value index) {
  if (auto known = sizes.find(index); known != sizes.end())
    return known->second;
  SizeExpr size = computeSize(index);
  return sizes[index] = size;
}

SizeExpr SizeAnalysis::computeSize(Value index) {
  APInt constant;
  if (matchPattern(index, m_ConstantInt(&constant)))
    return constant.getSExtValue();
  Operation *op = index.getDefiningOp();
  if (auto dim = dyn_cast_if_present<tensor::DimOp>(op)) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
    if (axis && type && *axis >= 0 && *axis < type.getRank())
      return lookUp(dim.getSource())[*axis];
  }
  // A formula can double with each op. The importer names long ones itself, and
  // this stops those of other IR.
  constexpr int64_t longestFormula = 32 * SizeExpr::longLength;
  std::optional<SizeExpr> formula = getFormula(op);
  return formula && formula->getLength() <= longestFormula
             ? *formula
             : getSymbol(index, std::nullopt);
}

std::optional<SizeExpr> SizeAnalysis::getFormula(Operation *op) {
  if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp,
                       arith::MinSIOp, arith::MaxSIOp, arith::FloorDivSIOp>(op))
    return std::nullopt;

  SizeExpr lhs = getRawSize(op->getOperand(0));
  SizeExpr rhs = getRawSize(op->getOperand(1));
  return llvm::TypeSwitch<Operation *, std::optional<SizeExpr>>(op)
      .Case([&](arith::AddIOp) { return lhs + rhs; })
      .Case([&](arith::SubIOp) { return lhs - rhs; })
      .Case([&](arith::MulIOp) { return lhs * rhs; })
      .Case([&](arith::MinSIOp) { return minOf(lhs, rhs); })
      .Case([&](arith::MaxSIOp) { return maxOf(lhs, rhs); })
      .Default([&](Operation *) -> std::optional<SizeExpr> {
        if (!(rhs - 1).isNonNegative())
          return std::nullopt;
        // `floorDiv` clamps its divisor itself.
        SizeExpr::AtomRef clamp = rhs.getAtom();
        bool isClamped = clamp && clamp->kind == Atom::Max && clamp->rhs == 1;
        return floorDiv(lhs, isClamped ? clamp->lhs : rhs);
      });
}

Shape SizeAnalysis::getShape(Value tensor, Block *scope) {
  if (stale)
    analyze();
  Shape shape = getRawShape(tensor);
  for (SizeExpr &size : shape)
    size = simplify(size, scope);
  return shape;
}

SizeExpr SizeAnalysis::getSize(Value index, Block *scope) {
  if (stale)
    analyze();
  return simplify(getRawSize(index), scope);
}

//===----------------------------------------------------------------------===//
// Assumptions
//===----------------------------------------------------------------------===//

void SizeAnalysis::Facts::mention(const SizeExpr &size) {
  size.anyAtom([&](const Atom &atom) {
    if (atom.kind == Atom::Symbol)
      mentioned.insert(atom.id);
    return false;
  });
}

SizeAnalysis::Facts &SizeAnalysis::getFacts(Block *scope) {
  if (auto known = facts.find(scope); known != facts.end())
    return known->second;
  Facts inherited;
  Operation *parent = scope->getParentOp();
  if (parent && parent != function && parent->getBlock())
    inherited = getFacts(parent->getBlock());
  return facts[scope] = inherited;
}

SizeExpr SizeAnalysis::simplify(const SizeExpr &size, Block *scope) {
  if (size.getConstant())
    return size;
  const Facts &known = getFacts(scope);
  return size.substitute([&](const Atom &atom) -> std::optional<SizeExpr> {
    if (atom.kind == Atom::Symbol) {
      auto found = known.symbols.find(atom.id);
      return found == known.symbols.end() ? std::nullopt
                                          : std::optional(found->second);
    }
    for (const auto &[replaced, replacement] : known.compounds)
      if (*replaced == atom)
        return replacement;
    return std::nullopt;
  });
}

bool SizeAnalysis::areEqual(const SizeExpr &lhs, const SizeExpr &rhs,
                            Block *scope) {
  SizeExpr difference = simplify(lhs, scope) - simplify(rhs, scope);
  return difference == 0 ||
         llvm::any_of(getFacts(scope).zeros, [&](const SizeExpr &zero) {
           return divideExactly(difference, zero).has_value();
         });
}

/// Returns true if `replacement` can stand wherever `atom` does.
static bool canReplace(const SizeExpr::AtomRef &atom,
                       const SizeExpr &replacement) {
  // A constant would disagree with the dynamic types that are already there.
  if (replacement.getConstant() || replacement.isLong() ||
      replacement.contains(*atom))
    return false;
  SizeExpr replaced(atom);
  if (replaced.isNonNegative() && !replacement.isNonNegative())
    return false;
  return !replacement.anyAtom([&](const Atom &needed) {
    if (!needed.isDataDependent() || replaced.contains(needed))
      return false;
    Operation *early = needed.value.getDefiningOp();
    Operation *late = atom->value ? atom->value.getDefiningOp() : nullptr;
    return !early || !late || early->getBlock() != late->getBlock() ||
           (early != late && !early->isBeforeInBlock(late));
  });
}

void SizeAnalysis::record(AssumeOp op) {
  Block *scope = op->getBlock();
  SizeExpr lhs = simplify(getRawSize(op.getLhs()), scope);
  SizeExpr rhs = simplify(getRawSize(op.getRhs()), scope);
  if (lhs == rhs)
    return;
  // Compound atoms and later symbols give way to simpler and earlier ones.
  if (rhs.getAtom() && (!lhs.getAtom() || SizeExpr::compare(lhs, rhs) < 0))
    std::swap(lhs, rhs);
  if (!lhs.getAtom() || !canReplace(lhs.getAtom(), rhs))
    std::swap(lhs, rhs);

  Facts &known = getFacts(scope);
  SizeExpr::AtomRef atom = lhs.getAtom();
  if (!atom || !canReplace(atom, rhs)) {
    // With `a + c == b + c`, it is `a` that can be solved for.
    SizeExpr zero = lhs - rhs;
    atom = nullptr;
    for (const SizeExpr::Term &term : llvm::reverse(zero.getTerms())) {
      if (term.factors.size() != 1 || std::abs(term.coefficient) != 1 ||
          llvm::size(zero.getTerms()) > SizeExpr::longLength)
        continue;
      SizeExpr solution = SizeExpr(term.factors[0]) - zero * term.coefficient;
      if (canReplace(term.factors[0], solution)) {
        atom = term.factors[0];
        rhs = solution;
        break;
      }
    }
    if (!atom) {
      known.mention(zero);
      known.zeros.push_back(zero);
      return;
    }
  }

  known.mention(rhs);
  // Each layer's cache brings a symbol of its own, which changes no other fact.
  if (atom->kind == Atom::Symbol && !known.mentioned.contains(atom->id)) {
    known.symbols[atom->id] = rhs;
    return;
  }
  known.mention(SizeExpr(atom));
  auto update = [&](SizeExpr &size) {
    if (size.contains(*atom))
      size = size.substitute([&](const Atom &other) {
        return other == *atom ? std::optional(rhs) : std::nullopt;
      });
  };
  llvm::for_each(llvm::make_second_range(known.symbols), update);
  for (auto &[replaced, replacement] : known.compounds) {
    update(replacement);
    SizeExpr key(replaced);
    update(key);
    if (SizeExpr::AtomRef updated = key.getAtom();
        updated && updated->kind != Atom::Symbol &&
        !replacement.contains(*updated))
      replaced = updated;
  }
  llvm::for_each(known.zeros, update);
  if (atom->kind == Atom::Symbol)
    known.symbols[atom->id] = rhs;
  else
    known.compounds.emplace_back(atom, rhs);
}
