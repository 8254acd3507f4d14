//===- ExpertMatcher.cpp - What one expert computes -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpertMatcher.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

static bool isWeight(Value tensor) {
  return isa<BlockArgument>(tensor) ? typeOf(tensor).hasStaticShape()
                                    : isConstantData(tensor);
}

std::optional<Element> ExpertMatcher::matchWeight(Element element) {
  auto gather = element.getOp<GatherOp>();
  if (!gather || isWeight(element.tensor))
    return isWeight(element.tensor) ? std::optional(element) : std::nullopt;
  if (gather.getIndices().size() != 1 || !isWeight(gather.getInput()))
    return std::nullopt;

  ArrayRef<SizeExpr> position = element.position;
  int64_t axis = gather.getAxis(), rank = rankOf(gather.getIndices()[0]);
  Element chosen =
      tracer.trace({gather.getIndices()[0], Shape(position.slice(axis, rank))});
  SizeExpr expert =
      tracer.getVariable("expert", b.size(gather.getInput(), axis));
  if (index && !(*index == chosen && gathered == expert))
    return std::nullopt;
  index = chosen;
  gathered = expert;
  return tracer.trace(
      {gather.getInput(), joinShapes(position.take_front(axis), expert,
                                     position.drop_front(axis + rank))});
}

static bool mentions(const Element &element, const SizeExpr &variable) {
  return variable.getAtom() &&
         llvm::any_of(element.position, [&](const SizeExpr &place) {
           return place.contains(*variable.getAtom());
         });
}

std::optional<ExpertProduct> ExpertMatcher::matchProduct(const Element &element,
                                                         const SizeExpr &column,
                                                         StringRef depthName) {
  for (unsigned side = 0; element.getOp<AddOp>() && side < 2; ++side) {
    Element term = tracer.traceOperand(element, side);
    std::optional<ExpertProduct> product =
        term.getOp<MatmulOp>() ? matchProduct(term, column, depthName)
                               : std::nullopt;
    if (product &&
        (product->bias = matchWeight(tracer.traceOperand(element, 1 - side))))
      return product;
  }
  auto matmul = element.getOp<MatmulOp>();
  if (!matmul)
    return std::nullopt;
  SizeExpr depth =
      tracer.getVariable(depthName, b.shape(matmul.getLhs()).back());
  Element lhs{matmul.getLhs(), element.position},
      rhs{matmul.getRhs(), element.position};
  lhs.position.back() = rhs.position.end()[-2] = depth;
  if (mentions(lhs, column))
    std::swap(lhs, rhs);
  std::optional<Element> weight =
      mentions(lhs, column) ? std::nullopt : matchWeight(tracer.trace(rhs));
  if (!weight)
    return std::nullopt;
  return ExpertProduct{*weight, tracer.trace(lhs), std::nullopt, depth, column,
                       matmul};
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

SmallVector<Element> ExpertMatcher::findFactors(const Element &element) {
  constexpr size_t mostFactors = 4;
  SmallVector<Element> factors = {tracer.trace(element)};
  for (size_t next = 0;
       next < factors.size() && factors.size() <= mostFactors;) {
    Element product = factors[next];
    if (!product.getOp<MulOp>()) {
      ++next;
      continue;
    }
    factors[next] = tracer.traceOperand(product, 0);
    factors.push_back(tracer.traceOperand(product, 1));
  }
  return factors;
}

/// Returns the operands of a binary op that has one constant.
std::optional<std::pair<Element, double>>
ExpertMatcher::peelConstant(const Element &element) {
  for (unsigned side : {1, 0})
    if (std::optional<double> number =
            getSplat(element.tensor.getDefiningOp()->getOperand(side)))
      return std::pair(tracer.traceOperand(element, 1 - side), *number);
  return std::nullopt;
}

ExpertMatcher::Clamped ExpertMatcher::peelClamps(const Element &element) {
  Clamped clamped{element, -HUGE_VAL, HUGE_VAL};
  while (isa_and_present<MinOp, MaxOp>(clamped.x.tensor.getDefiningOp())) {
    auto operands = peelConstant(clamped.x);
    if (!operands || operands->second == 0)
      break;
    // A Clip without a bound has the largest finite number there.
    auto type = cast<FloatType>(elementOf(clamped.x.tensor));
    double bound = operands->second;
    if (std::abs(bound) <
        APFloat::getLargest(type.getFloatSemantics()).convertToDouble()) {
      if (clamped.x.getOp<MinOp>())
        clamped.highest = std::min(clamped.highest, bound);
      else
        clamped.lowest = std::max(clamped.lowest, bound);
    } else if ((bound > 0) != isa<MinOp>(clamped.x.tensor.getDefiningOp())) {
      break;
    }
    clamped.x = operands->first;
  }
  return clamped;
}

/// Removes the factors that make up an activation, and returns its argument.
std::optional<Element>
ExpertMatcher::takeActivation(SmallVectorImpl<Element> &factors,
                              Gating &gating) {
  auto take = [&](const Element &factor) {
    auto *found = llvm::find(factors, factor);
    return found != factors.end() && (factors.erase(found), true);
  };
  for (const Element &factor : llvm::to_vector(factors)) {
    auto [x, lowest, highest] = peelClamps(factor);
    Operation *op = x.tensor.getDefiningOp();
    bool isSquared =
        isa_and_present<PowOp>(op) && getSplat(op->getOperand(1)) == 2.0;
    if (isSquared)
      op = (x = tracer.traceOperand(x, 0)).tensor.getDefiningOp();
    auto relu = isa_and_present<MaxOp>(op) ? peelConstant(x) : std::nullopt;
    bool isRelu = relu && relu->second == 0;
    if (lowest > -HUGE_VAL ||
        (!isRelu &&
         (isSquared ||
          !isa_and_present<SiluOp, GeluOp, GeluTanhOp, SigmoidOp>(op))))
      continue;

    take(factor);
    gating.limit = highest;
    gating.isLate = highest < HUGE_VAL;
    if (isRelu) {
      isSquared = isSquared || (!gating.isLate && take(factor));
      gating.activation =
          isSquared ? Activation::ReluSquared : Activation::Relu;
      return relu->first;
    }
    gating.activation = isa<GeluOp>(op)       ? Activation::Gelu
                        : isa<GeluTanhOp>(op) ? Activation::GeluTanh
                                              : Activation::Silu;
    x = tracer.traceOperand(x, 0);
    if (!isa<SigmoidOp>(op))
      return x;
    if (auto scaled = x.getOp<MulOp>() ? peelConstant(x) : std::nullopt)
      std::tie(x, gating.slope) = *scaled;
    return !gating.isLate && take(x) ? std::optional(x) : std::nullopt;
  }
  return factors.pop_back_val();
}

std::optional<Expert> ExpertMatcher::matchExpert(const ExpertProduct &down) {
  Gating gating;
  SmallVector<Element> factors = findFactors(down.input);
  std::optional<Element> argument = takeActivation(factors, gating);
  if (!argument || factors.size() > 1)
    return std::nullopt;
  Clamped g = peelClamps(*argument);
  if (g.lowest > -HUGE_VAL || (gating.isLate && g.highest < HUGE_VAL))
    return std::nullopt;
  gating.limit = std::min(gating.limit, g.highest);
  std::optional<ExpertProduct> gate = matchProduct(g.x, down.depth, "input"),
                               up;
  if (!gate)
    return std::nullopt;

  for (Element factor : factors) {
    if (auto shifted =
            factor.getOp<AddOp>() ? peelConstant(factor) : std::nullopt)
      std::tie(factor, gating.shift) = *shifted;
    Clamped u = peelClamps(factor);
    up = matchProduct(u.x, down.depth, "input");
    if (!up || !(up->input == gate->input) || u.highest != gating.limit ||
        u.lowest != -gating.limit)
      return std::nullopt;
  }
  return Expert{*gate, down, up, gating};
}
