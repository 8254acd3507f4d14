//===- QuantizedPanel.h - Reading narrow weights --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_QUANTIZEDPANEL_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_QUANTIZEDPANEL_H

#include "Microkernel.h"

namespace mlir::weft::runtime {

/// Stands for E4M3 where the bits of an integer are expected.
inline constexpr int floatBits = -8;

inline Floats widenE4M3(Ints code) {
  Floats size =
      __builtin_bit_cast(Floats, (code << 20 & 0x7f << 20) + (120 << 23));
  // A subnormal has no leading 1.
  Floats subnormal = size * 2 - 0x1p-6f;
  size = subnormal < size ? subnormal : size;
  return __builtin_bit_cast(Floats, __builtin_bit_cast(Ints, size) |
                                        (code << 24 & INT32_MIN));
}

/// One block of one panel.
struct QuantizedBlock {
  QuantizedBlock(const Weight &weight, int64_t panel, int64_t index)
      : layout(weight.layout),
        isOfLargeMatrix(weight.matrix.sizes[0] * weight.matrix.sizes[1] >=
                        1 << 21),
        header(reinterpret_cast<const char *>(weight.matrix.data) +
               (panel * layout.getColumnBytes(weight.matrix.sizes[0]) +
                index * layout.getBlockBytes()) *
                   panelWidth) {}

  void advance() { header += layout.getBlockBytes() * panelWidth; }
  const char *getValues() const {
    return header + layout.getHeaderBytes() * panelWidth;
  }

  /// Fetches as many bytes as a row of values has, some way beyond `place`.
  void fetchAhead(const char *place) const {
    constexpr uintptr_t line = 64, page = 4096, window = memoryStreams * page;
    auto start =
        reinterpret_cast<uintptr_t>(place) & -uintptr_t(panelWidth * 4);
    // The lines of a window are taken from its pages in turn, which makes each
    // page a stream. In a small matrix, too much would lie beyond the end.
    uintptr_t number = start % window / line;
    uintptr_t spread = start / window * window + window +
                       number % memoryStreams * page +
                       number / memoryStreams * line;
    const char *first =
        place + (isOfLargeMatrix ? spread - reinterpret_cast<uintptr_t>(place)
                                 : streamDistance);
    for (int i = 0; i < panelWidth * 4 / static_cast<int>(line); ++i)
      __builtin_prefetch(first + i * (isOfLargeMatrix ? page : line), /*rw=*/0,
                         /*locality=*/2);
  }

  Floats getScales(int vector) const {
    using Halves = _Float16 __attribute__((ext_vector_type(lanes)));
    return layout.hasHalfScales
               ? __builtin_convertvector(
                     load<Halves>(header + vector * sizeof(Halves)), Floats)
               : load(header + vector * sizeof(Floats));
  }
  Floats getZeroPoints(int vector) const {
    return layout.hasZeroPoints
               ? load(header + layout.getScaleBytes() * panelWidth +
                      vector * sizeof(Floats))
               : Floats(layout.zero);
  }

  /// Returns the weights at one depth of the block.
  Floats read(int64_t depth, int vector) const {
    int bits = layout.bits, place = depth * bits % 32 >> __builtin_ctz(bits);
    Ints words = load<Ints>(getValues() + depth * bits / 32 * panelWidth * 4 +
                            vector * sizeof(Ints));
    Ints code = words >> (place % 4 * 8 + place / 4 * bits) & ((1 << bits) - 1);
    return (layout.isFloat ? widenE4M3(code)
                           : __builtin_convertvector(code, Floats) -
                                 getZeroPoints(vector)) *
           getScales(vector);
  }

  /// Returns the weight at one depth of the block, before it is scaled.
  float readUnscaled(int64_t depth, int64_t column, float zero) const {
    int bits = layout.bits, place = depth * bits % 32 >> __builtin_ctz(bits);
    auto word = load<uint32_t>(getValues() +
                               (depth * bits / 32 * panelWidth + column) * 4);
    uint32_t code =
        word >> (place % 4 * 8 + place / 4 * bits) & ((1 << bits) - 1);
    return layout.isFloat ? widenE4M3(code) : code - zero;
  }

  QuantizedLayout layout;
  bool isOfLargeMatrix;
  const char *header;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_QUANTIZEDPANEL_H
