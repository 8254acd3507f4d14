//===- QuantizedPanels.h - Quantised weights, packed in panels --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_QUANTIZEDPANELS_H
#define WEFT_LIB_TARGET_CPU_QUANTIZEDPANELS_H

#include "../Native/QuantizedMatrix.h"
#include "Packing.h"

namespace mlir::weft::cpu {

PackedWeight packQuantized(exec::Lowering &lowering,
                           const QuantizedMatrix &matrix, VectorUnit unit);
/// Writes one rank's bytes of what that has made.
void writeQuantized(exec::PackOp op, int64_t shard, raw_ostream &stream);

/// Returns true if nothing but the kernels reads the result of `op`.
bool staysRounded(FakeQuantizeOp op);

/// Returns how many activations share a scale in the kernels.
int64_t getRoundingBlock(FakeQuantizeOp op);
int64_t getRoundingBlock(uint64_t block, int64_t depth);

/// Returns true if `matrix` can be multiplied with integers in such blocks.
bool takesIntegers(const QuantizedMatrix &matrix, int64_t block);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_QUANTIZEDPANELS_H
