//===- Experts.h - What the targets' kernels for experts share --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_EXPERTS_H
#define WEFT_LIB_TARGET_NATIVE_EXPERTS_H

#include "QuantizedMatrix.h"

namespace mlir::weft::native {

/// Returns a view of each part of a [experts, depth, columns] stack, if all are
/// fixed parts of constants of one type. Otherwise it returns none.
SmallVector<exec::View, 4> viewStoredStack(exec::Lowering &lowering,
                                           Value stack);

/// Generates the kernel that makes an expert's hidden values of its f32
/// products. It takes views of that `rank`.
std::string addActivation(exec::Lowering &lowering, MoeOp op, int64_t rank);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_EXPERTS_H
