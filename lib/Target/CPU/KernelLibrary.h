//===- KernelLibrary.h - Kernels that are generated for a model -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_KERNELLIBRARY_H
#define WEFT_LIB_TARGET_CPU_KERNELLIBRARY_H

#include "Schedule.h"

#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/Ops.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::cpu {

/// Elementwise ops, in order, that one loop nest computes. The last gives the
/// result; without any, the first input is copied.
struct Formula {
  SmallVector<Value> inputs;
  SmallVector<ElementwiseOp> ops;
};

/// Builds each kernel as a function of strided memrefs, through linalg. Equal
/// kernels are kept once, so that repeated layers cost no compile time.
class KernelLibrary {
public:
  explicit KernelLibrary(MLIRContext *context);

  /// `views` are the formula's inputs and then its result. With `isTiled` only
  /// their last strides are fixed in the code.
  std::string addFormula(const Formula &formula, ArrayRef<View> views,
                         bool isTiled);

  /// `views` are the op's tensor operands and then its result. The kernel takes
  /// its index operands after them.
  std::string addPrimitive(SizedOp op, ArrayRef<View> views);

  /// Returns a module in which each name that was given out is a `Kernel` of
  /// weft/Runtime/ABI.h.
  std::unique_ptr<llvm::Module> translate(llvm::LLVMContext &context);

private:
  std::string add(ArrayRef<Type> parameters,
                  function_ref<void(ImplicitLocOpBuilder &, ValueRange)> body);

  OwningOpRef<ModuleOp> module;
  llvm::StringMap<std::string> namesByText;
};

/// The function that a kernel's `Kernel` calls, after unpacking its arguments.
/// Its last parameters are the worker's index, count and address.
inline std::string getBodyName(StringRef kernel) {
  return (kernel + "_body").str();
}

/// Lowers kernels on tensors and memrefs to the LLVM dialect, sharing their
/// loops among the workers.
LogicalResult lowerKernels(ModuleOp module);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_KERNELLIBRARY_H
