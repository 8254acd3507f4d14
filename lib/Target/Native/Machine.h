//===- Machine.h - From LLVM IR to machine code -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_MACHINE_H
#define WEFT_LIB_TARGET_NATIVE_MACHINE_H

#include "weft/Support/Errors.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::weft::native {

/// Without a `cpu` it is this host's.
Expected<std::unique_ptr<llvm::TargetMachine>>
createMachine(StringRef cpu, StringRef foreignTriple = {});

/// `pipeline` is in the syntax of LLVM's `opt`.
void optimize(llvm::Module &module, llvm::TargetMachine &machine,
              StringRef pipeline);
std::string emitCode(llvm::Module &module, llvm::TargetMachine &machine,
                     llvm::CodeGenFileType type);
/// Does both, for a host.
std::string emitObject(llvm::Module &module, llvm::TargetMachine &machine);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_MACHINE_H
