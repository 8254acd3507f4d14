//===- Signature.h - What a compiled model says about itself ----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_SIGNATURE_H
#define WEFT_EXEC_SIGNATURE_H

#include "weft/Exec/Program.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::exec {

void moveOptionalInputsLast(func::FuncOp function);

/// Defines `weftSignature` and `weftPlan`, with the host code of each stretch.
/// `features` are what the model needs of its device.
void emitModel(const Program &program, StringRef features,
               llvm::Module &module);

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_SIGNATURE_H
