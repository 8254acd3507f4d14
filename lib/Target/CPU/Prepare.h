//===- Prepare.h - Brings a function into the kernels' terms --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_PREPARE_H
#define WEFT_LIB_TARGET_CPU_PREPARE_H

#include "Packing.h"
#include "TiedTables.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft::cpu {

/// Leaves only primitives and, if `tuned`, the composite ops that have kernels,
/// such as f32 linears without a bias, ropes without positions, convolutions
/// over a line or an image, and embeddings whose table is quantised or a
/// linear's weight. Those linears and embeddings keep their narrow operands.
void prepare(func::FuncOp function, const TiedTables &tied, VectorUnit unit,
             bool tuned);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_PREPARE_H
