//===- Numbers.cpp - Reading and rounding stored numbers ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Weights/Numbers.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"
#include <cmath>

using namespace mlir;
using namespace mlir::weft;

uint16_t weft::roundToBF16(float number) {
  auto bits = llvm::bit_cast<uint32_t>(number);
  return (std::isnan(number) ? bits | 0x400000
                             : bits + 0x7fff + (bits >> 16 & 1)) >>
         16;
}

/// Rounds a magnitude that the narrow type can hold.
template <int Mantissa, int Bias>
static uint32_t roundMagnitude(float magnitude) {
  constexpr int dropped = 23 - Mantissa;
  auto bits = llvm::bit_cast<uint32_t>(magnitude);
  if (bits < (128 - Bias) << 23) {
    // Beside this number, an f32 is as finely spaced as the subnormals are.
    constexpr uint32_t anchor = (128 - Bias + dropped) << 23;
    return llvm::bit_cast<uint32_t>(magnitude + llvm::bit_cast<float>(anchor)) -
           anchor;
  }
  bits -= (127 - Bias) << 23;
  return (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

template <int Mantissa, int Bias>
static float widenMagnitude(uint32_t code) {
  auto number =
      llvm::bit_cast<float>((code << (23 - Mantissa)) + ((127 - Bias) << 23));
  // A subnormal has no leading 1.
  return std::min(number,
                  2 * number - llvm::bit_cast<float>((128 - Bias) << 23));
}

uint16_t weft::roundToF16(float number) {
  uint16_t sign = std::signbit(number) << 15;
  if (!(std::abs(number) < 65520))
    return sign | (std::isnan(number) ? 0x7e00 : 0x7c00);
  return sign | roundMagnitude<10, 15>(std::abs(number));
}

static float widenF16(uint16_t bits) {
  uint32_t code = bits & 0x7fff;
  float magnitude = code < 0x7c00    ? widenMagnitude<10, 15>(code)
                    : code == 0x7c00 ? HUGE_VALF
                                     : NAN;
  return bits >> 15 ? -magnitude : magnitude;
}

uint8_t weft::roundToE4M3(float number) {
  return std::signbit(number) << 7 |
         roundMagnitude<3, 7>(std::min(std::abs(number), 448.f));
}

float weft::widenE4M3(uint8_t bits) {
  uint32_t code = bits & 0x7f;
  float magnitude = code == 0x7f ? NAN : widenMagnitude<3, 7>(code);
  return bits >> 7 ? -magnitude : magnitude;
}

void weft::readFloats(const char *bytes, Type element,
                      MutableArrayRef<float> numbers, int64_t stride) {
  auto readAll = [&](auto stored, auto widen) {
    for (float &number : numbers) {
      std::memcpy(&stored, bytes, sizeof(stored));
      number = widen(stored);
      bytes += stride * sizeof(stored);
    }
  };
  if (element.isF32())
    readAll(0.f, [](float number) { return number; });
  else if (element.isF64())
    readAll(0., [](double number) { return number; });
  else if (element.isF16())
    readAll(uint16_t(), widenF16);
  else
    readAll(uint16_t(),
            [](uint32_t bits) { return llvm::bit_cast<float>(bits << 16); });
}

std::string weft::packFields(StringRef fields, unsigned bits) {
  std::string bytes(llvm::divideCeil(fields.size() * bits, 8), 0);
  for (size_t i = 0; i < fields.size(); ++i) {
    unsigned word = (fields[i] & ((1 << bits) - 1)) << i * bits % 8;
    bytes[i * bits / 8] |= word;
    if (word >> 8)
      bytes[i * bits / 8 + 1] |= word >> 8;
  }
  return bytes;
}
