//===- Entry.h - The function that stands for a model ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_ENTRY_H
#define WEFT_DIALECT_ENTRY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/SizeExpr.h"

namespace mlir::weft {

/// Returns the function `main`, or the only one, if all that it takes and gives
/// are tensors. Otherwise reports why not.
FailureOr<func::FuncOp> findEntry(ModuleOp module);

/// Returns the label of the input's axis that `symbol` stands for, or nothing.
StringRef getLabel(const SizeExpr::Atom &symbol);

/// Returns the name of a function's result, or a made-up one.
std::string getOutputName(func::FuncOp function, unsigned index);

} // namespace mlir::weft

#endif // WEFT_DIALECT_ENTRY_H
