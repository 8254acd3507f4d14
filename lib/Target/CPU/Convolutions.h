//===- Convolutions.h - Kernels and filters for convolutions ----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_CONVOLUTIONS_H
#define WEFT_LIB_TARGET_CPU_CONVOLUTIONS_H

#include "Packing.h"

namespace mlir::weft::cpu {

/// The layout of a filter that holds the factors of Winograd's products.
inline constexpr llvm::StringLiteral winogradLayout = "winograd";

/// The kernels take no other convolution.
inline bool isOverLineOrImage(ConvOp op) {
  return llvm::is_contained({1U, 2U}, op.getStrides().size());
}

/// Returns true if a group has so few outputs that it is best not computed as a
/// product.
bool suitsDirectKernel(ConvOp op);

/// Launches a dispatch's convolution with its epilogue, and returns the result.
exec::View convolve(exec::Lowering &lowering, const exec::Dispatch &dispatch,
                    VectorUnit unit);

void writeWinograd(exec::PackOp op, int64_t shard, raw_ostream &stream);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_CONVOLUTIONS_H
