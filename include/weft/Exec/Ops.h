//===- Ops.h - Dispatches, buffers and launches -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_OPS_H
#define WEFT_EXEC_OPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/Ops.h"

#include "weft/Exec/Dialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "weft/Exec/Types.h.inc"

#define GET_OP_CLASSES
#include "weft/Exec/Ops.h.inc"

namespace mlir::weft::exec {

/// These mark the functions that have been lowered.
inline constexpr llvm::StringLiteral hostAttrName = "exec.host",
                                     kernelAttrName = "exec.kernel";
/// The stage that runs a function. Without it, every stage does.
inline constexpr llvm::StringLiteral stageAttrName = "exec.stage";
/// The function that holds the optional inputs' values, in order.
inline constexpr llvm::StringLiteral defaultsName = "defaults";

/// The kernels that every target has.
inline constexpr llvm::StringLiteral generatedKernel = "generated",
                                     copyKernel = "copy";

inline constexpr int64_t bufferAlignment = 64;

/// Returns the functions of `module` that are still on tensors.
SmallVector<func::FuncOp> getTensorFunctions(ModuleOp module);

/// Returns true for an op whose buffer is made when the model is compiled.
inline bool isStored(Operation *op) {
  return isa_and_present<ConstantOp, ShardOp, PackOp>(op);
}
int64_t getStoredSize(Operation *op);
ConstantOp createConstant(OpBuilder &builder, Location loc, ElementsAttr value);

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_OPS_H
