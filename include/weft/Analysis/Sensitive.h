//===- Sensitive.h - Ops that must not be rounded ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_SENSITIVE_H
#define WEFT_ANALYSIS_SENSITIVE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft {

/// Finds the ops whose rounding a later function would magnify: a sine turns a
/// small share of a large angle into a large error, and a logarithm does that
/// to the small values beside large ones. Each comes with that function's name.
/// `countsIntegers` adds what is cast to integers.
DenseMap<Operation *, StringRef> findSensitiveOps(func::FuncOp function,
                                                  bool countsIntegers);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_SENSITIVE_H
