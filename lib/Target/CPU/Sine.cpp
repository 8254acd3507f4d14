//===- Sine.cpp - Sines and cosines that vectorise ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::weft;

/// These add up to 1 / 2π. All but the last have 29 bits, so that their
/// products with an f32 are exact in f64.
static constexpr double turnsPerRadian[] = {0x1.45f306dp-3, 0x1.9391054p-32,
                                            0x1.4fe13abp-61, 0x1.d1f534dp-90,
                                            0x1.b81b6c52b3279p-119};

/// The Taylor series up to this power is within 1e-9 for a quarter turn.
static constexpr int lastPower = 13;

template <typename OpType>
static LogicalResult expand(OpType op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  constexpr auto mayFuse = arith::FastMathFlags::contract;
  auto constant = [&](double number) -> Value {
    return arith::ConstantOp::create(b, b.getF64FloatAttr(number));
  };
  auto add = [&](Value lhs, Value rhs) -> Value {
    return arith::AddFOp::create(b, lhs, rhs, mayFuse);
  };
  auto multiply = [&](Value lhs, Value rhs) -> Value {
    return arith::MulFOp::create(b, lhs, rhs, mayFuse);
  };
  auto dropWhole = [&](Value turns) -> Value {
    return arith::SubFOp::create(b, turns, math::RoundEvenOp::create(b, turns));
  };

  // The sign comes last, so that the sine of -0 keeps it.
  Value angle = arith::ExtFOp::create(b, b.getF64Type(), op.getOperand());
  Value size = math::AbsFOp::create(b, angle);
  constexpr bool isSine = std::is_same_v<OpType, math::SinOp>;
  Value turns = constant(isSine ? 0 : 0.25);
  for (double part : ArrayRef(turnsPerRadian).drop_back())
    turns = add(turns, dropWhole(multiply(size, constant(part))));
  turns = dropWhole(
      add(turns, multiply(size, constant(ArrayRef(turnsPerRadian).back()))));

  // The second quarter of a turn mirrors the first.
  Value near = math::AbsFOp::create(b, turns),
        far = arith::SubFOp::create(b, constant(0.5), near);
  near = arith::SelectOp::create(
      b, arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, far, near), far,
      near);
  turns = math::CopySignOp::create(b, near, turns);

  constexpr double turn = 2 * llvm::numbers::pi;
  SmallVector<double> coefficients = {turn};
  for (int power = 3; power <= lastPower; power += 2)
    coefficients.push_back(-coefficients.back() * turn * turn /
                           (power * (power - 1)));
  Value square = multiply(turns, turns),
        sum = constant(coefficients.pop_back_val());
  for (double coefficient : llvm::reverse(coefficients))
    sum = add(multiply(sum, square), constant(coefficient));
  sum = multiply(sum, turns);
  if (isSine)
    sum = multiply(sum, math::CopySignOp::create(b, constant(1), angle));
  rewriter.replaceOpWithNewOp<arith::TruncFOp>(op, op.getType(), sum);
  return success();
}

void cpu::populateSinePatterns(RewritePatternSet &patterns) {
  patterns.add(expand<math::SinOp>).add(expand<math::CosOp>);
}
