//===- KernelCode.h - Generated kernels, from linalg to LLVM IR -*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_KERNELCODE_H
#define WEFT_LIB_TARGET_NATIVE_KERNELCODE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::native {

/// The copy takes `addedCount` more indices, which say what part is its own.
func::FuncOp copyKernel(func::FuncOp kernel, StringRef name,
                        unsigned addedCount);

/// Lowers a module of such copies. `distribute` gets them as `scf.parallel`
/// loops on memrefs. Returns null after reporting an error.
std::unique_ptr<llvm::Module>
translateKernels(ModuleOp module, llvm::LLVMContext &context,
                 function_ref<LogicalResult(ModuleOp)> distribute);

/// Calls one of them on the words of a launch, and on those indices.
void callKernel(
    llvm::IRBuilderBase &b, llvm::Function *body,
    function_ref<llvm::Value *(unsigned word, llvm::Type *)> getWord,
    ArrayRef<llvm::Value *> added);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_KERNELCODE_H
