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

/// Leaves only primitives and, if `tuned`, the composite ops that have kernels:
/// f32 linears without a bias, norms, attentions, ropes without positions,
/// embeddings whose table is quantised or a linear's weight, and the narrow
/// operands of those linears and embeddings.
void prepare(func::FuncOp function, const TiedTables &tied, VectorUnit unit,
             bool tuned);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_PREPARE_H
