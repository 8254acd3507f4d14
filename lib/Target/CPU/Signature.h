//===- Signature.h - What a compiled model says of itself -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_SIGNATURE_H
#define WEFT_LIB_TARGET_CPU_SIGNATURE_H

#include "weft/Dialect/Ops.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::cpu {

/// A global without a name is private.
llvm::Constant *addGlobal(llvm::Module &module, llvm::Constant *value,
                          StringRef name = "");
llvm::Constant *addText(llvm::Module &module, StringRef text);

/// Defines `weftSignature`.
void emitSignature(func::FuncOp function, StringRef features,
                   llvm::Module &module);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_SIGNATURE_H
