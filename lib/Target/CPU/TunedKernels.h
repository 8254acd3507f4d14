//===- TunedKernels.h - When the runtime's kernels are used -----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_TUNEDKERNELS_H
#define WEFT_LIB_TARGET_CPU_TUNEDKERNELS_H

#include "Packing.h"
#include "weft/Exec/Lowering.h"

namespace mlir::weft::cpu {

/// How a dispatch reads a weight: packed in panels, the same with two depths in
/// a word, packed with its scales, or as it lies.
inline constexpr llvm::StringLiteral panelsLayout = "panels",
                                     pairsLayout = "pairs",
                                     quantizedLayout = "quantized",
                                     stridedLayout = "strided";
/// An attention joins its past and its new keys and values as it reads them.
inline constexpr llvm::StringLiteral joinedLayout = "joined";

/// Marks a `weft.fake_quantize` that leaves whole numbers as they are: those
/// from -128 to 127, or without a byte dot product from -255 to 255. Also marks
/// a `weft.conv` of casts from i16 whose sums fit i32.
inline constexpr llvm::StringLiteral wholeAttrName = "cpu.whole";

/// Any other composite op is decomposed.
bool hasKernel(CompositeOp op);

SmallVector<std::unique_ptr<exec::DispatchRules>>
getDispatchRules(ArrayRef<func::FuncOp> functions, VectorUnit unit, bool tuned);

/// Rounds the rows of a matrix to 8 bits. The view's stride counts bytes, and
/// what is common to the rows starts its buffer.
exec::View roundRows(exec::Lowering &lowering, const exec::View &input,
                     int64_t block, double threshold, bool isWhole = false,
                     bool hasResidues = false);

/// These launch a dispatch's kernels, and bind its results.
void lowerExperts(exec::Lowering &lowering, MoeOp op, VectorUnit unit);
void lowerStateKernel(exec::Lowering &lowering, Operation *op);
void lowerTunedKernel(exec::Lowering &lowering, const exec::Dispatch &dispatch,
                      VectorUnit unit);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_TUNEDKERNELS_H
