//===- Sine.h - Sines and cosines that vectorise ----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_SINE_H
#define WEFT_LIB_TARGET_CPU_SINE_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::weft::cpu {

/// Expands `math.sin` and `math.cos` of f32, for angles of any size. Upstream's
/// expansions lose too much on the large angles of late positions.
void populateSinePatterns(RewritePatternSet &patterns);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_SINE_H
