//===- DeviceCode.h - A model's entries, as LLVM IR and as PTX --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CUDA_DEVICECODE_H
#define WEFT_LIB_TARGET_CUDA_DEVICECODE_H

#include "Entries.h"
#include "weft/Support/Errors.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::weft::cuda {

/// Returns a module with a function for each entry that has parts, or null
/// after reporting an error. The runtime's kernels are only declared. With
/// `simulates`, the code is for the host.
std::unique_ptr<llvm::Module> translateEntries(ModuleOp program,
                                               const Entries &entries,
                                               bool simulates,
                                               llvm::LLVMContext &context);

/// Links in those kernels and the mathematical functions, and specialises them.
Expected<std::string> compileToPTX(llvm::Module &code,
                                   llvm::TargetMachine &machine);

} // namespace mlir::weft::cuda

#endif // WEFT_LIB_TARGET_CUDA_DEVICECODE_H
