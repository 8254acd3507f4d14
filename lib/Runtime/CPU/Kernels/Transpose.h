//===- Transpose.h - Transposition in registers ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_TRANSPOSE_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_TRANSPOSE_H

#include "Vector.h"
#include <utility>

namespace mlir::weft::runtime {

/// Takes turns between the lower or the upper halves of two vectors.
template <int Half, int... Lanes>
inline Floats interleave(Floats first, Floats second,
                         std::integer_sequence<int, Lanes...>) {
  return __builtin_shufflevector(
      first, second, (Lanes % 2 * lanes + Half * lanes / 2 + Lanes / 2)...);
}

/// Calls `write(i, column)` for each column of the vectors that `read(i)`
/// gives.
template <typename Reader, typename Writer>
__attribute__((always_inline)) inline void transposeSquare(Reader read,
                                                           Writer write) {
  Floats rows[lanes], next[lanes];
#pragma unroll
  for (int i = 0; i < lanes; ++i)
    rows[i] = read(i);
#pragma unroll
  for (int round = 1; round < lanes; round *= 2) {
#pragma unroll
    for (int i = 0; i < lanes / 2; ++i) {
      constexpr auto all = std::make_integer_sequence<int, lanes>();
      next[2 * i] = interleave<0>(rows[i], rows[i + lanes / 2], all);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + lanes / 2], all);
    }
#pragma unroll
    for (int i = 0; i < lanes; ++i)
      rows[i] = next[i];
  }
#pragma unroll
  for (int i = 0; i < lanes; ++i)
    write(i, rows[i]);
}

/// Returns in lane i the sum of the lanes of `rows[i]`, which it overwrites.
__attribute__((always_inline)) inline Floats sumEach(Floats (&rows)[lanes]) {
  constexpr auto all = std::make_integer_sequence<int, lanes>();
#pragma unroll
  for (int half = lanes / 2; half > 0; half /= 2)
#pragma unroll
    for (int i = 0; i < half; ++i)
      rows[i] = interleave<0>(rows[i], rows[i + half], all) +
                interleave<1>(rows[i], rows[i + half], all);
  return rows[0];
}

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_TRANSPOSE_H
