//===- Scalars.cpp - Scalar functions in arith and math -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StorageTypes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "weft/Linalg/Lowering.h"

using namespace mlir;
using namespace mlir::weft;
using Kind = ScalarKind;

Type weft::getSignlessType(Type element) {
  if (isStorageType(element))
    return IntegerType::get(element.getContext(), 8);

  if (!element.isUnsignedInteger())
    return element;
  return IntegerType::get(element.getContext(),
                          element.getIntOrFloatBitWidth());
}

Value weft::emitConstant(ImplicitLocOpBuilder &b, TypedAttr value) {
  if (isStorageType(value.getType())) {
    auto real = dyn_cast<FloatAttr>(value);
    APInt bits = real ? real.getValue().bitcastToAPInt()
                      : cast<IntegerAttr>(value).getValue();
    value = IntegerAttr::get(b.getI8Type(), bits.zext(8));
  }

  if (auto integer = dyn_cast<IntegerAttr>(value))
    value =
        IntegerAttr::get(getSignlessType(value.getType()), integer.getValue());
  return arith::ConstantOp::create(b, value);
}

static Value emitFloat(ImplicitLocOpBuilder &b, Kind kind, Value x, Value y) {
  auto number = [&](double value) {
    return emitConstant(b, b.getFloatAttr(x.getType(), value));
  };
  auto times = [&](Value lhs, double factor) -> Value {
    return arith::MulFOp::create(b, lhs, number(factor));
  };
  auto plusOne = [&](Value value) -> Value {
    return arith::AddFOp::create(b, value, number(1));
  };
  auto gate = [&](Value sign) -> Value {
    Value half = times(x, 0.5);
    return arith::MulFOp::create(b, half, plusOne(sign));
  };
  auto timesSigmoid = [&](Value factor, Value logit) -> Value {
    Value decay = math::ExpOp::create(b, arith::NegFOp::create(b, logit));
    return arith::DivFOp::create(b, factor, plusOne(decay));
  };
  switch (kind) {
  case Kind::Neg:
    return arith::NegFOp::create(b, x);
  case Kind::Abs:
    return math::AbsFOp::create(b, x);
  case Kind::Exp:
    return math::ExpOp::create(b, x);
  case Kind::Log:
    return math::LogOp::create(b, x);
  case Kind::Sqrt:
    return math::SqrtOp::create(b, x);
  case Kind::Sin:
    return math::SinOp::create(b, x);
  case Kind::Cos:
    return math::CosOp::create(b, x);
  case Kind::Atan:
    return math::AtanOp::create(b, x);
  case Kind::Tanh:
    return math::TanhOp::create(b, x);
  case Kind::Erf:
    return math::ErfOp::create(b, x);
  case Kind::Floor:
    return math::FloorOp::create(b, x);
  case Kind::Round:
    return math::RoundEvenOp::create(b, x);
  case Kind::Sigmoid:
    return timesSigmoid(number(1), x);
  case Kind::Silu:
    return timesSigmoid(x, x);
  case Kind::Gelu:
    return gate(math::ErfOp::create(b, times(x, llvm::numbers::inv_sqrt2)));
  case Kind::GeluTanh: {
    Value bend = plusOne(times(arith::MulFOp::create(b, x, x), 0.044715));
    // 1 + tanh(y) would cancel for a negative y, and is twice sigmoid(2 y).
    Value line = times(x, 2 * std::sqrt(2 / llvm::numbers::pi));
    return timesSigmoid(x, arith::MulFOp::create(b, line, bend));
  }
  case Kind::Add:
    return arith::AddFOp::create(b, x, y);
  case Kind::Sub:
    return arith::SubFOp::create(b, x, y);
  case Kind::Mul:
    return arith::MulFOp::create(b, x, y);
  case Kind::Div:
    return arith::DivFOp::create(b, x, y);
  case Kind::Rem:
    return arith::RemFOp::create(b, x, y);
  case Kind::Pow:
    return math::PowFOp::create(b, x, y);
  case Kind::Min:
    return arith::MinimumFOp::create(b, x, y);
  case Kind::Max:
    return arith::MaximumFOp::create(b, x, y);
  case Kind::Eq:
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x, y);
  case Kind::Lt:
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, x, y);
  case Kind::Le:
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OLE, x, y);
  default:
    llvm_unreachable("the op's verifier allows no floats");
  }
}

template <typename Signed, typename Unsigned>
static Value emitEither(ImplicitLocOpBuilder &b, bool isSigned, Value x,
                        Value y) {
  if (isSigned)
    return Signed::create(b, x, y);
  return Unsigned::create(b, x, y);
}

/// Divisors of 0 and -1 could trap, so their results are made another way.
static Value emitDivision(ImplicitLocOpBuilder &b, Kind kind, bool isSigned,
                          Value x, Value y) {
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, x.getType(), value);
  };
  Value shifted = isSigned ? arith::AddIOp::create(b, y, number(1)) : y;
  Value isSpecial = arith::CmpIOp::create(b, arith::CmpIPredicate::ule, shifted,
                                          number(isSigned));
  Value divisor = arith::SelectOp::create(b, isSpecial, number(1), y);
  if (kind == Kind::Rem)
    return emitEither<arith::RemSIOp, arith::RemUIOp>(b, isSigned, x, divisor);
  Value quotient =
      emitEither<arith::DivSIOp, arith::DivUIOp>(b, isSigned, x, divisor);
  return arith::SelectOp::create(b, isSpecial, arith::MulIOp::create(b, x, y),
                                 quotient);
}

static Value emitInteger(ImplicitLocOpBuilder &b, Kind kind, bool isSigned,
                         Value x, Value y) {
  using Predicate = arith::CmpIPredicate;
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, x.getType(), value);
  };
  switch (kind) {
  case Kind::Neg:
    return arith::SubIOp::create(b, number(0), x);
  case Kind::Abs:
    return isSigned ? math::AbsIOp::create(b, x) : x;
  case Kind::Not:
    return arith::XOrIOp::create(b, x, number(-1));
  case Kind::Add:
    return arith::AddIOp::create(b, x, y);
  case Kind::Sub:
    return arith::SubIOp::create(b, x, y);
  case Kind::Mul:
    return arith::MulIOp::create(b, x, y);
  case Kind::Div:
  case Kind::Rem:
    return emitDivision(b, kind, isSigned, x, y);
  case Kind::Min:
    return emitEither<arith::MinSIOp, arith::MinUIOp>(b, isSigned, x, y);
  case Kind::Max:
    return emitEither<arith::MaxSIOp, arith::MaxUIOp>(b, isSigned, x, y);
  case Kind::And:
    return arith::AndIOp::create(b, x, y);
  case Kind::Or:
    return arith::OrIOp::create(b, x, y);
  case Kind::Xor:
    return arith::XOrIOp::create(b, x, y);
  case Kind::Eq:
    return arith::CmpIOp::create(b, Predicate::eq, x, y);
  case Kind::Lt:
    return arith::CmpIOp::create(b, isSigned ? Predicate::slt : Predicate::ult,
                                 x, y);
  case Kind::Le:
    return arith::CmpIOp::create(b, isSigned ? Predicate::sle : Predicate::ule,
                                 x, y);
  default:
    llvm_unreachable("the op's verifier allows no integers");
  }
}

static bool isSignedInteger(Type element) {
  return element.isSignlessInteger() && !element.isInteger(1);
}

static Value emitCast(ImplicitLocOpBuilder &b, Type source, Type target,
                      Value x) {
  if (source == target)
    return x;
  Type f32 = b.getF32Type();
  auto getCarrier = [&](Type narrow) {
    return isa<FloatType>(narrow) ? f32 : b.getI8Type();
  };
  if (isStorageType(source))
    return emitCast(b, getCarrier(source), target, emitDecode(b, source, x));
  if (isStorageType(target))
    return emitEncode(b, target, emitCast(b, source, getCarrier(target), x));
  // 16-bit floats convert only to and from f32.
  if (source != f32 && target != f32 &&
      (getAccumulatorType(source) != source ||
       getAccumulatorType(target) != target))
    return emitCast(b, f32, target, emitCast(b, source, f32, x));

  Type type = getSignlessType(target);
  bool widens = source.getIntOrFloatBitWidth() < target.getIntOrFloatBitWidth();
  if (target.isInteger(1)) {
    Value zero = emitConstant(b, b.getZeroAttr(x.getType()));
    if (isa<FloatType>(source))
      return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, x, zero);
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, x, zero);
  }
  if (isa<FloatType>(source)) {
    if (isa<FloatType>(target))
      return widens ? Value(arith::ExtFOp::create(b, type, x))
                    : arith::TruncFOp::create(b, type, x);
    if (target.isUnsignedInteger(64))
      return arith::FPToUIOp::create(b, type, x);
    // Not every CPU converts vectors to i64.
    Type wide = b.getIntegerType(target.getIntOrFloatBitWidth() < 32 ? 32 : 64);
    return emitCast(b, wide, target, arith::FPToSIOp::create(b, wide, x));
  }
  if (isa<FloatType>(target))
    return isSignedInteger(source) ? Value(arith::SIToFPOp::create(b, type, x))
                                   : arith::UIToFPOp::create(b, type, x);
  if (!widens)
    return x.getType() == type ? x : arith::TruncIOp::create(b, type, x);
  return isSignedInteger(source) ? Value(arith::ExtSIOp::create(b, type, x))
                                 : arith::ExtUIOp::create(b, type, x);
}

Value weft::emitScalar(ImplicitLocOpBuilder &b, Kind kind, Type source,
                       Type target, ValueRange operands) {
  if (kind == Kind::Select)
    return arith::SelectOp::create(b, operands[0], operands[1], operands[2]);
  if (kind == Kind::Cast)
    return emitCast(b, source, target, operands[0]);
  if (!isa<FloatType>(source))
    return emitInteger(b, kind, isSignedInteger(source), operands.front(),
                       operands.back());

  Type wide = getAccumulatorType(source);
  Value x = emitCast(b, source, wide, operands.front());
  Value y =
      operands.size() == 1 ? x : emitCast(b, source, wide, operands.back());
  Value result = emitFloat(b, kind, x, y);
  return emitCast(b, result.getType(), target, result);
}
