//===- Ranges.cpp - How large values can be shown to get ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Ranges.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

void weft::readAsF32(Operation *op, function_ref<void(ArrayRef<float>)> visit) {
  MappedFile stored = findStoredBytes(op->getResult(0));
  Type element = elementOf(op->getResult(0));
  size_t width = getByteWidth(element);
  forEachWindow(stored ? stored->getBuffer() : "", [&](StringRef bytes) {
    constexpr size_t most = 4096;
    for (float floats[most]; !bytes.empty();
         bytes = bytes.substr(most * width)) {
      MutableArrayRef<float> some(floats, std::min(most, bytes.size() / width));
      readFloats(bytes.data(), element, some);
      visit(some);
    }
  });
}

static double findLargest(Operation *op) {
  float largest = 0;
  readAsF32(op, [&](ArrayRef<float> numbers) {
    for (float number : numbers)
      if (float magnitude = std::abs(number);
          magnitude > largest && magnitude < HUGE_VALF)
        largest = magnitude;
  });
  return largest;
}

/// Returns the largest Euclidean length among the slices along `axis`.
static double findLongest(Operation *matrix, int64_t axis) {
  ArrayRef<int64_t> shape = typeOf(matrix->getResult(0)).getShape();
  std::vector<double> squares(shape[axis]);
  int64_t place[] = {0, 0};
  readAsF32(matrix, [&, columns = shape[1]](ArrayRef<float> numbers) {
    for (double number : numbers) {
      squares[place[axis]] += std::abs(number) < HUGE_VAL ? number * number : 0;
      if (++place[1] == columns) {
        place[1] = 0;
        ++place[0];
      }
    }
  });
  return squares.empty() ? 0 : std::sqrt(*llvm::max_element(squares));
}

double RangeAnalysis::getProductReach(Value input, Value weight,
                                      int64_t outputAxis) {
  while (isa_and_present<TransposeOp>(weight.getDefiningOp()) ||
         isFloatCast(weight.getDefiningOp())) {
    if (auto transpose = weight.getDefiningOp<TransposeOp>())
      outputAxis = transpose.getPermutation()[outputAxis];
    weight = weight.getDefiningOp()->getOperand(0);
  }
  bool isStored =
      isa_and_present<ConstantOp, WeightOp>(weight.getDefiningOp()) &&
      rankOf(weight) == 2 && !elementOf(weight).isF64();
  return getReach(input) *
         (isStored ? findLongest(weight.getDefiningOp(), outputAxis)
                   : getReach(weight));
}

double RangeAnalysis::computeElementwise(ElementwiseOp op) {
  using Kind = ScalarKind;
  Value last = op->getOperands().back();
  double lhs = getReach(op->getOperand(0)), rhs = getReach(last);
  std::optional<double> constant = getSplat(last);
  switch (op.getScalarKind()) {
  case Kind::Sin:
  case Kind::Cos:
  case Kind::Tanh:
  case Kind::Erf:
  case Kind::Sigmoid:
    return 1;
  case Kind::Neg:
  case Kind::Abs:
  case Kind::Floor:
  case Kind::Round:
  case Kind::Gelu:
  case Kind::GeluTanh:
  case Kind::Silu:
    return lhs;
  case Kind::Cast:
    return isa<FloatType>(elementOf(last)) ? lhs : 1;
  case Kind::Exp:
    // A difference is there to keep the exponential small.
    return isa_and_present<SubOp, NegOp>(last.getDefiningOp()) ? 1
                                                               : std::exp(lhs);
  case Kind::Sqrt:
    return std::sqrt(lhs);
  case Kind::Add:
  case Kind::Sub:
    // Independent terms add up as their squares do.
    return std::hypot(lhs, rhs);
  case Kind::Mul:
    return lhs * rhs;
  case Kind::Div:
    return constant && *constant != 0 ? lhs / std::abs(*constant) : 0;
  case Kind::Pow:
    return constant > 0.0 ? std::pow(lhs, *constant) : 0;
  case Kind::Min:
  case Kind::Max:
    // A bound that is far out is there for the values that reach it.
    return constant && (*constant < 0) == isa<MaxOp>(op) && *constant != 0
               ? std::min(lhs, std::abs(*constant))
               : std::max(lhs, rhs);
  case Kind::Select:
    return std::max(getReach(op->getOperand(1)), rhs);
  default:
    return 0;
  }
}

double RangeAnalysis::compute(Operation *op) {

  auto getRoot = [](int64_t count) {
    return std::sqrt(std::max<int64_t>(count, 1));
  };

  return llvm::TypeSwitch<Operation *, double>(op)
      .Case<ConstantOp, WeightOp>([&](auto) { return findLargest(op); })
      .Case([&](ElementwiseOp each) { return computeElementwise(each); })
      .Case([&](PrecisionOp each) { return each.estimateReach(*this); })
      .Case([&](MatmulOp matmul) {
        // Probabilities weigh their terms, and do not pile them up.
        bool weighs = skipWidening(matmul.getLhs()).getDefiningOp<SoftmaxOp>();
        return getReach(matmul.getLhs()) * getReach(matmul.getRhs()) *
               (weighs ? 1
                       : getRoot(matmul.getLhs().getType().getShape().back()));
      })
      .Default([&](Operation *) { return detail::getLargestReach(op, *this); });
}

RangeAnalysis::RangeAnalysis(func::FuncOp function) {
  auto isFollowed = [](Value value) {
    Type element = getElementTypeOrSelf(value);
    return isa<FloatType>(element) && !element.isF64();
  };
  for (Value input : function.getArguments())
    reaches[input] = isFollowed(input);
  function.walk([&](Operation *op) {
    for (Value result : op->getResults()) {
      if (!hasShapeRule(op) || !isFollowed(result))
        continue;
      double reach =
          std::min<double>(compute(op), std::numeric_limits<float>::max());
      reaches[result] = reach;
    }
  });
}
