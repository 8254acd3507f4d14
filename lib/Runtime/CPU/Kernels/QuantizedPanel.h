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
        header(reinterpret_cast<const char *>(weight.matrix.data) +
               (panel * layout.getColumnBytes(weight.matrix.sizes[0]) +
                index * layout.getBlockBytes()) *
                   panelWidth) {}

  void advance() { header += layout.getBlockBytes() * panelWidth; }
  const char *getValues() const {
    return header + layout.getHeaderBytes() * panelWidth;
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

  QuantizedLayout layout;
  const char *header;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_QUANTIZEDPANEL_H
