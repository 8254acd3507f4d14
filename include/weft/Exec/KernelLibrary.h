//===- KernelLibrary.h - The kernels that Weft generates --------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_KERNELLIBRARY_H
#define WEFT_EXEC_KERNELLIBRARY_H

#include "weft/Exec/Ops.h"
#include "weft/Exec/View.h"

namespace mlir::weft::exec {

/// Elementwise ops, in order, that one loop nest computes. The last gives the
/// result; without any, the first input is copied.
struct Formula {
  SmallVector<Value> inputs;
  SmallVector<ElementwiseOp> ops;
};

/// Adds each kernel to a module as a function of strided memrefs, in linalg.
/// Equal kernels are kept once, so that repeated layers cost no compile time.
class KernelLibrary {
public:
  explicit KernelLibrary(ModuleOp module) : module(module) {}

  /// `views` are the formula's inputs, which are cast if they have another
  /// type, and then its result. With `isTiled` only their last strides are
  /// fixed in the code.
  std::string addFormula(const Formula &formula, ArrayRef<View> views,
                         bool isTiled);

  /// `views` are the op's tensor operands and then its result. The kernel takes
  /// its index operands after them.
  std::string addPrimitive(SizedOp op, ArrayRef<View> views);

  /// The kernel takes two elements and then their combination, each as a view
  /// of rank 0.
  std::string addCombiner(Combiner combiner, Type element);

private:
  std::string add(ArrayRef<Type> parameters,
                  function_ref<void(ImplicitLocOpBuilder &, ValueRange)> body);

  ModuleOp module;
  llvm::StringMap<std::string> namesByText;
};

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_KERNELLIBRARY_H
