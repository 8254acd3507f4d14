//===- Cleanup.h - Keeps a function tidy between passes -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_CLEANUP_H
#define WEFT_DIALECT_CLEANUP_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft {

/// Removes dead and repeated ops and orders the rest for a reader: sizes and
/// assumptions as early as they can be, each weight just before its first use.
void tidyUp(func::FuncOp function);

/// Moves a long list of assumptions about the inputs to the function's end, for
/// a reader. `stateAssumptions` and `tidyUp` move them back.
void sinkInputChecks(func::FuncOp function);

/// Replaces small tensors that follow from constants and sizes by those, spells
/// each size canonically, and tidies up. With `keepsParameters`, floats that
/// follow from a tensor that may be learned stay computed.
void foldShapeArithmetic(func::FuncOp function, bool keepsParameters = false);

/// Puts into the types the sizes that have become constant.
void makeSizesStatic(func::FuncOp function);

/// Adds a `weft.assume` for each equality of sizes that an op needs and that
/// nothing states, as in IR that was written by hand.
LogicalResult stateAssumptions(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_DIALECT_CLEANUP_H
