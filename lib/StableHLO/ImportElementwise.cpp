//===- ImportElementwise.cpp - Rules for functions of scalars -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Source.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;
using Kind = ScalarKind;

/// Returns true if the operands from `first` on have one type, or are scalars
/// of it.
static bool areAlike(Source &s, size_t first = 0) {
  return llvm::all_of(llvm::drop_begin(s.inputs, first), [&](Value input) {
    return elementOf(input) == elementOf(s.inputs.back()) &&
           !isStorageType(elementOf(input)) &&
           (rankOf(input) == 0 || rankOf(input) == s.getType().getRank());
  });
}

static bool hasFloats(Source &s) {
  return areAlike(s) && isa<FloatType>(elementOf(s.inputs[0]));
}

template <Kind Which, size_t Operands = 1>
static Value mapFloats(Source &s) {
  return hasFloats(s) && s.inputs.size() == Operands ? s.b.map(Which, s.inputs)
                                                     : nullptr;
}

/// On booleans, arithmetic is logic.
template <Kind Which, size_t Operands = 2, Kind OnBooleans = Which>
static Value mapNumbers(Source &s) {
  bool isBoolean = elementOf(s.inputs[0]).isInteger(1);
  if (!areAlike(s) || s.inputs.size() != Operands ||
      (isBoolean && OnBooleans == Which))
    return nullptr;
  return s.b.map(isBoolean ? OnBooleans : Which, s.inputs);
}

template <Kind Which, size_t Operands = 2>
static Value mapBits(Source &s) {
  return areAlike(s) && !hasFloats(s) && s.inputs.size() == Operands
             ? s.b.map(Which, s.inputs)
             : nullptr;
}

/// Applies a formula to the first operand, in f32 or wider.
template <Value (*Formula)(TensorBuilder &, Value)>
static Value compute(Source &s) {
  return hasFloats(s) ? s.b.cast(Formula(s.b, s.b.widen(s.inputs[0])),
                                 elementOf(s.inputs[0]))
                      : nullptr;
}

static Value buildSign(TensorBuilder &b, Value x) {
  Value zero = b.scalarLike(x, 0);
  // Zeros and NaN stay as they are.
  Value rest = elementOf(x).isUnsignedInteger()
                   ? x
                   : b.select(b.lt(x, zero), b.scalarLike(x, -1), x);
  return b.select(b.lt(zero, x), b.scalarLike(x, 1), rest);
}

static Value isFinite(TensorBuilder &b, Value x) {
  return b.lt(b.map(Kind::Abs, x), b.scalarLike(x, HUGE_VAL));
}

static Value buildRsqrt(TensorBuilder &b, Value x) {
  return b.div(b.scalarLike(x, 1), b.map(Kind::Sqrt, x));
}

static Value buildCeil(TensorBuilder &b, Value x) {
  return b.neg(b.map(Kind::Floor, b.neg(x)));
}

static Value buildTan(TensorBuilder &b, Value x) {
  return b.div(b.map(Kind::Sin, x), b.map(Kind::Cos, x));
}

static Value buildCbrt(TensorBuilder &b, Value x) {
  return b.mul(buildSign(b, x), b.map(Kind::Pow, {b.map(Kind::Abs, x),
                                                  b.scalarLike(x, 1.0 / 3)}));
}

static Value roundAwayFromZero(TensorBuilder &b, Value x) {
  Value size = b.map(Kind::Abs, x), whole = b.map(Kind::Floor, size);
  Value isNearerAbove = b.le(b.scalarLike(x, 0.5), b.sub(size, whole));
  return b.mul(buildSign(b, x),
               b.select(isNearerAbove, b.shift(whole, 1), whole));
}

/// Near 0, these two undo the rounding of a number close to 1 by a quotient.
static Value buildLog1p(TensorBuilder &b, Value x) {
  Value sum = b.shift(x, 1), logarithm = b.map(Kind::Log, sum),
        kept = b.shift(sum, -1);
  Value small = b.select(b.eq(kept, b.scalarLike(x, 0)), x,
                         b.mul(logarithm, b.div(x, kept)));
  return b.select(b.lt(x, b.scalarLike(x, 1)), small, logarithm);
}

static Value buildExpm1(TensorBuilder &b, Value x) {
  Value power = b.map(Kind::Exp, x), plain = b.shift(power, -1);
  Value small = b.select(b.eq(plain, b.scalarLike(x, 0)), x,
                         b.mul(plain, b.div(x, b.map(Kind::Log, power))));
  return b.select(b.lt(b.map(Kind::Abs, x), b.scalarLike(x, 0.5)), small,
                  plain);
}

static Value importAtan2(Source &s) {
  if (!hasFloats(s))
    return nullptr;
  TensorBuilder &b = s.b;
  Value y = b.widen(s.inputs[0]), x = b.widen(s.inputs[1]),
        zero = b.scalarLike(x, 0), one = b.scalarLike(x, 1);
  if (getSplat(x) == 1.0)
    return b.map(Kind::Atan, s.inputs[0]);
  // This tells -0 from 0.
  auto isNegative = [&](Value number) {
    return b.map(Kind::Or,
                 {b.lt(number, zero), b.lt(b.div(one, number), zero)});
  };
  Value height = b.map(Kind::Abs, y), width = b.map(Kind::Abs, x);
  Value slope =
      b.select(b.eq(height, width), b.min(height, one), b.div(height, width));
  slope = b.select(b.both(b.eq(height, width), b.lt(zero, height)), one, slope);
  Value angle = b.map(Kind::Atan, slope);
  angle = b.select(isNegative(x),
                   b.sub(b.scalarLike(x, llvm::numbers::pi), angle), angle);
  return b.cast(b.select(isNegative(y), b.neg(angle), angle), s.getElement());
}

/// Returns the operands of the op that gives `value`, if it has this name.
static ValueRange getOperandsOf(StringRef name, Value value) {
  Operation *op = value.getDefiningOp();
  return op && op->getName().stripDialect() == name ? op->getOperands()
                                                    : ValueRange();
}

/// Returns true if each user multiplies `erfc(-x * c)` with x, or a multiple.
static bool isGate(Operation *erfc) {
  ValueRange scaled = getOperandsOf("multiply", erfc->getOperand(0));
  ValueRange x = scaled.empty() ? scaled : getOperandsOf("negate", scaled[0]);
  auto isGated = [&](Value factor) {
    return factor == x[0] ||
           llvm::is_contained(getOperandsOf("multiply", factor), x[0]);
  };
  return !x.empty() && llvm::all_of(erfc->getUsers(), [&](Operation *user) {
    return user->getName().stripDialect() == "multiply" &&
           llvm::any_of(user->getOperands(), isGated);
  });
}

/// 1 - erf loses the far tail, which a GELU only adds to larger numbers.
static Value importErfc(Source &s) {
  if (!hasFloats(s) || !isGate(s.op))
    return nullptr;
  Value x = s.inputs[0];
  // JAX writes a GELU as 0.5 * x * erfc(-x * sqrt(0.5)).
  auto scaled = x.getDefiningOp<MulOp>();
  auto negated = scaled ? scaled.getLhs().getDefiningOp<NegOp>() : nullptr;
  if (!negated || std::abs(getSplat(scaled.getRhs()).value_or(0) -
                           llvm::numbers::inv_sqrt2) > 1e-2)
    return nullptr;
  return s.b.shift(
      s.b.map(Kind::Erf, s.b.mul(negated.getInput(), scaled.getRhs())), 1);
}

/// StableHLO leaves floats beyond an integer's range open. Programs rely on
/// XLA, which saturates them and makes NaN 0.
static Value importConvert(Source &s) {
  TensorBuilder &b = s.b;
  Value result = b.cast(s.inputs[0], s.getElement());
  auto type = dyn_cast<IntegerType>(s.getElement());
  if (!type || type.getWidth() == 1 || !isa<FloatType>(elementOf(s.inputs[0])))
    return result;
  auto getIdentity = [&](Combiner combiner) {
    return b.constant(
        DenseElementsAttr::get(RankedTensorType::get({}, type),
                               Attribute(getIdentityAttr(combiner, type))));
  };
  Value x = b.widen(s.inputs[0]);
  double limit = std::ldexp(1, type.getWidth() - !type.isUnsigned());
  result = b.select(b.eq(x, x), result, b.scalar(type, 0));
  result = b.select(b.le(x, b.scalarLike(x, type.isUnsigned() ? 0 : -limit)),
                    getIdentity(Combiner::Max), result);
  return b.select(b.le(b.scalarLike(x, limit), x), getIdentity(Combiner::Min),
                  result);
}

/// Shifts are products and quotients of unsigned numbers.
template <Kind Which, bool KeepsSign = false>
static Value importShift(Source &s) {
  auto type = dyn_cast<IntegerType>(s.getElement());
  if (!areAlike(s) || !type || type.getWidth() == 1 ||
      elementOf(s.inputs[0]) != type)
    return nullptr;
  TensorBuilder &b = s.b;
  unsigned width = type.getWidth();
  Type bits = b.getBuilder().getIntegerType(width, /*isSigned=*/false);
  auto powers =
      llvm::map_to_vector(llvm::seq(width + 1), [&](unsigned distance) {
        return APInt(width, 1).shl(distance);
      });
  Value distance = b.cast(s.inputs[1], bits), x = b.cast(s.inputs[0], bits);
  distance = b.cast(b.min(distance, b.scalar(bits, width)),
                    b.getBuilder().getI64Type());
  Value factor = b.gather(b.constant(DenseElementsAttr::get(
                              RankedTensorType::get(width + 1, bits), powers)),
                          distance, 0);
  Value isBeyond = b.eq(factor, b.scalar(bits, 0));
  auto shift = [&](Value number) {
    return b.select(isBeyond, factor, b.map(Which, {number, factor}));
  };
  if (!KeepsSign)
    return b.cast(shift(x), type);
  Value isNegative = b.le(b.scalar(bits, std::ldexp(1, width - 1)), x);
  return b.cast(b.select(isNegative, b.negate(shift(b.negate(x))), shift(x)),
                type);
}

static Value importCompare(Source &s) {
  if (!areAlike(s) || s.getCase("compare_type") == "TOTALORDER")
    return nullptr;
  TensorBuilder &b = s.b;
  std::string direction = s.getCase("comparison_direction");
  Value lhs = s.inputs[0], rhs = s.inputs[1];
  if (direction == "EQ" || direction == "NE")
    return direction == "EQ" ? b.eq(lhs, rhs) : b.negate(b.eq(lhs, rhs));
  if (elementOf(lhs).isInteger(1))
    for (Value *side : {&lhs, &rhs})
      *side = b.cast(*side, b.getBuilder().getI8Type());
  if (direction == "GT" || direction == "GE")
    std::swap(lhs, rhs);
  return direction == "LT" || direction == "GT"   ? b.lt(lhs, rhs)
         : direction == "LE" || direction == "GE" ? b.le(lhs, rhs)
                                                  : nullptr;
}

static Value importSelect(Source &s) {
  Value condition = s.inputs[0];
  bool fits = areAlike(s, 1) && elementOf(condition).isInteger(1) &&
              rankOf(condition) <= s.getType().getRank();
  return fits ? s.b.select(condition, s.inputs[1], s.inputs[2]) : nullptr;
}

void hlo::addElementwiseRules(Rules &rules) {
  rules["abs"] = {1, mapNumbers<Kind::Abs, 1>};
  rules["add"] = {2, mapNumbers<Kind::Add, 2, Kind::Or>};
  rules["and"] = {2, mapBits<Kind::And>};
  rules["atan2"] = {2, importAtan2};
  rules["cbrt"] = {1, compute<buildCbrt>};
  rules["ceil"] = {1, compute<buildCeil>};
  rules["chlo.erf"] = {1, mapFloats<Kind::Erf>};
  rules["chlo.erfc"] = {1, importErfc};
  rules["chlo.square"] = {1, [](Source &s) {
                            return hasFloats(s)
                                       ? s.b.mul(s.inputs[0], s.inputs[0])
                                       : Value();
                          }};
  rules["clamp"] = {3, [](Source &s) {
                      return areAlike(s) && !s.getElement().isInteger(1)
                                 ? s.b.clamp(s.inputs[1], s.inputs[0],
                                             s.inputs[2])
                                 : Value();
                    }};
  rules["compare"] = {2, importCompare};
  rules["convert"] = {1, importConvert};
  rules["cosine"] = {1, mapFloats<Kind::Cos>};
  rules["divide"] = {2, mapNumbers<Kind::Div>};
  rules["exponential"] = {1, mapFloats<Kind::Exp>};
  rules["exponential_minus_one"] = {1, compute<buildExpm1>};
  rules["floor"] = {1, mapFloats<Kind::Floor>};
  rules["is_finite"] = {1, [](Source &s) {
                          return hasFloats(s) ? isFinite(s.b, s.inputs[0])
                                              : Value();
                        }};
  rules["log"] = {1, mapFloats<Kind::Log>};
  rules["log_plus_one"] = {1, compute<buildLog1p>};
  rules["logistic"] = {1, mapFloats<Kind::Sigmoid>};
  rules["maximum"] = {2, mapNumbers<Kind::Max, 2, Kind::Or>};
  rules["minimum"] = {2, mapNumbers<Kind::Min, 2, Kind::And>};
  rules["multiply"] = {2, mapNumbers<Kind::Mul, 2, Kind::And>};
  rules["negate"] = {1, mapNumbers<Kind::Neg, 1>};
  rules["not"] = {1, mapBits<Kind::Not, 1>};
  rules["or"] = {2, mapBits<Kind::Or>};
  rules["power"] = {2, mapFloats<Kind::Pow, 2>};
  rules["remainder"] = {2, mapNumbers<Kind::Rem>};
  rules["round_nearest_afz"] = {1, compute<roundAwayFromZero>};
  rules["round_nearest_even"] = {1, mapFloats<Kind::Round>};
  rules["rsqrt"] = {1, compute<buildRsqrt>};
  rules["select"] = {3, importSelect};
  rules["shift_left"] = {2, importShift<Kind::Mul>};
  rules["shift_right_arithmetic"] = {
      2, importShift<Kind::Div, /*KeepsSign=*/true>};
  rules["shift_right_logical"] = {2, importShift<Kind::Div>};
  rules["sign"] = {1, [](Source &s) {
                     return areAlike(s) && !s.getElement().isInteger(1)
                                ? buildSign(s.b, s.inputs[0])
                                : Value();
                   }};
  rules["sine"] = {1, mapFloats<Kind::Sin>};
  rules["sqrt"] = {1, mapFloats<Kind::Sqrt>};
  rules["subtract"] = {2, mapNumbers<Kind::Sub>};
  rules["tan"] = {1, compute<buildTan>};
  rules["tanh"] = {1, mapFloats<Kind::Tanh>};
  rules["xor"] = {2, mapBits<Kind::Xor>};
}
