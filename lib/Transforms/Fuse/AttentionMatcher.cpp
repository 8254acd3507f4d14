//===- AttentionMatcher.cpp - What a softmax is part of -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AttentionMatcher.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr double lowestF16 = -65504;

static std::string describeOtherUse(StringRef what, Value value,
                                    ArrayRef<Operation *> expected) {
  for (Operation *user : value.getUsers())
    if (!llvm::is_contained(expected, user))
      return ("its " + what + " are also needed " +
              (user->hasTrait<OpTrait::IsTerminator>()
                   ? "as an output"
                   : "by " + describeNode(user)))
          .str();
  return "";
}

namespace {
/// An op on the way from the product to the softmax, and its operand that holds
/// the scores.
struct Step {
  Operation *op;
  Value scores;
};

class AttentionMatcher {
public:
  AttentionMatcher(TensorBuilder &b, std::string &reason)
      : b(b), reason(reason) {}
  std::optional<Attention> match(SoftmaxOp softmax);

private:
  bool findProduct(Value scores, int depth);
  bool followProbabilities(Value probabilities);
  bool apply(const Step &step);
  bool applyScale(double factor);
  bool applySelect(const Mask &mask, double fill);
  void applyBias(Value bias);
  bool isTheMask(Value condition, bool visibleIf, Value scores);
  Operation *matchClearing(Value probabilities);
  bool applyClamp(double lowest);
  bool raiseFill(double fill);
  bool chooseShape();
  bool fail(const Twine &cause) {
    reason = cause.str();
    return false;
  }

  TensorBuilder &b;
  std::string &reason;
  Attention attention;
  SmallVector<Step> steps;
  /// Every shape that the scores or the probabilities take.
  SmallVector<Shape> shapes;
  /// What has been searched for the product in vain, and how deep.
  DenseMap<Value, int> searched;
};
} // namespace

/// Fills `steps`, in the order in which they are computed.
bool AttentionMatcher::findProduct(Value scores, int depth) {
  Operation *op = scores.getDefiningOp();
  if (auto product = dyn_cast_if_present<MatmulOp>(op)) {
    attention.product = product;
    return !isConstantData(skipBroadcast(product.getRhs()));
  }
  if (depth <= searched.lookup(scores) ||
      !isa_and_present<ElementwiseOp, ReshapeOp>(op))
    return false;
  searched[scores] = depth;
  for (Value operand : op->getOperands()) {
    if (operand.getType().isIndex() || !isa<FloatType>(elementOf(operand)) ||
        !findProduct(operand, depth - 1))
      continue;
    steps.push_back({op, operand});
    return true;
  }
  return false;
}

/// Returns the op that hides the product from a softmax that lies between two
/// products of activations, or null if it does not.
static Operation *findObstacle(SoftmaxOp softmax) {
  static constexpr size_t mostOps = 256;
  auto search = [](Operation *start, bool goesUp) -> Operation * {
    // Each op comes with the first on its way that is not elementwise.
    llvm::MapVector<Operation *, Operation *> reached;
    reached.insert({start, nullptr});
    for (size_t next = 0; next < std::min(reached.size(), mostOps); ++next) {
      auto [op, obstacle] = reached.begin()[next];
      if (auto product = dyn_cast<MatmulOp>(op)) {
        if (!isConstantData(skipBroadcast(product.getRhs())))
          return obstacle ? obstacle : op;
        continue;
      }
      if (op != start && !obstacle && !isa<ElementwiseOp, ReshapeOp>(op))
        obstacle = op;
      SmallVector<Operation *> neighbours(op->getUsers());
      if (goesUp)
        neighbours = llvm::map_to_vector(op->getOperands(), [](Value operand) {
          return operand.getDefiningOp();
        });
      for (Operation *neighbour : neighbours)
        if (isa_and_present<SizedOp>(neighbour) &&
            isa<FloatType>(elementOf(neighbour->getResult(0))))
          reached.insert({neighbour, obstacle});
    }
    return nullptr;
  };
  return search(softmax, /*goesUp=*/false) ? search(softmax, /*goesUp=*/true)
                                           : nullptr;
}

/// Matches `select(p == p, p, 0)`.
static SelectOp matchNanGuard(Value probabilities) {
  for (Operation *user : probabilities.getUsers()) {
    auto select = dyn_cast<SelectOp>(user);
    auto test = select ? select.getCondition().getDefiningOp<EqOp>() : nullptr;
    if (test && test.getLhs() == probabilities &&
        test.getRhs() == probabilities && select.getIfTrue() == probabilities &&
        getSplat(select.getIfFalse()) == 0.0)
      return select;
  }
  return nullptr;
}

bool AttentionMatcher::followProbabilities(Value probabilities) {
  bool hasSinkColumn = attention.sinks != nullptr;
  auto continues = [&](Operation *user) {
    if (auto matmul = dyn_cast<MatmulOp>(user))
      return matmul.getLhs() == probabilities &&
             matmul.getRhs() != probabilities && !hasSinkColumn;
    int64_t last = rankOf(probabilities) - 1;
    if (auto slice = dyn_cast<SliceOp>(user))
      return hasSinkColumn && slice.getAxis() == last && slice.getStep() == 1 &&
             b.size(slice.getStart()) == 0 &&
             b.areEqual(b.size(slice, last), b.shape(attention.product).back());
    return isFloatCast(user) || (isa<ReshapeOp>(user) && !hasSinkColumn);
  };

  while (!attention.weighing) {
    SmallVector<Operation *> next;
    if (SelectOp guard = matchNanGuard(probabilities)) {
      next = {guard, guard.getCondition().getDefiningOp()};
      attention.hasNanGuard = true;
    } else if (Operation *clearing = matchClearing(probabilities)) {
      next = {clearing};
      attention.hasNanGuard = true;
      attention.fill = -HUGE_VAL;
    } else if (auto user = llvm::find_if(probabilities.getUsers(), continues);
               user != probabilities.user_end()) {
      next = {*user};
    } else {
      auto changer =
          llvm::find_if(probabilities.getUsers(), llvm::IsaPred<SizedOp>);
      return fail(changer == probabilities.user_end()
                      ? "its probabilities do not weigh any values"
                      : "its probabilities pass through " +
                            describeNode(*changer) +
                            " before they weigh the values");
    }
    if (std::string use =
            describeOtherUse("probabilities", probabilities, next);
        !use.empty())
      return fail(use);
    if (!hasSinkColumn)
      shapes.push_back(b.shape(probabilities));
    hasSinkColumn &= !isa<SliceOp>(next[0]);
    attention.weighing = dyn_cast<MatmulOp>(next[0]);
    probabilities = next[0]->getResult(0);
  }
  return true;
}

bool AttentionMatcher::applyScale(double factor) {
  if (factor < 0 && (attention.softcap || !attention.masks.empty()))
    return fail("its scores are negated after a mask or a cap");
  attention.scale *= factor;
  if (attention.softcap)
    *attention.softcap *= factor;
  if (!attention.masks.empty())
    attention.fill *= factor;
  for (Bias &bias : attention.biases)
    bias.factor *= factor;
  return true;
}

/// Makes the masks so far give `fill`, and a bias add the rest of theirs. They
/// stay masks, as a bias cannot hide a score that is not finite.
bool AttentionMatcher::raiseFill(double fill) {
  if (!absorbsScores(attention.fill))
    return fail("two of its masks replace scores by different values");
  // Until now, -inf has hidden the biases too.
  if (attention.fill == -HUGE_VAL)
    for (Bias &bias : attention.biases)
      bias.masks.append(attention.masks);
  if (fill > attention.fill) {
    attention.biases.push_back({nullptr, attention.fill - fill});
    attention.biases.back().hiddenBy.append(attention.masks);
    attention.fill = fill;
  }
  return true;
}

/// Applies `max(scores, lowest)`, which can only change scores that are hidden.
bool AttentionMatcher::applyClamp(double lowest) {
  if (attention.biases.empty()) {
    attention.fill = std::max(attention.fill, lowest);
    return true;
  }
  attention.lowestBias = lowest;
  return attention.masks.empty() || raiseFill(0);
}

bool AttentionMatcher::applySelect(const Mask &mask, double fill) {
  // The op has one fill, which is the higher of two.
  if (attention.masks.empty())
    attention.fill = fill;
  else if (attention.fill != fill && !raiseFill(fill))
    return false;
  // The op adds its bias last, so it must be taken off hidden scores.
  if (attention.fill != -HUGE_VAL)
    for (Bias &bias : attention.biases)
      bias.masks.push_back(mask);
  if (fill != attention.fill)
    attention.biases.push_back({nullptr, fill - attention.fill, {mask}});
  attention.masks.push_back(mask);
  return true;
}

/// Returns true if the one mask so far is this, met in the shape of `scores`.
bool AttentionMatcher::isTheMask(Value condition, bool visibleIf,
                                 Value scores) {
  if (attention.masks.size() != 1)
    return false;
  if (auto negation = skipBroadcast(condition).getDefiningOp<NotOp>())
    return isTheMask(negation.getInput(), !visibleIf, scores);
  const Mask &mask = attention.masks.front();
  return skipBroadcast(mask.condition) == skipBroadcast(condition) &&
         mask.visibleIf == visibleIf && mask.shape == b.shape(scores);
}

/// Matches a select or a product that clears the probabilities of hidden keys.
/// They are 0 already, except in a row that is all hidden, so it acts as a NaN
/// guard.
Operation *AttentionMatcher::matchClearing(Value probabilities) {
  // An f32 score as low as this has no digits left that a softmax could use.
  constexpr double highestFill = -1e9;
  Operation *user = getSoleUser(probabilities);
  if (!isa_and_present<MulOp, SelectOp>(user) || attention.fill > highestFill ||
      attention.sinks ||
      (attention.fill != -HUGE_VAL &&
       llvm::any_of(attention.biases,
                    [](const Bias &bias) { return bias.masks.empty(); })))
    return nullptr;
  if (auto select = dyn_cast<SelectOp>(user)) {
    bool visibleIf = select.getIfTrue() == probabilities;
    bool clears = getSplat(select->getOperand(visibleIf ? 2 : 1)) == 0.0 &&
                  isTheMask(select.getCondition(), visibleIf, probabilities);
    return clears ? user : nullptr;
  }
  std::optional<Choice> choice =
      matchChoice(getOtherOperand(user, probabilities));
  bool clears =
      choice && choice->ifTrue + choice->ifFalse == 1 &&
      choice->ifTrue * choice->ifFalse == 0 &&
      isTheMask(choice->condition, choice->ifTrue == 1, probabilities);
  return clears ? user : nullptr;
}

void AttentionMatcher::applyBias(Value bias) {
  std::optional<Choice> choice = matchChoice(bias);
  if (choice && (choice->ifTrue == 0 || choice->ifFalse == 0)) {
    double fill = choice->ifTrue + choice->ifFalse;
    if (isTheMask(choice->condition, choice->ifTrue == 0, bias) &&
        attention.biases.empty()) {
      attention.fill += fill;
      return;
    }
    // Two finite masks add up to a third value, and so cannot be joined.
    if (attention.masks.empty() ? absorbsScores(fill)
                                : fill == -HUGE_VAL && attention.fill == fill) {
      attention.masks.push_back(
          {choice->condition, choice->ifTrue == 0, b.shape(bias)});
      attention.fill = fill;
      return;
    }
  }
  attention.biases.push_back({bias});
}

bool AttentionMatcher::apply(const Step &step) {
  Operation *op = step.op;
  Value result = op->getResult(0);
  if (std::string use = describeOtherUse("scores", step.scores, op);
      !use.empty())
    return fail(use);
  shapes.push_back(b.shape(result));
  if (isa<ReshapeOp>(op) || isFloatCast(op) ||
      skipFiniteBound(result) == step.scores)
    return true;
  if (attention.lowestBias)
    return fail("its scores are changed after they have been clamped");
  if (std::optional<Scaled> scaled = matchScaled(result))
    return applyScale(scaled->factor);

  bool isBare =
      !attention.softcap && attention.masks.empty() && attention.biases.empty();
  if (isa<TanhOp>(op)) {
    attention.softcap = 1;
    return isBare || fail("its scores are capped after a mask or a bias");
  }
  if (auto select = dyn_cast<SelectOp>(op)) {
    bool visibleIf = select.getIfTrue() == step.scores;
    std::optional<double> fill = getSplat(op->getOperand(visibleIf ? 2 : 1));
    if (!fill)
      return fail(describeNode(op) + " replaces scores by more than one value");
    attention.selects = true;
    return applySelect({select.getCondition(), visibleIf, b.shape(result)},
                       *fill);
  }
  Value other =
      op->getNumOperands() == 2 ? getOtherOperand(op, step.scores) : Value();
  if (other && other != step.scores) {
    std::optional<Choice> choice = matchChoice(other);
    if (isa<MulOp>(op) && choice && choice->ifTrue + choice->ifFalse == 1 &&
        choice->ifTrue * choice->ifFalse == 0)
      return applySelect(
          {choice->condition, choice->ifTrue == 1, b.shape(result)}, 0);
    double floor = getSplat(other).value_or(0);
    if (isa<MaxOp>(op) && (absorbsScores(floor) ||
                           (elementOf(other).isF16() && floor == lowestF16)))
      return applyClamp(floor);
    if (isa<AddOp>(op)) {
      applyBias(other);
      return true;
    }
    if (isa<SubOp>(op) && op->getOperand(0) == step.scores) {
      attention.biases.push_back({other, -1});
      return true;
    }
    if (isBare && getCompactShape(b, other).back() == 1 &&
        (isa<MulOp>(op) ||
         (isa<DivOp>(op) && op->getOperand(0) == step.scores))) {
      attention.queryFactors.push_back(
          {other, cast<ElementwiseOp>(op).getScalarKind()});
      return true;
    }
  }
  return fail("its scores pass through " + describeNode(op) +
              ", which is no scale, cap, bias or mask");
}

bool AttentionMatcher::chooseShape() {
  Shape own = b.shape(attention.product);
  ArrayRef<SizeExpr> matrix = ArrayRef(own).take_back(2);
  for (const Shape &shape : shapes)
    if (shape.empty() || !b.areEqual(shape.back(), own.back()))
      return fail("a reshape of its scores splits or merges the keys");
  if (!b.areSameShape(ArrayRef(shapes.back()).take_back(2), matrix))
    return fail("its probabilities weigh the values in another layout than the "
                "one they were computed in");

  // Batch and heads may have been merged; some tensor shows them apart.
  for (Value operand : {Value(attention.product.getLhs()),
                        Value(attention.weighing.getRhs())}) {
    if (auto reshape = operand.getDefiningOp<ReshapeOp>()) {
      Shape source = b.shape(reshape.getInput());
      if (source.size() == 4)
        shapes.push_back({source[0], source[1], matrix[0], matrix[1]});
    }
  }
  shapes.insert(shapes.begin(), own);
  for (const Shape &shape : shapes) {
    if (shape.size() == 4 &&
        b.areSameShape(ArrayRef(shape).take_back(2), matrix) &&
        b.areEqual(product(shape), product(own))) {
      attention.shape = shape;
      return true;
    }
  }
  ArrayRef<SizeExpr> batch = ArrayRef(own).drop_back(2);
  size_t outer = std::min<size_t>(batch.size(), 1);
  attention.shape = joinShapes(
      {product(batch.take_front(outer)), product(batch.drop_front(outer))},
      matrix);
  return true;
}

std::optional<Attention> AttentionMatcher::match(SoftmaxOp softmax) {
  constexpr int longestChain = 16;
  Value scores = skipWidening(softmax.getInput());
  int64_t last = rankOf(scores) - 1;
  auto concat = scores.getDefiningOp<ConcatOp>();
  if (concat && concat.getAxis() == last && concat.getInputs().size() == 2 &&
      b.size(concat.getInputs()[1], last) == 1) {
    scores = concat.getInputs()[0];
    attention.sinks = concat.getInputs()[1];
  }
  if (!findProduct(scores, longestChain)) {
    if (Operation *obstacle = findObstacle(softmax))
      fail("its scores pass through " + describeNode(obstacle) +
           ", which is no scale, cap, bias or mask");
    return std::nullopt;
  }

  bool fits = softmax.getAxis() == last ||
              fail("its softmax is not taken over the keys");
  fits = fits &&
         llvm::all_of(steps, [&](const Step &step) { return apply(step); });
  fits = fits &&
         (scores.hasOneUse() || fail("its scores are also needed elsewhere"));
  fits = fits && followProbabilities(softmax) && chooseShape();
  if (fits && attention.sinks) {
    Shape column = attention.shape;
    column.back() = 1;
    std::optional<Shape> sinks = getCompactShape(b, attention.sinks, column);
    fits = (sinks && (*sinks)[0] == 1 && (*sinks)[2] == 1) ||
           fail("its sinks vary with more than the head");
  }
  if (fits && elementOf(attention.product).isF64())
    fits = fail("it is computed in f64, which the op's attributes cannot hold");
  return fits ? std::optional(attention) : std::nullopt;
}

std::optional<Attention>
weft::matchAttention(TensorBuilder &b, SoftmaxOp softmax, std::string &reason) {
  return AttentionMatcher(b, reason).match(softmax);
}
