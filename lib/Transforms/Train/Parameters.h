//===- Parameters.h - The weights that train ------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_TRAIN_PARAMETERS_H
#define WEFT_LIB_TRANSFORMS_TRAIN_PARAMETERS_H

#include "Optimizer.h"

namespace mlir::weft {

/// Returns the weights whose names one of `patterns` matches, or without any,
/// all that are no fixed angles, masks or sizes. Fails on a pattern that
/// matches none.
FailureOr<SmallVector<Parameter, 0>>
findParameters(func::FuncOp function, ArrayRef<std::string> patterns);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_TRAIN_PARAMETERS_H
