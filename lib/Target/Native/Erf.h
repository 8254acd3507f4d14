//===- Erf.h - A fast error function ----------------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_ERF_H
#define WEFT_LIB_TARGET_NATIVE_ERF_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::weft::native {

/// Expands `math.erf` of f32, with a relative error below 4e-7. Upstream's
/// expansion selects among three formulas, and takes twice as long.
void populateErfPattern(RewritePatternSet &patterns);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_ERF_H
