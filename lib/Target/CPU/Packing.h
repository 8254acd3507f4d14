//===- Packing.h - Weights in the order that kernels read them ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_PACKING_H
#define WEFT_LIB_TARGET_CPU_PACKING_H

#include "../Native/WeightSource.h"
#include "weft/Exec/Lowering.h"

#include "weft/Runtime/CPU.h"

namespace mlir::weft::cpu {
using namespace native;

struct VectorUnit {
  /// Only x86's wide vectors multiply 16-bit integers faster than floats.
  bool hasShortDot() const { return lanes >= 8; }

  int64_t lanes, registers;
  bool hasFastBF16Dot = false, hasByteDot = false;
  /// Whether f32 weights that are exact in 16 bits are stored so.
  bool narrowsExactly = true;
};

runtime::WeightFormat getFormat(Type element);

struct PackedWeight {
  Value buffer;
  /// The depth and the columns, as the kernels count them.
  Shape shape;
  runtime::WeightFormat format;
  runtime::QuantizedLayout layout = {};
};

/// Only a view of a constant, whose sizes and strides are constant, can be
/// packed.
bool hasFixedPlace(const exec::View &view);

/// Packs a [depth, columns] view. An f32 weight whose values are all exact in
/// bf16 is stored so.
PackedWeight packPanels(exec::Lowering &lowering, const exec::View &matrix,
                        VectorUnit unit, bool inPairs);
/// The same for stacks of such matrices, one after another. Each matrix starts
/// a panel, and the shape is that of one.
PackedWeight packStacks(exec::Lowering &lowering, ArrayRef<exec::View> stacks,
                        VectorUnit unit, bool inPairs);

/// Packs an f32 view of [groups, outputs, depth] in blocks of outputs.
Value packFilter(exec::Lowering &lowering, const exec::View &filter);

void writePanels(exec::PackOp op, int64_t shard, raw_ostream &stream);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_PACKING_H
