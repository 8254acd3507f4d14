//===- Packing.h - Weights in the order that kernels read them ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_PACKING_H
#define WEFT_LIB_TARGET_CPU_PACKING_H

#include "Schedule.h"

#include "weft/Runtime/ABI.h"

namespace mlir::weft::cpu {

struct VectorUnit {
  int64_t lanes, registers;
  bool hasFastBF16Dot = false, hasByteDot = false;
  /// Whether f32 weights that are exact in 16 bits are stored so.
  bool narrowsExactly = true;
};

runtime::WeightFormat getFormat(Type element);

struct PackedWeight {
  Buffer buffer;
  runtime::WeightFormat format;
  runtime::QuantizedLayout layout = {};
};

/// Packs a [depth, columns] view of `source`, whose sizes and strides are
/// constant. An f32 weight whose values are all exact in bf16 is stored so.
PackedWeight packWeight(const Buffer &source, const View &matrix,
                        VectorUnit unit, bool inPairs);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_PACKING_H
