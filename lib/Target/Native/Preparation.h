//===- Preparation.h - Rewrites that all targets need -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_PREPARATION_H
#define WEFT_LIB_TARGET_NATIVE_PREPARATION_H

#include "weft/Transforms/GraphRewriter.h"

namespace mlir::weft::native {

/// Leaves `op` without positions.
void gatherTables(TensorBuilder &b, RopeOp op);

/// Gives the rows the type f32, f64 or i64, and keeps their order.
void makeSortable(TensorBuilder &b, TopKOp op);

/// Leaves only the shards of what is stored.
void gatherShards(func::FuncOp function);

/// Decomposes each `weft.dequantize` that something other than a kernel reads.
void unpackUnreadWeights(func::FuncOp function);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_PREPARATION_H
