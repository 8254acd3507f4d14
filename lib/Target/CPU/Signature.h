//===- Signature.h - What a compiled model says of itself -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_SIGNATURE_H
#define WEFT_LIB_TARGET_CPU_SIGNATURE_H

#include "weft/Dialect/Ops.h"
#include "weft/Transforms/Outline.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::cpu {

llvm::Constant *addText(llvm::Module &module, StringRef text);

/// Defines `weftSignature`.
void emitSignature(func::FuncOp function, StringRef features,
                   llvm::Module &module);

/// Returns a copy of a model in which the optional inputs come last.
OwningOpRef<ModuleOp> withOptionalInputsLast(func::FuncOp function);

/// Defines `weftPlan`. `code` has a function for each stretch, or null for one
/// that this library never runs. `defaults` are the offsets of the optional
/// inputs' values among the weights.
void emitPlan(func::FuncOp function, const Outline &outline,
              ArrayRef<llvm::Function *> code, int64_t slots,
              ArrayRef<int64_t> defaults, llvm::Module &module);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_SIGNATURE_H
