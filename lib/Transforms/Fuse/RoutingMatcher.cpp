//===- RoutingMatcher.cpp - Which tokens go to which experts --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These forms count on a token's indices being distinct and in range, so they
// must come from a `weft.top_k`.
//
//===----------------------------------------------------------------------===//

#include "RoutingMatcher.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

SizeExpr weft::countRanked(TensorBuilder &b, Value indices) {
  return b.shape(indices.getDefiningOp<TopKOp>().getInput()).back();
}

/// Looks through what changes only indices that are out of range.
static std::optional<Element>
findRanking(TensorBuilder &b, ElementTracer &tracer, Element index) {
  double highest = HUGE_VAL;
  for (index = tracer.trace(index); !index.getOp<TopKOp>();) {
    Operation *op = index.tensor.getDefiningOp();
    std::optional<double> bound = isa_and_present<MinOp, MaxOp>(op)
                                      ? getSplat(op->getOperand(1))
                                      : std::nullopt;
    if (isa_and_present<SelectOp>(op)) {
      Element test = tracer.traceOperand(index, 0);
      index = tracer.traceOperand(index, 2);
      if (!test.getOp<LtOp>() || !(tracer.traceOperand(test, 0) == index) ||
          getSplat(tracer.traceOperand(test, 1).tensor) != 0.0)
        return std::nullopt;
    } else if (bound && (isa<MinOp>(op) || *bound <= 0)) {
      highest = isa<MinOp>(op) ? std::min(highest, *bound) : highest;
      index = tracer.traceOperand(index, 0);
    } else {
      return std::nullopt;
    }
  }
  std::optional<int64_t> ranked = countRanked(b, index.tensor).getConstant();
  return ranked && *ranked - 1 <= highest ? std::optional(index) : std::nullopt;
}

/// Matches `index == expert`, and returns the element of the ranking.
static std::optional<Element> matchOneHot(TensorBuilder &b,
                                          ElementTracer &tracer,
                                          const Element &flag,
                                          SizeExpr &expert) {
  for (unsigned side = 0; flag.getOp<EqOp>() && side < 2; ++side) {
    std::optional<SizeExpr> number =
        tracer.evaluate(tracer.traceOperand(flag, side));
    std::optional<Element> index =
        number ? findRanking(b, tracer, tracer.traceOperand(flag, 1 - side))
               : std::nullopt;
    if (index) {
      expert = *number;
      return index;
    }
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Tables of shares
//===----------------------------------------------------------------------===//

namespace {
struct Slot {
  Element index, share;
  SizeExpr number, count;
};
} // namespace

static std::optional<Slot> matchScattered(TensorBuilder &b,
                                          ElementTracer &tracer,
                                          const Element &table,
                                          SizeExpr &expert) {
  auto scatter = table.getOp<ScatterOp>();
  Shape shape = b.shape(scatter), updated = b.shape(scatter.getUpdates());
  if (scatter.getIndices().size() != shape.size() ||
      updated.size() != shape.size() ||
      !b.areSameShape(ArrayRef(shape).drop_back(),
                      ArrayRef(updated).drop_back()))
    return std::nullopt;
  Shape position = table.position;
  SizeExpr slot = tracer.getVariable("slot", updated.back());
  expert = std::exchange(position.back(), slot);
  for (auto [index, place] :
       llvm::zip(scatter.getIndices().drop_back(), position))
    if (tracer.evaluate({index, position}) != place)
      return std::nullopt;
  std::optional<Element> index =
      findRanking(b, tracer, {scatter.getIndices().back(), position});
  if (!index)
    return std::nullopt;
  return Slot{*index, tracer.trace({scatter.getUpdates(), position}), slot,
              updated.back()};
}

/// Matches the sum over the slots of `(index == expert) * share`.
static std::optional<Slot> matchSummed(TensorBuilder &b, ElementTracer &tracer,
                                       const Element &table, SizeExpr &expert) {
  auto sum = table.getOp<ReduceOp>();
  if (sum.getCombiner() != Combiner::Add || sum.getAxes().size() != 1)
    return std::nullopt;
  Element term{sum.getInput(), table.position};
  SizeExpr count = b.size(term.tensor, sum.getAxes()[0]);
  SizeExpr slot = term.position[sum.getAxes()[0]] =
      tracer.getVariable("slot", count);
  term = tracer.trace(term);
  auto select = term.getOp<SelectOp>();
  if (!term.getOp<MulOp>() && !(select && getSplat(select.getIfFalse()) == 0.0))
    return std::nullopt;
  for (unsigned side = 0; side < (select ? 1 : 2); ++side) {
    Element flag = tracer.traceOperand(term, side);
    if (std::optional<Choice> choice = matchChoice(flag.tensor);
        choice && choice->ifTrue == 1 && choice->ifFalse == 0)
      flag = tracer.traceOperand(flag, 0);
    if (std::optional<Element> index = matchOneHot(b, tracer, flag, expert))
      return Slot{*index, tracer.traceOperand(term, 1 - side), slot, count};
  }
  return std::nullopt;
}

/// Returns the one operand of an elementwise op that is no constant.
static std::optional<unsigned> findVaryingOperand(ElementwiseOp op) {
  auto varying = llvm::filter_to_vector(
      llvm::seq(op->getNumOperands()),
      [&](unsigned operand) { return !getSplat(op->getOperand(operand)); });
  return varying.size() == 1 ? std::optional(varying[0]) : std::nullopt;
}

std::optional<Routing>
weft::matchShareTable(TensorBuilder &b, ElementTracer &tracer, Element share,
                      const SizeExpr &token, const SizeExpr &tokens,
                      SizeExpr &expert) {
  SmallVector<ElementwiseOp, 0> mapped;
  while (auto op = share.getOp<ElementwiseOp>()) {
    std::optional<unsigned> operand = findVaryingOperand(op);
    if (!operand)
      return std::nullopt;
    mapped.insert(mapped.begin(), op);
    share = tracer.traceOperand(share, *operand);
  }
  auto scatter = share.getOp<ScatterOp>();
  std::optional<double> blank = scatter ? getSplat(scatter.getInput()) : 0;
  if (scatter && scatter.getCombiner() &&
      (scatter.getCombiner() != Combiner::Add || blank != 0.0))
    return std::nullopt;
  for (ElementwiseOp op : mapped)
    if (blank)
      blank = evaluateScalar(
          op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
            return getSplat(operand).value_or(*blank);
          }));
  std::optional<Slot> slot =
      blank != 0.0              ? std::nullopt
      : scatter                 ? matchScattered(b, tracer, share, expert)
      : share.getOp<ReduceOp>() ? matchSummed(b, tracer, share, expert)
                                : std::nullopt;
  if (!slot || b.shape(slot->index.tensor).back() != slot->count)
    return std::nullopt;
  for (const Element &element : {slot->index, slot->share})
    if (!tracer.isAt(element, token * slot->count + slot->number,
                     tokens * slot->count))
      return std::nullopt;
  return Routing{slot->index.tensor, slot->share.tensor, slot->count, mapped};
}

//===----------------------------------------------------------------------===//
// NonZero
//===----------------------------------------------------------------------===//

/// Returns the zeros and ones whose positions `places` lists, after one spare
/// entry, as the importer spells NonZero.
static Value findListedFlags(TensorBuilder &b, ScatterOp places) {
  auto ranks = places.getIndices().front().getDefiningOp<MulOp>();
  auto counts = ranks ? ranks.getLhs().getDefiningOp<ScanOp>() : nullptr;
  if (!counts || counts.getCombiner() != Combiner::Add ||
      counts.getInput() != ranks.getRhs() || places.getCombiner() ||
      rankOf(places) != 1 || !places.getUpdates().getDefiningOp<IotaOp>())
    return nullptr;
  // The list must be as long as there are ones.
  SizeExpr::AtomRef length = (b.size(places, 0) - 1).getAtom();
  if (!length || length->kind != SizeExpr::Atom::Max || length->rhs != 0 ||
      !length->lhs.isSymbol())
    return nullptr;
  auto read = length->lhs.getAtom()->value.getDefiningOp<ToSizeOp>();
  auto scalar = read ? read.getInput().getDefiningOp<ReshapeOp>() : nullptr;
  auto sum = scalar ? scalar.getInput().getDefiningOp<ReduceOp>() : nullptr;
  return sum && sum.getCombiner() == Combiner::Add &&
                 sum.getInput() == counts.getInput()
             ? sum.getInput()
             : Value();
}

std::optional<SizeExpr>
weft::matchRoutedRows(TensorBuilder &b, ElementTracer &tracer,
                      const Element &element, const SizeExpr &row,
                      std::optional<RoutedRows> &routed) {
  auto places = element.getOp<ScatterOp>();
  Value flags = places ? findListedFlags(b, places) : Value();
  if (!flags || element.position[0] != row + 1 ||
      tracer.getCount(row) != b.size(places, 0) - 1)
    return std::nullopt;
  // With their own axes, the flags' positions can be taken apart again.
  while (isa_and_present<CastOp, ReshapeOp>(flags.getDefiningOp()) &&
         (rankOf(flags) == 1 || flags.getDefiningOp<CastOp>()))
    flags = flags.getDefiningOp()->getOperand(0);
  Element flag = tracer.pickAny(flags, "flag");
  SizeExpr expert;
  std::optional<Element> index =
      matchOneHot(b, tracer, tracer.trace(flag), expert);
  if (!index || !expert.getConstant() ||
      product(b.shape(index->tensor)) != product(b.shape(flags)))
    return std::nullopt;
  // Each variable must stand for a whole axis, so that each slot is one flag.
  Shape shape = b.shape(index->tensor);
  if (!llvm::all_of(flag.position, [&](const SizeExpr &place) {
        return place == 0 || llvm::is_contained(index->position, place);
      }))
    return std::nullopt;
  RoutedRows found{
      index->tensor, expert,
      ElementTracer::getOffset(ArrayRef(shape).drop_back(),
                               ArrayRef(index->position).drop_back()),
      index->position.back(), b.size(places, 0) - 1};
  if (routed && (routed->indices != found.indices || routed->expert != expert ||
                 routed->token != found.token))
    return std::nullopt;
  routed = found;
  return tracer.getOffset(flag);
}
