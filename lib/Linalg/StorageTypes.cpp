//===- StorageTypes.cpp - Casts of narrow types ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StorageTypes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// A sign, an exponent and a mantissa in at most 8 bits.
struct Minifloat {
  explicit Minifloat(FloatType type)
      : semantics(type.getFloatSemantics()), sign(1 << (type.getWidth() - 1)),
        mantissa(APFloat::semanticsPrecision(semantics) - 1),
        lowestExponent(APFloat::semanticsMinExponent(semantics)),
        largest(getCode(APFloat::getLargest(semantics))),
        hasInfinity(APFloat::semanticsHasInf(semantics)) {
    if (APFloat::semanticsHasNaN(semantics))
      nan = getCode(APFloat::getQNaN(semantics));
  }
  static int32_t getCode(const APFloat &number) {
    return number.bitcastToAPInt().getZExtValue();
  }
  /// What an f32's exponent field is ahead by, in place above the mantissa.
  int32_t getBiasGap() const { return (126 + lowestExponent) << mantissa; }

  const llvm::fltSemantics &semantics;
  int32_t sign, mantissa, lowestExponent, largest;
  bool hasInfinity;
  /// If this is `sign`, there is no negative zero.
  std::optional<int32_t> nan;
};

/// Arithmetic on the bits of f32s.
struct Bits {
  template <typename OpType>
  Value apply(Value x, int32_t y) {
    return OpType::create(b, x, number(y));
  }
  Value number(int32_t value) {
    return arith::ConstantIntOp::create(b, value, 32);
  }
  Value real(float value) {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
  }
  Value ifAbove(Value x, int32_t limit, Value yes, Value no) {
    return choose(arith::CmpIPredicate::ugt, x, limit, yes, no);
  }
  Value ifEqual(Value x, int32_t y, Value yes, Value no) {
    return choose(arith::CmpIPredicate::eq, x, y, yes, no);
  }
  Value choose(arith::CmpIPredicate test, Value x, int32_t y, Value yes,
               Value no) {
    return arith::SelectOp::create(
        b, arith::CmpIOp::create(b, test, x, number(y)), yes, no);
  }
  Value fromReal(Value x) {
    return arith::BitcastOp::create(b, b.getI32Type(), x);
  }
  Value toReal(Value x) {
    return arith::BitcastOp::create(b, b.getF32Type(), x);
  }

  ImplicitLocOpBuilder &b;
};
} // namespace

static constexpr int32_t wideMantissa = 23, wideInfinity = 0x7f800000,
                         wideNan = 0x7fc00000, halfSmallestNormal = 0x400000;

static Value decode(Bits bits, Minifloat type, Value code) {
  ImplicitLocOpBuilder &b = bits.b;
  Value size = bits.apply<arith::AndIOp>(code, type.sign - 1);
  Value normal = bits.apply<arith::ShLIOp>(
      bits.apply<arith::AddIOp>(size, type.getBiasGap()),
      wideMantissa - type.mantissa);
  Value steps = arith::SIToFPOp::create(b, b.getF32Type(), size);
  Value subnormal = bits.fromReal(arith::MulFOp::create(
      b, steps, bits.real(std::ldexp(1, type.lowestExponent - type.mantissa))));
  Value wide = bits.ifAbove(size, (1 << type.mantissa) - 1, normal, subnormal);
  wide = bits.ifAbove(size, type.largest, bits.number(wideNan), wide);
  if (type.hasInfinity)
    wide =
        bits.ifEqual(size, type.largest + 1, bits.number(wideInfinity), wide);
  if (type.nan == type.sign)
    wide = bits.ifEqual(code, type.sign, bits.number(wideNan), wide);
  Value sign = bits.apply<arith::AndIOp>(code, type.sign);
  sign = bits.apply<arith::ShLIOp>(sign, 31 - llvm::Log2_32(type.sign));
  return arith::OrIOp::create(b, wide, sign);
}

static Value encode(Bits bits, Minifloat type, Value wide) {
  ImplicitLocOpBuilder &b = bits.b;
  int32_t dropped = wideMantissa - type.mantissa;
  Value size = bits.apply<arith::AndIOp>(wide, INT32_MAX);
  Value isOdd =
      bits.apply<arith::AndIOp>(bits.apply<arith::ShRUIOp>(size, dropped), 1);
  Value normal = bits.apply<arith::AddIOp>(
      arith::AddIOp::create(b, size, isOdd), (1 << (dropped - 1)) - 1);
  normal = bits.apply<arith::SubIOp>(
      bits.apply<arith::ShRUIOp>(normal, dropped), type.getBiasGap());
  // Beside this number, an f32 is as finely spaced as the subnormals are.
  float anchor = std::ldexp(1, type.lowestExponent + dropped);
  Value subnormal =
      bits.apply<arith::SubIOp>(bits.fromReal(arith::AddFOp::create(
                                    b, bits.toReal(size), bits.real(anchor))),
                                llvm::bit_cast<int32_t>(anchor));
  Value code = bits.ifAbove(size, (127 + type.lowestExponent) << wideMantissa,
                            normal, subnormal);

  int32_t overflow =
      type.hasInfinity ? type.largest + 1 : type.nan.value_or(type.largest);
  code = bits.ifAbove(code, type.largest, bits.number(overflow), code);
  code = bits.ifAbove(size, wideInfinity,
                      bits.number(type.nan.value_or(type.sign)), code);
  Value sign =
      bits.ifAbove(wide, INT32_MAX, bits.number(type.sign), bits.number(0));
  if (type.nan == type.sign)
    sign = bits.ifEqual(code, 0, code, sign);
  return arith::OrIOp::create(b, code, sign);
}

static Value decodePower(Bits bits, Value code) {
  Value wide = bits.apply<arith::ShLIOp>(code, wideMantissa);
  wide = bits.ifEqual(code, 0, bits.number(halfSmallestNormal), wide);
  return bits.ifEqual(code, UINT8_MAX, bits.number(wideNan), wide);
}

static Value encodePower(Bits bits, Value wide) {
  Value size = bits.apply<arith::AndIOp>(wide, INT32_MAX);
  Value code = bits.apply<arith::ShRUIOp>(
      bits.apply<arith::AddIOp>(size, (1 << wideMantissa) - 1), wideMantissa);
  code = bits.apply<arith::MinUIOp>(code, UINT8_MAX);
  return bits.ifAbove(size, halfSmallestNormal, code, bits.number(0));
}

Value weft::emitDecode(ImplicitLocOpBuilder &b, Type element, Value byte) {
  if (auto integer = dyn_cast<IntegerType>(element)) {
    Value spare = arith::ConstantIntOp::create(b, 8 - integer.getWidth(), 8);
    Value high = arith::ShLIOp::create(b, byte, spare);
    return integer.isUnsigned() ? Value(arith::ShRUIOp::create(b, high, spare))
                                : arith::ShRSIOp::create(b, high, spare);
  }
  Bits bits{b};
  Value code = arith::ExtUIOp::create(b, b.getI32Type(), byte);
  return bits.toReal(
      isa<Float8E8M0FNUType>(element)
          ? decodePower(bits, code)
          : decode(bits, Minifloat(cast<FloatType>(element)), code));
}

Value weft::emitEncode(ImplicitLocOpBuilder &b, Type element, Value number) {
  if (auto integer = dyn_cast<IntegerType>(element))
    return arith::AndIOp::create(
        b, number,
        arith::ConstantIntOp::create(b, (1 << integer.getWidth()) - 1, 8));
  Bits bits{b};
  Value wide = bits.fromReal(number);
  return arith::TruncIOp::create(
      b, b.getI8Type(),
      isa<Float8E8M0FNUType>(element)
          ? encodePower(bits, wide)
          : encode(bits, Minifloat(cast<FloatType>(element)), wide));
}
