//===- IntegerConvolutions.h - Quantised convolutions -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_INTEGERCONVOLUTIONS_H
#define WEFT_LIB_TARGET_CPU_INTEGERCONVOLUTIONS_H

#include "Packing.h"

namespace mlir::weft::cpu {

/// Gives each convolution of small whole numbers, or of multiples of them, the
/// fastest kernel that is exact enough. Decomposes what is left in f64. Nothing
/// may simplify the function afterwards.
void convolveIntegers(func::FuncOp function, VectorUnit unit);

/// Returns the i16 tensor that the kernel reads for an operand of a convolution
/// that is marked as whole.
inline Value getIntegers(Value operand) {
  return operand.getDefiningOp<CastOp>().getInput();
}

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_INTEGERCONVOLUTIONS_H
