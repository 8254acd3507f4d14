//===- Numbers.h - Reading and rounding stored numbers --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// APFloat does all of this, but too slowly for a model's weights.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_WEIGHTS_NUMBERS_H
#define WEFT_WEIGHTS_NUMBERS_H

#include "mlir/IR/Types.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::weft {

/// These round to the nearest, with ties to even.
uint16_t roundToBF16(float number);
uint16_t roundToF16(float number);
/// What is beyond 448 becomes that. `number` must not be NaN.
uint8_t roundToE4M3(float number);
float widenE4M3(uint8_t bits);

/// Reads `numbers.size()` floats of 16 bits or more, `stride` elements apart.
void readFloats(const char *bytes, Type element, MutableArrayRef<float> numbers,
                int64_t stride = 1);

/// Packs fields of `bits` bits, each the low bits of a byte, lowest first.
std::string packFields(StringRef fields, unsigned bits);
/// Returns field `index` of packed `bytes`.
inline uint8_t readField(const char *bytes, int64_t index, unsigned bits) {
  unsigned shift = index * bits % 8, word = uint8_t(bytes[index * bits / 8]);
  if (shift + bits > 8)
    word |= uint8_t(bytes[index * bits / 8 + 1]) << 8;
  return word >> shift & ((1 << bits) - 1);
}

} // namespace mlir::weft

#endif // WEFT_WEIGHTS_NUMBERS_H
