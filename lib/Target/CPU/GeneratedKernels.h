//===- GeneratedKernels.h - From linalg to the CPU's code -------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_GENERATEDKERNELS_H
#define WEFT_LIB_TARGET_CPU_GENERATEDKERNELS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::cpu {

/// Returns a module that has a `Kernel` of weft/Runtime/CPU.h for each kernel
/// of `program`, by its name, or null after reporting an error. Sines and
/// cosines are calls to libm, unless `expandsSines` is set.
std::unique_ptr<llvm::Module> translateKernels(ModuleOp program,
                                               llvm::LLVMContext &context,
                                               bool expandsSines);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_GENERATEDKERNELS_H
