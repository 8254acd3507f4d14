//===- FuseMoe.cpp - Find layers of routed experts ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpertMatcher.h"
#include "RoutingMatcher.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSEMOE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
/// What one expert adds to a token, or what any does.
struct Term {
  Expert expert;
  /// A constant, or a variable for all experts.
  SizeExpr number;
  Routing routing;
  Value input;
  bool weighsInput;
  /// If a NonZero finds its tokens, how many those are.
  std::optional<SizeExpr> rows = std::nullopt;
};

/// The operands of a `weft.moe` that hold weights, each in one part or in a
/// part for each expert: three matrices, and then their biases.
using Stacks = std::array<SmallVector<Selection, 0>, 6>;

struct Layer {
  SmallVector<Term, 1> terms;
  Stacks stacks;
  /// What else the sum holds.
  SmallVector<Value> others;
};

/// Matches the sum that gives one tensor of [tokens..., width].
class LayerMatcher {
public:
  LayerMatcher(TensorBuilder &b, Value sum);

  /// Matches a sum along an axis of slots or of experts.
  std::optional<Layer> matchReduction();
  /// Matches a sum of one tensor for each expert.
  std::optional<Layer> matchTerms(ArrayRef<Value> terms);

  /// Why it failed, if the sum is of routed experts.
  StringRef reason;

private:
  /// Finds the routing that a `share` belongs to, and sets the expert's number.
  using Router = function_ref<std::optional<Routing>(
      const Element &share, ExpertMatcher &, SizeExpr &number)>;
  std::optional<Term> matchTerm(ArrayRef<Element> operands, const SizeExpr &row,
                                Router route);
  std::optional<Routing> routeByTable(const Element &share,
                                      ExpertMatcher &matcher, SizeExpr &number);
  std::optional<Term> matchScatter(ScatterOp op);
  std::optional<Layer> stack(Layer layer);

  TensorBuilder &b;
  ElementTracer tracer;
  Element result;
  SizeExpr token, tokens, column;
};
} // namespace

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

LayerMatcher::LayerMatcher(TensorBuilder &b, Value sum)
    : b(b), tracer(b), result(tracer.pickAny(sum, "result")),
      column(result.position.back()) {
  Shape rows = b.shape(sum);
  rows.pop_back();
  token = ElementTracer::getOffset(rows, ArrayRef(result.position).drop_back());
  tokens = product(rows);
}

/// `operands` are an expert's output and its share in some order, or only the
/// output. Its input must be that `row` of the tokens.
std::optional<Term> LayerMatcher::matchTerm(ArrayRef<Element> operands,
                                            const SizeExpr &row, Router route) {
  for (auto [side, output] : llvm::enumerate(operands)) {
    ExpertMatcher matcher(b, tracer);
    std::optional<ExpertProduct> down =
        matcher.matchProduct(output, column, "hidden");
    if (!down)
      continue;
    SizeExpr number;
    bool weighsInput = operands.size() == 1;
    std::optional<Routing> routing =
        weighsInput ? std::nullopt : route(operands[1 - side], matcher, number);
    if (!routing && !weighsInput)
      continue;
    std::optional<Expert> expert = matcher.matchExpert(*down);
    if (!expert) {
      reason = routing ? "its experts are no two products with a known "
                         "activation between them"
                       : reason;
      continue;
    }
    Element input = expert->gate.input;
    for (unsigned own = 0;
         weighsInput && !routing && input.getOp<MulOp>() && own < 2; ++own)
      if ((routing =
               route(tracer.traceOperand(input, 1 - own), matcher, number)))
        input = tracer.traceOperand(input, own);
    if (!routing)
      continue;
    SizeExpr width = tracer.getCount(expert->gate.depth).value_or(1);
    if (tracer.isAt(input, row * width + expert->gate.depth, tokens * width))
      return Term{*expert, number, *routing, input.tensor, weighsInput};
    reason = "its experts do not read the token that they add to";
  }
  return std::nullopt;
}

/// Returns the operands of a product of two, or else `element`.
static SmallVector<Element> splitProduct(ElementTracer &tracer,
                                         Element element) {
  element = tracer.trace(element);
  if (!element.getOp<MulOp>())
    return {element};
  return {tracer.traceOperand(element, 0), tracer.traceOperand(element, 1)};
}

std::optional<Routing> LayerMatcher::routeByTable(const Element &share,
                                                  ExpertMatcher &matcher,
                                                  SizeExpr &number) {
  return matcher.index
             ? std::nullopt
             : matchShareTable(b, tracer, share, token, tokens, number);
}

/// An expert that is not chosen must add nothing, also if its input is weighed.
static bool vanishes(const Term &term) {
  const Expert &expert = term.expert;
  return !term.weighsInput ||
         (!expert.gate.bias && !expert.down.bias && expert.gating.limit >= 0);
}

/// Returns the one axis that `op` sums, apart from any of size 1.
static std::optional<int64_t> findSummedAxis(ReduceOp op) {
  auto axes = llvm::filter_to_vector(op.getAxes(), [&](int64_t axis) {
    return typeOf(op.getInput()).getDimSize(axis) != 1;
  });
  if (axes.size() > 1 || op.getAxes().empty())
    return std::nullopt;
  return axes.empty() ? op.getAxes().front() : axes.front();
}

std::optional<Layer> LayerMatcher::matchReduction() {
  Operation *op = result.tensor.getDefiningOp();
  auto reduce = dyn_cast<ReduceOp>(op);
  int64_t axis = reduce ? *findSummedAxis(reduce) : rankOf(result.tensor) - 1;
  SizeExpr count = b.size(op->getOperand(0), axis),
           slot = tracer.getVariable("summed", count);
  Element term{op->getOperand(0), result.position};
  term.position[axis] = slot;
  SmallVector<Element> operands = splitProduct(tracer, term);
  if (!reduce) {
    Element rhs{op->getOperand(1), result.position};
    rhs.position[axis - 1] = slot;
    operands = {tracer.trace(term), tracer.trace(rhs)};
  }

  bool isGathered = false;
  std::optional<Term> found = matchTerm(
      operands, token,
      [&](const Element &share, ExpertMatcher &matcher,
          SizeExpr &number) -> std::optional<Routing> {
        if (!(isGathered = matcher.index.has_value())) {
          std::optional<Routing> routing = routeByTable(share, matcher, number);
          return routing && number == slot &&
                         countRanked(b, routing->indices) == count
                     ? routing
                     : std::nullopt;
        }
        for (const Element &element : {*matcher.index, share})
          if (!tracer.isAt(element, token * count + slot, tokens * count))
            return std::nullopt;
        number = matcher.gathered;
        return Routing{matcher.index->tensor, share.tensor, count};
      });
  if (!found || !(isGathered || vanishes(*found)))
    return std::nullopt;
  return stack({{*found}, {}, {}});
}

/// Matches the rows of one expert, which are added to their tokens.
std::optional<Term> LayerMatcher::matchScatter(ScatterOp op) {
  Value updates = op.getUpdates();
  if (rankOf(op) != 2 || rankOf(updates) != 2 ||
      b.size(updates, 1) != b.size(op, 1) ||
      rankOf(op.getIndices()[0]) != llvm::size(op.getIndices()))
    return std::nullopt;
  SizeExpr row = tracer.getVariable("row", b.size(updates, 0));
  Shape position = {row, column};
  std::optional<RoutedRows> routed;
  llvm::SaveAndRestore resolves(
      tracer.resolve, decltype(tracer.resolve)([&](const Element &element) {
        return matchRoutedRows(b, tracer, element, row, routed);
      }));
  Shape picked(ArrayRef(position).take_front(op.getIndices().size()));
  std::optional<SizeExpr> target =
      tracer.evaluate({op.getIndices()[0], picked});
  if (!routed || target != routed->token ||
      (picked.size() == 2 &&
       tracer.evaluate({op.getIndices()[1], picked}) != column))
    return std::nullopt;

  SizeExpr slots = b.shape(routed->indices).back();
  std::optional<Term> term = matchTerm(
      splitProduct(tracer, {updates, position}), routed->token,
      [&](const Element &share, ExpertMatcher &matcher,
          SizeExpr &number) -> std::optional<Routing> {
        number = routed->expert;
        if (matcher.index ||
            !b.areEqual(product(b.shape(routed->indices)), tokens * slots) ||
            !tracer.isAt(share, routed->token * slots + routed->slot,
                         tokens * slots))
          return std::nullopt;
        return Routing{routed->indices, share.tensor, slots};
      });
  if (term)
    term->rows = routed->count;
  return term;
}

std::optional<Layer> LayerMatcher::matchTerms(ArrayRef<Value> terms) {
  Layer layer;
  for (Value value : terms) {
    std::optional<Term> term;
    Value rest = nullptr;
    if (auto scatter = value.getDefiningOp<ScatterOp>()) {
      // Several experts may add to one tensor, one after another.
      rest = value;
      for (; scatter &&
             (scatter.getCombiner() ? scatter.getCombiner() == Combiner::Add
                                    : getSplat(scatter.getInput()) == 0.0) &&
             (term = matchScatter(scatter));
           scatter = rest.getDefiningOp<ScatterOp>()) {
        layer.terms.push_back(*term);
        rest = scatter.getInput();
      }
    } else {
      term = matchTerm(
          splitProduct(tracer, {value, result.position}), token,
          [&](auto &&...arguments) { return routeByTable(arguments...); });
      if (term && term->number.getConstant() && vanishes(*term))
        layer.terms.push_back(*term);
      else
        rest = value;
    }
    if (rest && getSplat(rest) != 0.0)
      layer.others.push_back(rest);
  }
  if (layer.terms.empty())
    return std::nullopt;

  llvm::sort(layer.terms, [](const Term &lhs, const Term &rhs) {
    return lhs.number.getConstant() < rhs.number.getConstant();
  });
  const Term &first = layer.terms.front();
  reason = "it lacks some of the experts that the router chooses from, or has "
           "one twice";
  if (countRanked(b, first.routing.indices) != llvm::size(layer.terms) ||
      !llvm::all_of(llvm::enumerate(layer.terms), [](auto term) {
        return term.value().number == term.index();
      }))
    return std::nullopt;
  reason = "its experts differ in more than their weights";
  if (!llvm::all_of(layer.terms, [&](const Term &term) {
        return term.routing == first.routing && term.input == first.input &&
               term.weighsInput == first.weighsInput &&
               term.expert.gating == first.expert.gating;
      }))
    return std::nullopt;
  return stack(std::move(layer));
}

/// Returns the element of one of the six stacks, and the variables of its axes
/// after the first.
static std::pair<std::optional<Element>, Shape> getWeight(const Expert &expert,
                                                          size_t number) {
  const ExpertProduct *products[] = {
      &expert.gate, expert.up ? &*expert.up : nullptr, &expert.down};
  const ExpertProduct *product = products[number % 3];
  if (!product)
    return {};
  if (number < 3)
    return {product->weight, {product->depth, product->column}};
  return {product->bias, {product->column}};
}

std::optional<Layer> LayerMatcher::stack(Layer layer) {
  reason = "its experts' weights differ in shape, or cannot be stacked";
  for (auto [number, parts] : llvm::enumerate(layer.stacks)) {
    auto [first, variables] = getWeight(layer.terms.front().expert, number);
    SmallVector<Element> elements;
    for (const Term &term : layer.terms) {
      auto [element, own] = getWeight(term.expert, number);
      if (own != variables || element.has_value() != first.has_value())
        return std::nullopt;
      if (element)
        elements.push_back(*element);
    }
    SizeExpr expert = layer.terms.size() == 1 ? layer.terms[0].number : 0;

    // Slices of one tensor, at even distances, are that tensor again.
    auto getNth = [&](const SizeExpr &n) {
      Element nth = elements[0];
      for (auto [place, next] : llvm::zip(nth.position, elements[1].position))
        place = place + n * (next - place);
      return nth;
    };
    if (elements.size() > 1 &&
        llvm::all_of(llvm::enumerate(elements),
                     [&](auto element) {
                       return element.value() == getNth(element.index());
                     }) &&
        !(elements[0] == elements[1]))
      elements = {
          getNth(expert = tracer.getVariable("expert", elements.size()))};

    for (const Element &element : elements) {
      std::optional<Selection> part =
          tracer.select(element, joinShapes(expert, variables));
      if (!part || ShapedType::isDynamicShape(getStaticShape(part->counts)))
        return std::nullopt;
      parts.push_back(*part);
    }
  }
  return layer;
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

static Value buildLayer(TensorBuilder &b, const Layer &layer, Value sum) {
  const Term &term = layer.terms.front();
  const Gating &gating = term.expert.gating;
  Type element = elementOf(term.expert.down.op->getResult(0));
  auto stacks =
      llvm::map_to_vector(layer.stacks, [&](ArrayRef<Selection> parts) {
        auto values = llvm::map_to_vector(parts, [&](const Selection &part) {
          return b.cast(part.build(b), element);
        });
        return values.empty() ? Value() : b.concat(values, 0);
      });
  Shape shape = b.shape(sum);
  Shape slots = {product(ArrayRef(shape).drop_back()), term.routing.slots};
  Value shares = b.reshape(term.routing.shares, slots);
  for (ElementwiseOp op : term.routing.mapped)
    shares = b.map(op.getScalarKind(),
                   llvm::map_to_vector(
                       op->getOperands(),
                       [&](Value operand) {
                         std::optional<double> number = getSplat(operand);
                         return number ? b.scalarLike(operand, *number)
                                       : b.cast(shares, elementOf(operand));
                       }),
                   elementOf(op->getResult(0)));
  if (!isa<FloatType>(elementOf(shares)))
    shares = b.cast(shares, element);

  OpBuilder &builder = b.getBuilder();
  auto unless = [&](double number, double neutral) {
    return number == neutral ? FloatAttr() : builder.getF32FloatAttr(number);
  };
  Value input =
      b.reshape(b.cast(term.input, element), {slots[0], b.size(stacks[0], 1)});
  Value indices =
      b.reshape(b.cast(term.routing.indices, builder.getI64Type()), slots);
  Value result = b.create<MoeOp>(
      element, gating.activation, input, indices, shares, stacks[0], stacks[1],
      stacks[2], stacks[3], stacks[4], stacks[5], unless(gating.slope, 1),
      unless(gating.limit, HUGE_VAL), gating.isLate, unless(gating.shift, 0),
      term.weighsInput, IntegerAttr());
  if (llvm::any_of(layer.terms, [](const Term &each) {
        return isKeptWide(each.expert.gate.op) ||
               isKeptWide(each.expert.down.op);
      }))
    keepWide(result.getDefiningOp());
  remarkFused(b.getLoc(), "moe",
              slots[1].str() + " of " + b.size(stacks[0], 0).str() +
                  " experts, of width " + b.size(stacks[0], 2).str());
  result = b.reshape(b.cast(result, elementOf(sum)), shape);
  for (Value other : layer.others)
    result = b.add(result, other);
  return result;
}

/// Returns the terms of a sum, and notes in `inner` the sums within it.
static SmallVector<Value> listTerms(Value sum, DenseSet<Operation *> &inner) {
  SmallVector<Value> terms, pending = {sum};
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    auto add = value.getDefiningOp<AddOp>();
    if (add && (value == sum || value.hasOneUse())) {
      inner.insert(add);
      pending.append({add.getRhs(), add.getLhs()});
      continue;
    }
    terms.push_back(value);
    for (ScatterOp scatter; (scatter = value.getDefiningOp<ScatterOp>());
         value = scatter.getInput())
      inner.insert(scatter);
  }
  return terms;
}

static bool maySumExperts(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  if (reduce ? reduce.getCombiner() != Combiner::Add || !findSummedAxis(reduce)
             : !isa<AddOp, MatmulOp, ScatterOp>(op))
    return false;
  RankedTensorType type = typeOf(op->getResult(0));
  return type.getRank() >= 2 && type.getShape().back() > 1 &&
         isa<Float16Type, BFloat16Type, Float32Type>(type.getElementType());
}

/// Returns true if it found a layer.
static bool fuseLayers(func::FuncOp function) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  SmallVector<Operation *> sums;
  function.walk([&](Operation *op) {
    if (maySumExperts(op))
      sums.push_back(op);
  });
  // From the last on, so that each sum is seen whole. Nothing is erased
  // meanwhile, which would have the sizes worked out again for each layer.
  DenseSet<Operation *> inner;
  DenseSet<Value> counts;
  bool hasFused = false;
  for (Operation *op : llvm::reverse(sums)) {
    if (inner.contains(op))
      continue;
    Value sum = op->getResult(0);
    rewriter.moveBefore(op);
    LayerMatcher matcher(b, sum);
    std::optional<Layer> layer = isa<AddOp, ScatterOp>(op)
                                     ? matcher.matchTerms(listTerms(sum, inner))
                                     : matcher.matchReduction();
    if (!layer) {
      if (!matcher.reason.empty())
        remarkMissed(op->getLoc(), "moe", matcher.reason);
      continue;
    }
    sum.replaceAllUsesWith(
        b.conform(buildLayer(b, *layer, sum), sum.getType()));
    hasFused = true;
    for (const Term &term : layer->terms)
      if (term.rows)
        counts.insert(term.rows->getAtom()->lhs.getAtom()->value);
  }

  // What was assumed of an expert's rows would keep its NonZero alive.
  auto isCounted = [&](Value size) {
    return b.getSizes().getRawSize(size).anyAtom(
        [&](const SizeExpr::Atom &atom) {
          return counts.contains(atom.value);
        });
  };
  function.walk([&](AssumeOp op) {
    if (llvm::any_of(op.getOperands(), isCounted))
      op.erase();
  });
  return hasFused;
}

static void keepRouterWide(MoeOp op) {
  SetVector<Value> reached;
  reached.insert(op.getIndices());
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *source = reached[next].getDefiningOp<SizedOp>();
    if (source && isProduct(source))
      keepWide(source);
    // The router's own input is the residual stream.
    else if (source && !isa<NormOp>(source))
      reached.insert_range(source->getOperands());
  }
}

namespace {
struct FuseMoePass : weft::impl::WeftFuseMoeBase<FuseMoePass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    if (fuseLayers(function)) {
      tidyUp(function);
      if (failed(stateAssumptions(function)))
        return signalPassFailure();
      normalize(function);
    }
    function.walk(keepRouterWide);
  }
};
} // namespace
