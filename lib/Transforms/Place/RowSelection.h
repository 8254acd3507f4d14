//===- RowSelection.h - Positions before the head -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_ROWSELECTION_H
#define WEFT_LIB_TRANSFORMS_PLACE_ROWSELECTION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft {

/// Where only some positions of the logits are read, picks them from the input
/// of the head instead.
void selectRowsBeforeHeads(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_ROWSELECTION_H
