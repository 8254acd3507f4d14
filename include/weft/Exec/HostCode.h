//===- HostCode.h - The function that makes the launches --------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_HOSTCODE_H
#define WEFT_EXEC_HOSTCODE_H

#include "weft/Exec/Ops.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::exec {

/// Translates a planned host function into a `StretchInfo::run` of
/// weft/Runtime/ABI.h. A kernel is the symbol of its name.
llvm::Function *emitHostCode(func::FuncOp host, llvm::Module &module);

/// Returns how many of the runtime's slots that function reserves.
int64_t countSlots(func::FuncOp host);

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_HOSTCODE_H
