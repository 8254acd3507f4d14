//===- WholeNumbers.h - Floats that hold small integers ---------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_WHOLENUMBERS_H
#define WEFT_LIB_TARGET_CPU_WHOLENUMBERS_H

#include "mlir/IR/Value.h"

namespace mlir::weft::cpu {

/// Returns a limit on the magnitude of `value`'s elements, if they are bytes or
/// whole constants, perhaps less a zero point that is one too.
std::optional<double> findWholeMagnitude(Value value);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_WHOLENUMBERS_H
