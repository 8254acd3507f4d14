//===- FuseActivation.cpp - Finds GELU, SiLU and softmax ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

#include <map>

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSEACTIVATION
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
/// Coefficients by the powers of an input x and of a gate g.
using Polynomial = std::map<std::pair<int, int>, double>;

/// `result(x, g)`, where `g = gate(argument(x))`.
struct Form {
  ScalarKind kind, gate;
  Polynomial argument, result;
};
} // namespace

static constexpr int deepestFormula = 8;

static ArrayRef<Form> getActivations() {
  using Kind = ScalarKind;
  const double root = std::sqrt(2 / llvm::numbers::pi);
  const Polynomial halfOfOnePlusGate = {{{1, 0}, 0.5}, {{1, 1}, 0.5}};
  static const Form activations[] = {
      {Kind::Gelu,
       Kind::Erf,
       {{{1, 0}, llvm::numbers::inv_sqrt2}},
       halfOfOnePlusGate},
      {Kind::GeluTanh,
       Kind::Tanh,
       {{{1, 0}, root}, {{3, 0}, root * 0.044715}},
       halfOfOnePlusGate},
      {Kind::Silu, Kind::Sigmoid, {{{1, 0}, 1}}, {{{1, 1}, 1}}},
  };
  return activations;
}

/// A reshape counts, as it keeps the elements in their order.
static bool isArithmetic(Value value) {
  return isa_and_present<AddOp, SubOp, MulOp, ReshapeOp>(
             value.getDefiningOp()) ||
         matchScaled(value);
}

static std::optional<Polynomial> expand(Value value, Value x, Value gate,
                                        int depth = deepestFormula) {
  if (value == x || value == gate)
    return Polynomial{{{value == x, value == gate}, 1}};
  if (std::optional<double> constant = getSplat(value))
    return Polynomial{{{0, 0}, *constant}};
  if (depth == 0 || !isArithmetic(value))
    return std::nullopt;

  Operation *op = value.getDefiningOp();
  if (isa<ReshapeOp>(op))
    return expand(op->getOperand(0), x, gate, depth);
  std::optional<Scaled> scaled = matchScaled(value);
  auto lhs =
      expand(scaled ? scaled->input : op->getOperand(0), x, gate, depth - 1);
  if (!lhs)
    return std::nullopt;
  auto rhs = scaled ? Polynomial{{{0, 0}, scaled->factor}}
                    : expand(op->getOperand(1), x, gate, depth - 1);
  if (!rhs)
    return std::nullopt;
  if (isa<AddOp, SubOp>(op)) {
    for (auto [powers, coefficient] : *rhs)
      (*lhs)[powers] += isa<AddOp>(op) ? coefficient : -coefficient;
    return lhs;
  }
  Polynomial result;
  for (auto [left, a] : *lhs)
    for (auto [right, c] : *rhs)
      result[{left.first + right.first, left.second + right.second}] += a * c;
  return result;
}

static bool expandsTo(Value value, Value x, Value gate,
                      const Polynomial &expected) {
  std::optional<Polynomial> actual = expand(value, x, gate);
  return actual && llvm::equal(*actual, expected, [&](auto lhs, auto rhs) {
           return lhs.first == rhs.first &&
                  isClose(lhs.second, rhs.second, elementOf(value));
         });
}

/// Returns what `start` reaches in a few steps of `neighbours`, nearest first.
template <typename Neighbours>
static SetVector<Value> explore(Value start, Neighbours neighbours) {
  constexpr size_t limit = 4 * deepestFormula;
  SetVector<Value> reached;
  reached.insert(start);
  for (size_t next = 0; next < std::min(reached.size(), limit); ++next)
    reached.insert_range(neighbours(reached[next]));
  return reached;
}

static SmallVector<Value> getArithmeticOperands(Value value) {
  if (!isArithmetic(value))
    return {};
  Operation *op = value.getDefiningOp();
  return op->getOperands().take_front(isa<ReshapeOp>(op) ? 1 : 2);
}

static SmallVector<Value> getArithmeticUsers(Value value) {
  SmallVector<Value> results;
  for (Operation *user : value.getUsers())
    if (isa<SizedOp>(user) && isArithmetic(user->getResult(0)))
      results.push_back(user->getResult(0));
  return results;
}

static void fuseGate(GraphRewriter &rewriter, ElementwiseOp op,
                     const Form &activation) {
  Value argument = op->getOperand(0), gate = op->getResult(0);
  for (Value x : explore(argument, getArithmeticOperands)) {
    if (!expandsTo(argument, x, nullptr, activation.argument))
      continue;
    for (Value result : explore(gate, getArithmeticUsers)) {
      if (!expandsTo(result, x, gate, activation.result))
        continue;
      rewriter.moveBefore(result.getDefiningOp());
      remarkFused(result.getLoc(), "activation",
                  stringifyScalarKind(activation.kind));
      TensorBuilder &b = rewriter.b;
      return rewriter.replace(
          result, b.map(activation.kind, b.reshape(x, b.shape(result))));
    }
  }
}

/// Finds `y / (1 + exp(-x))`, and makes it `y * sigmoid(x)`.
static void fuseSigmoid(GraphRewriter &rewriter, DivOp op) {
  auto sum = op.getRhs().getDefiningOp<AddOp>();
  for (unsigned side = 0; sum && side < 2; ++side) {
    auto exp = sum->getOperand(side).getDefiningOp<ExpOp>();
    std::optional<Scaled> scaled =
        exp ? matchScaled(exp.getInput()) : std::nullopt;
    if (!scaled || scaled->factor > 0 ||
        getSplat(sum->getOperand(1 - side)) != 1.0)
      continue;
    TensorBuilder &b = rewriter.b;
    Value gate =
        b.map(ScalarKind::Sigmoid, b.scale(scaled->input, -scaled->factor));

    return rewriter.replace(
        op, getSplat(op.getLhs()) == 1.0 ? gate : b.mul(op.getLhs(), gate));
  }
}

static void fuseSoftmax(GraphRewriter &rewriter, ElementwiseOp op) {
  TensorBuilder &b = rewriter.b;
  if (!isa<DivOp, MulOp>(op))
    return;
  bool isFlipped = isa<MulOp>(op) && op->getOperand(1).getDefiningOp<ExpOp>();
  auto exp = op->getOperand(isFlipped).getDefiningOp<ExpOp>();
  Value divisor = op->getOperand(!isFlipped);
  if (isa<MulOp>(op)) {
    auto reciprocal = skipBroadcast(divisor).getDefiningOp<DivOp>();
    if (!reciprocal || getSplat(reciprocal.getLhs()) != 1.0)
      return;
    divisor = reciprocal.getRhs();
  }
  ReduceOp sum = exp ? matchSpread(divisor, Combiner::Add, exp) : nullptr;
  if (!sum)
    return;
  int64_t axis = sum.getAxes()[0];
  Value x = matchShifted(exp.getInput(), axis);
  if (!x)
    return remarkMissed(op.getLoc(), "softmax",
                        "it does not subtract the maximum, so it can overflow "
                        "where a softmax does not");

  remarkFused(op.getLoc(), "softmax", "over axis " + Twine(axis));
  rewriter.replace(op->getResult(0), b.softmax(x, axis));
}

/// Matches `log(sum(exp(x)))` and returns the sum.
static ReduceOp matchLogOfSum(Value value) {
  auto log = value.getDefiningOp<LogOp>();
  auto sum = log ? log.getInput().getDefiningOp<ReduceOp>() : nullptr;
  return sum && sum.getInput().getDefiningOp<ExpOp>()
             ? matchSpread(sum, Combiner::Add, sum.getInput())
             : nullptr;
}

/// Finds a softmax that is spelt as the exponential of its logarithm.
static void fuseLogSoftmax(GraphRewriter &rewriter, ExpOp op) {
  auto difference = op.getInput().getDefiningOp<SubOp>();
  if (!difference)
    return;
  auto getExponent = [](ReduceOp sum) {
    return sum.getInput().getDefiningOp()->getOperand(0);
  };
  Value scores = difference.getLhs(),
        total = skipBroadcast(difference.getRhs());
  if (ReduceOp sum = matchLogOfSum(total); sum && getExponent(sum) == scores) {
    int64_t axis = sum.getAxes()[0];
    // Where the logarithm is needed too, its exponential is the cheaper way.
    if (Value x = matchShifted(scores, axis); x && difference->hasOneUse()) {
      remarkFused(op.getLoc(), "softmax", "over axis " + Twine(axis));
      rewriter.replace(op, rewriter.b.softmax(x, axis));
    }
    return;
  }
  auto restored = total.getDefiningOp<AddOp>();
  ReduceOp sum = restored ? matchLogOfSum(restored.getLhs()) : nullptr;
  auto shifted = sum ? getExponent(sum).getDefiningOp<SubOp>() : nullptr;
  if (shifted && shifted.getLhs() == scores &&
      llvm::any_of(op->getUsers(),
                   llvm::IsaPred<BroadcastOp, CastOp, MatmulOp, ReshapeOp>))
    remarkMissed(op.getLoc(), "attention",
                 "it subtracts a log-sum-exp, and so gives a row of masked "
                 "keys other weights than a softmax does");
}

namespace {
struct FuseActivationPass
    : weft::impl::WeftFuseActivationBase<FuseActivationPass> {
  void runOnOperation() override {
    if (failed(stateAssumptions(getOperation())))
      return signalPassFailure();
    {
      GraphRewriter rewriter(getOperation());
      rewriter.forEach<DivOp>([&](DivOp op) { fuseSigmoid(rewriter, op); });
      rewriter.forEach<ElementwiseOp>(
          [&](ElementwiseOp op) { fuseSoftmax(rewriter, op); });
      rewriter.forEach<ExpOp>([&](ExpOp op) { fuseLogSoftmax(rewriter, op); });
      rewriter.forEach<ElementwiseOp>([&](ElementwiseOp op) {
        for (const Form &activation : getActivations())
          if (activation.gate == op.getScalarKind())
            return fuseGate(rewriter, op, activation);
      });
      if (rewriter.isIdle())
        return;
    }
    // There are rules for what surrounds a softmax.
    normalize(getOperation());
  }
};
} // namespace
