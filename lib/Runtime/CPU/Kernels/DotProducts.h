//===- DotProducts.h - Sums of products of small integers -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_DOTPRODUCTS_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_DOTPRODUCTS_H

#include "Vector.h"
#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mlir::weft::runtime {

enum class Dot {
  /// The CPU has an instruction for it.
  Native,
  /// Two adjacent products are known to fit 16 bits together.
  SmallPairs,
  General,
};

/// Adds to each lane of `sums` the products of its four bytes in `weights`,
/// which are unsigned and less `bias`, with those of `inputs`, which are
/// signed.
template <int Bits, Dot Kind>
struct DotProduct {
#if defined(__aarch64__)
  static constexpr int bias = Bits == 8 && Kind == Dot::Native ? 128 : 0;
#elif defined(__AVX2__)
  static constexpr int bias = Kind == Dot::General ? 128 : 0;
#else
  static constexpr int bias = 0;
#endif

  static Ints add(Ints sums, Ints weights, Ints inputs) {
    weights ^= static_cast<int32_t>(bias * 0x01010101u);
    if constexpr (Kind == Dot::Native) {
#if defined(__aarch64__)
      asm(".arch_extension dotprod\n sdot %0.4s, %1.16b, %2.16b"
          : "+w"(sums)
          : "w"(weights), "w"(inputs));
      return sums;
#elif WEFT_LANES == 16
      asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
      return sums;
#elif WEFT_LANES == 8
      asm("%{vex%} vpdpbusd %2, %1, %0"
          : "+x"(sums)
          : "x"(weights), "x"(inputs));
      return sums;
#endif
    }
    // In general, two products fit 16 bits only if the weights are at most 128.
#if WEFT_LANES == 16
    __m512i left = __builtin_bit_cast(__m512i, weights),
            right = __builtin_bit_cast(__m512i, inputs);
    if (bias) {
      right = _mm512_mask_sub_epi8(right, _mm512_movepi8_mask(left),
                                   _mm512_setzero_si512(), right);
      left = _mm512_abs_epi8(left);
    }
    return sums + __builtin_bit_cast(
                      Ints, _mm512_madd_epi16(_mm512_maddubs_epi16(left, right),
                                              _mm512_set1_epi16(1)));
#elif WEFT_LANES == 8
    __m256i left = __builtin_bit_cast(__m256i, weights),
            right = __builtin_bit_cast(__m256i, inputs);
    if (bias) {
      right = _mm256_sign_epi8(right, left);
      left = _mm256_abs_epi8(left);
    }
    return sums + __builtin_bit_cast(
                      Ints, _mm256_madd_epi16(_mm256_maddubs_epi16(left, right),
                                              _mm256_set1_epi16(1)));
#else
    using Shorts = int16_t __attribute__((ext_vector_type(2 * lanes)));
    Shorts left = __builtin_bit_cast(Shorts, weights),
           right = __builtin_bit_cast(Shorts, inputs);
    for (Shorts products : {(left & 0xff) * (right << 8 >> 8),
                            (left >> 8 & 0xff) * (right >> 8)}) {
      Ints pairs = __builtin_bit_cast(Ints, products);
      sums += (pairs << 16 >> 16) + (pairs >> 16);
    }
    return sums;
#endif
  }
};

/// Adds to each lane of `sums` the products of its two signed 16-bit halves.
template <Dot Kind>
Ints addShortProducts(Ints sums, Ints left, Ints right) {
#if WEFT_LANES == 16
  if constexpr (Kind == Dot::Native) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
  }
  sums += __builtin_bit_cast(
      Ints, _mm512_madd_epi16(__builtin_bit_cast(__m512i, left),
                              __builtin_bit_cast(__m512i, right)));
  // Otherwise the sums are reassociated, and no longer fit the registers.
  asm("" : "+v"(sums));
#elif WEFT_LANES == 8
  if constexpr (Kind == Dot::Native) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
    return sums;
  }
  sums += __builtin_bit_cast(
      Ints, _mm256_madd_epi16(__builtin_bit_cast(__m256i, left),
                              __builtin_bit_cast(__m256i, right)));
  asm("" : "+x"(sums));
#else
  sums +=
      (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16);
#endif
  return sums;
}

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_DOTPRODUCTS_H
