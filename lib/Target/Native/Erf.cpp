//===- Erf.cpp - A fast error function ------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Erf.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::weft;

/// From here on, erf rounds to 1.
static constexpr float saturation = 3.9f;
/// Below that, erf(x) / x is this minimax quotient of polynomials in x².
static constexpr float numerator[] = {2.06647019e-06f, 0.000285062764f,
                                      0.0037383684f,   0.0526681542f,
                                      0.189667344f,    1.12837911f},
                       denominator[] = {3.827002e-05f, 0.00115738169f,
                                        0.0149143217f, 0.113819174f,
                                        0.501421094f,  1};

static LogicalResult expandErf(math::ErfOp op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto constant = [&](float number) -> Value {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(number));
  };
  Value size = math::AbsFOp::create(b, op.getOperand()),
        square = arith::MulFOp::create(b, size, size);
  auto evaluate = [&](ArrayRef<float> coefficients) {
    constexpr auto mayFuse = arith::FastMathFlags::contract;
    Value sum = constant(coefficients.front());
    for (float next : coefficients.drop_front())
      sum = arith::AddFOp::create(
          b, arith::MulFOp::create(b, sum, square, mayFuse), constant(next),
          mayFuse);
    return sum;
  };
  auto exceeds = [&](Value number, float limit) -> Value {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, number,
                                 constant(limit));
  };
  Value above = arith::MulFOp::create(b, size, evaluate(numerator));
  Value result = arith::DivFOp::create(b, above, evaluate(denominator));
  result = arith::SelectOp::create(b, exceeds(result, 1), constant(1), result);
  result = arith::SelectOp::create(b, exceeds(size, saturation), constant(1),
                                   result);
  rewriter.replaceOpWithNewOp<math::CopySignOp>(op, result, op.getOperand());
  return success();
}

void native::populateErfPattern(RewritePatternSet &patterns) {
  patterns.add(expandErf);
}
