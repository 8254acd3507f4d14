//===- FuseNorm.cpp - Finds RMS and layer normalisations ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSENORM
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
/// `coefficient * base ^ exponent`.
struct Power {
  Value base;
  double exponent = 1, coefficient = 1;
};

/// `coefficient * sum(summand)`.
struct Sum {
  ReduceOp op;
  double coefficient;
};

struct Norm {
  NormKind kind = NormKind::RMS;
  Value input;
  double epsilon = 0, uniformScale = 1;
  /// Row vectors, still broadcast to the input's shape.
  SmallVector<Value> scales;
  Value bias;
  Value result;
};

class NormMatcher {
public:
  explicit NormMatcher(TensorBuilder &b) : b(b) {}

  std::optional<Norm> match(Value root);

  /// Why the root is no norm, if it came close to one.
  std::string reason;

private:
  std::optional<Sum> matchRowSum(Value statistic);
  /// Returns how many times the mean of each row `statistic` is, and the sum.
  std::optional<Sum> matchRowMean(Value statistic);
  bool isMeanOf(Value statistic, Value input, double factor = 1);
  Value matchCentered(Value value);
  std::optional<Norm> matchProduct(Value product, Value centered);
  std::optional<Norm> matchDistributed(Operation *root);
  std::optional<Norm> matchDivisor(Value divisor, double exponent,
                                   double &coefficient, Value &numerator);

  TensorBuilder &b;
  Shape shape;
};
} // namespace

/// Looks through what keeps the order of a tensor's elements.
static Power matchPower(Value value) {
  Power power{value};
  auto raise = [&](Value base, double exponent) {
    power.base = base;
    power.exponent *= exponent;
  };
  while (Operation *op = power.base.getDefiningOp()) {
    std::optional<double> constant;
    // The root of a square is a magnitude, and no power of the base.
    bool isUnderRoot = power.exponent != std::floor(power.exponent);
    if (std::optional<Scaled> scaled = matchScaled(power.base)) {
      power.coefficient *= std::pow(scaled->factor, power.exponent);
      power.base = scaled->input;
    } else if (isa<ReshapeOp>(op) || isFloatCast(op)) {
      power.base = op->getOperand(0);
    } else if (isa<SqrtOp>(op)) {
      raise(op->getOperand(0), 0.5);
    } else if (!isUnderRoot && isa<MulOp>(op) &&
               op->getOperand(0) == op->getOperand(1)) {
      raise(op->getOperand(0), 2);
    } else if (!isUnderRoot && isa<PowOp>(op) &&
               (constant = getSplat(op->getOperand(1)))) {
      raise(op->getOperand(0), *constant);
    } else if (isa<DivOp>(op) && (constant = getSplat(op->getOperand(0)))) {
      power.coefficient *= std::pow(*constant, power.exponent);
      raise(op->getOperand(1), -1);
    } else {
      break;
    }
  }
  return power;
}

/// Returns x for `x * x`.
static Value matchSquare(Value value) {
  while (isFloatCast(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  Operation *op = value.getDefiningOp();
  bool isSquare =
      (isa_and_present<MulOp>(op) && op->getOperand(0) == op->getOperand(1)) ||
      (isa_and_present<PowOp>(op) && getSplat(op->getOperand(1)) == 2.0);
  return isSquare ? skipWidening(op->getOperand(0)) : Value();
}

static std::optional<Sum> matchSum(Value statistic) {
  Power power = matchPower(statistic);
  auto reduce = power.base.getDefiningOp<ReduceOp>();
  if (!reduce || power.exponent != 1 || reduce.getCombiner() != Combiner::Add)
    return std::nullopt;
  return Sum{reduce, power.coefficient};
}

std::optional<Sum> NormMatcher::matchRowSum(Value statistic) {
  std::optional<Sum> sum = matchSum(statistic);
  if (!sum || sum->op.getAxes() != ArrayRef<int64_t>(shape.size() - 1) ||
      !b.areSameShape(b.shape(sum->op.getInput()), shape))
    return std::nullopt;
  return sum;
}

/// Returns the size that `value` holds as a float, if any.
static Value findSize(Value value) {
  while (isa_and_present<BroadcastOp, CastOp, ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto size = value.getDefiningOp<FromSizeOp>();
  return size ? size.getSize() : Value();
}

std::optional<Sum> NormMatcher::matchRowMean(Value statistic) {
  if (std::optional<int64_t> count = shape.back().getConstant()) {
    std::optional<Sum> sum = matchRowSum(statistic);
    return sum ? std::optional(Sum{sum->op, sum->coefficient * *count}) : sum;
  }
  Power power = matchPower(statistic);
  auto quotient = power.base.getDefiningOp<DivOp>();
  Value count = quotient ? findSize(quotient.getRhs()) : Value();
  std::optional<Sum> sum =
      count && power.exponent == 1 && b.areEqual(b.size(count), shape.back())
          ? matchRowSum(quotient.getLhs())
          : std::nullopt;
  return sum ? std::optional(Sum{sum->op, sum->coefficient * power.coefficient})
             : sum;
}

bool NormMatcher::isMeanOf(Value statistic, Value input, double factor) {
  std::optional<Sum> mean = matchRowMean(statistic);
  return mean && skipWidening(mean->op.getInput()) == input &&
         isClose(mean->coefficient, factor, elementOf(statistic));
}

/// Returns true if `value` repeats one number along each row.
static bool isColumn(TensorBuilder &b, Value value) {
  Shape column = b.shape(value);
  column.back() = 1;
  return b.areSameShape(getCompactShape(b, value), column);
}

/// Returns x for `x - mean(x)`.
Value NormMatcher::matchCentered(Value value) {
  auto sub = value.getDefiningOp<SubOp>();
  if (!sub || !isColumn(b, sub.getRhs()))
    return nullptr;
  Value input = skipWidening(sub.getLhs());
  return isMeanOf(skipBroadcast(sub.getRhs()), input) ? input : Value();
}

static bool isDeviationPlusEpsilon(Value value) {
  auto add = value.getDefiningOp<AddOp>();
  return add && llvm::any_of(add->getOperands(), [&](Value operand) {
           auto root = operand.getDefiningOp<SqrtOp>();
           std::optional<Sum> sum =
               root ? matchSum(root.getInput()) : std::nullopt;
           return sum && matchSquare(sum->op.getInput()) &&
                  getSplat(getOtherOperand(add, operand));
         });
}

/// Matches `divisor ^ exponent` as `coefficient / sqrt(variance + epsilon)`.
/// `numerator` is set to the tensor whose mean square the variance is.
std::optional<Norm> NormMatcher::matchDivisor(Value divisor, double exponent,
                                              double &coefficient,
                                              Value &numerator) {
  Power root = matchPower(skipBroadcast(divisor));
  if (root.exponent * exponent == -1 && isDeviationPlusEpsilon(root.base))
    reason = "its epsilon is added after the square root, not before";
  if (root.exponent * exponent != -0.5)
    return std::nullopt;
  coefficient *= std::pow(root.coefficient, exponent);

  Norm norm;
  Value variance = root.base;
  if (auto add = variance.getDefiningOp<AddOp>()) {
    bool isRight = getSplat(add.getRhs()).has_value();
    std::optional<double> epsilon = getSplat(add->getOperand(isRight));
    variance = add->getOperand(!isRight);
    if (!epsilon && matchSum(add.getLhs()))
      reason = "its epsilon is not a constant";
    if (!epsilon)
      return std::nullopt;
    norm.epsilon = *epsilon;
  }

  // The variance may be spelt max(mean(x²) - mean(x)², 0).
  if (auto max = variance.getDefiningOp<MaxOp>())
    for (unsigned side : {0, 1})
      if (getSplat(max->getOperand(side)) == 0.0)
        variance = skipFiniteBound(max->getOperand(1 - side));
  Value mean;
  if (auto sub = variance.getDefiningOp<SubOp>();
      sub && (mean = matchSquare(sub.getRhs())))
    variance = sub.getLhs();

  // A mean over a dynamic axis divides by no constant.
  Value divided = variance;
  auto quotient = matchPower(variance).base.getDefiningOp<DivOp>();
  bool hasDynamicCount = quotient && !getSplat(quotient.getRhs());
  if (hasDynamicCount)
    variance = quotient.getLhs();

  std::optional<Sum> sum = matchSum(variance);
  Value squared = sum ? matchSquare(sum->op.getInput()) : Value();
  if (!squared)
    return std::nullopt;
  if (!matchRowSum(variance) || !isColumn(b, divisor)) {
    reason = "its mean is not taken over the last axis alone";
    return std::nullopt;
  }
  if (sum = matchRowMean(divided); !sum) {
    reason = "its sum is not divided by the size of the last axis, which is "
             "not fixed";
    return std::nullopt;
  }
  double factor = sum->coefficient;
  if (!(factor > 0) || (mean && (!isMeanOf(mean, squared) ||
                                 !isClose(factor, 1, elementOf(variance)))))
    return std::nullopt;
  coefficient /= std::sqrt(factor);
  norm.epsilon /= factor;

  Value uncentered = mean ? squared : matchCentered(squared);
  norm.kind = uncentered ? NormKind::Layer : NormKind::RMS;
  norm.input = uncentered ? uncentered : squared;
  numerator = squared;
  return norm;
}

/// Splits a product of tensors of one shape into its factors.
static void collectFactors(Value value, double exponent, int depth,
                           SmallVectorImpl<Power> &factors) {
  Operation *op = value.getDefiningOp();
  if (depth == 0 || !isa_and_present<MulOp, DivOp>(op)) {
    factors.push_back({value, exponent});
    return;
  }
  // A factor that something else uses is a tensor in its own right.
  for (unsigned side : {0, 1}) {
    Value operand = op->getOperand(side);
    collectFactors(operand, side == 1 && isa<DivOp>(op) ? -exponent : exponent,
                   operand.hasOneUse() ? depth - 1 : 0, factors);
  }
}

/// With `centered`, the product is yet to be multiplied by that minus its mean.
std::optional<Norm> NormMatcher::matchProduct(Value root, Value centered) {
  SmallVector<Power> factors;
  collectFactors(root, 1, /*depth=*/3, factors);

  std::optional<Norm> norm;
  double coefficient = 1;
  Value numerator;
  for (auto factor = factors.begin(); factor != factors.end(); ++factor) {
    coefficient = 1;
    if (factor->base.getDefiningOp<BroadcastOp>() &&
        (norm = matchDivisor(factor->base, factor->exponent, coefficient,
                             numerator))) {
      factors.erase(factor);
      break;
    }
  }
  if (!norm)
    return std::nullopt;

  if (centered && (norm->kind != NormKind::Layer || norm->input != centered))
    return std::nullopt;
  bool hasNumerator = centered != nullptr;
  for (const Power &factor : factors) {
    Value value = skipWidening(factor.base);
    bool isNumerator = norm->kind == NormKind::Layer
                           ? matchCentered(value) == norm->input
                           : value == numerator;
    if (std::optional<double> constant = getSplat(value))
      norm->uniformScale *= std::pow(*constant, factor.exponent);
    else if (factor.exponent == 1 && isNumerator && !hasNumerator)
      hasNumerator = true;
    else if (factor.exponent == 1 && isRowVector(b, factor.base))
      norm->scales.push_back(factor.base);
    else
      return std::nullopt;
  }
  if (!hasNumerator || !isLossless(elementOf(norm->input), elementOf(root)))
    return std::nullopt;
  if (!isClose(static_cast<float>(norm->epsilon), norm->epsilon,
               elementOf(root))) {
    reason = "its epsilon needs more digits than the op's f32 has";
    return std::nullopt;
  }
  if (isClose(coefficient * norm->uniformScale, 1, elementOf(root))) {
    norm->uniformScale = 1;
  } else if (!isClose(coefficient, 1, elementOf(root))) {
    // Without a mean it scales rows to a length, which is no near miss.
    if (norm->kind == NormKind::Layer)
      reason = "its variance is not divided by the size of the axis";
    return std::nullopt;
  }
  norm->result = root;
  return norm;
}

/// Matches `x * g + (bias - mean(x) * g)`, `x * g + (-mean(x) * g + bias)` and
/// `x * g - mean(x) * g`.
std::optional<Norm> NormMatcher::matchDistributed(Operation *root) {
  bool isFlipped =
      isa<AddOp>(root) && !root->getOperand(0).getDefiningOp<MulOp>();
  auto scaled = root->getOperand(isFlipped).getDefiningOp<MulOp>();
  Value subtracted = root->getOperand(!isFlipped), bias;
  Operation *shift = isa<AddOp>(root) ? subtracted.getDefiningOp() : root;
  if (!isa_and_present<AddOp, SubOp>(shift))
    return std::nullopt;
  if (shift != root) {
    bool isBiasLast = isa<AddOp>(shift) && isRowVector(b, shift->getOperand(1));
    bias = shift->getOperand(isBiasLast);
    subtracted = shift->getOperand(!isBiasLast);
    if (!isRowVector(b, bias))
      return std::nullopt;
  }
  auto scaledMean = subtracted.getDefiningOp<MulOp>();
  if (!scaled || !scaledMean)
    return std::nullopt;
  for (Value gain : scaled->getOperands()) {
    Value x = skipWidening(getOtherOperand(scaled, gain));
    Value mean = getOtherOperand(scaledMean, gain);
    if (!llvm::is_contained(scaledMean->getOperands(), gain) ||
        !isColumn(b, mean) ||
        !isMeanOf(skipBroadcast(mean), x, isa<SubOp>(shift) ? 1 : -1))
      continue;
    std::optional<Norm> norm = matchProduct(gain, x);
    if (norm) {
      norm->bias = bias;
      norm->result = root->getResult(0);
    }
    return norm;
  }
  return std::nullopt;
}

std::optional<Norm> NormMatcher::match(Value root) {
  shape = b.shape(root);
  if (shape.empty() || !isa<FloatType>(elementOf(root)))
    return std::nullopt;
  if (isa<AddOp, SubOp>(root.getDefiningOp()))
    return matchDistributed(root.getDefiningOp());
  return matchProduct(root, nullptr);
}

/// Extends the norm over the scale, the bias and the cast back that follow it.
static void absorbUsers(TensorBuilder &b, Norm &norm) {
  while (Operation *user = getSoleUser(norm.result)) {
    if (isFloatCast(user)) {
      if (elementOf(user->getResult(0)) != elementOf(norm.input))
        return;
    } else if (isa<MulOp, AddOp>(user) && !norm.bias) {
      Value other = getOtherOperand(user, norm.result);
      if (other == norm.result || !isRowVector(b, other))
        return;
      if (isa<AddOp>(user))
        norm.bias = other;
      else if (norm.scales.empty())
        norm.scales.push_back(other);
      else
        return;
    } else {
      return;
    }
    norm.result = user->getResult(0);
  }
}

static void rewrite(GraphRewriter &rewriter, Norm norm, Location loc) {
  TensorBuilder &b = rewriter.b;
  absorbUsers(b, norm);
  rewriter.moveBefore(norm.result.getDefiningOp());
  b.setLoc(loc);
  Value scale;
  for (Value factor : norm.scales) {
    // The factors' product may not fit their type, though the result does.
    Value vector = b.widen(toRowVector(b, factor));
    scale = scale ? b.mul(scale, vector) : vector;
  }
  if (norm.uniformScale != 1)
    scale =
        scale ? b.scale(scale, norm.uniformScale)
              : b.broadcast(b.scalar(getAccumulatorType(elementOf(norm.result)),
                                     norm.uniformScale),
                            b.shape(norm.result).back());
  Value bias = norm.bias ? toRowVector(b, norm.bias) : Value();
  Type type = elementOf(norm.result);
  rewriter.replace(norm.result,
                   b.create<NormOp>(type, norm.kind, b.cast(norm.input, type),
                                    scale ? skipWidening(scale) : scale, bias,
                                    APFloat(static_cast<float>(norm.epsilon))));
  remarkFused(loc, "norm", stringifyNormKind(norm.kind));
}

namespace {
struct FuseNormPass : weft::impl::WeftFuseNormBase<FuseNormPass> {
  void runOnOperation() override {
    if (failed(stateAssumptions(getOperation())))
      return signalPassFailure();
    GraphRewriter rewriter(getOperation());
    DenseSet<Operation *> explained;
    rewriter.forEach<ElementwiseOp>([&](ElementwiseOp op) {
      if (!isa<MulOp, DivOp, AddOp, SubOp>(op))
        return;
      NormMatcher matcher(rewriter.b);
      if (std::optional<Norm> norm = matcher.match(op->getResult(0)))
        return rewrite(rewriter, *norm, op.getLoc());
      if (matcher.reason.empty())
        return;
      // The scale that follows a near miss would repeat its remark.
      explained.insert(op);
      if (llvm::none_of(op->getOperands(), [&](Value operand) {
            return explained.contains(operand.getDefiningOp());
          }))
        remarkMissed(op.getLoc(), "norm", matcher.reason);
    });
    if (!rewriter.isIdle())
      tidyUp(getOperation());
  }
};
} // namespace
