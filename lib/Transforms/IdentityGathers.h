//===- IdentityGathers.h - Gathers that move nothing ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_IDENTITYGATHERS_H
#define WEFT_LIB_TRANSFORMS_IDENTITYGATHERS_H

#include "weft/Analysis/Matchers.h"

namespace mlir::weft {

/// An integer tensor whose elements are `step` times their position on `axis`.
/// One of zeros has `noAxis`.
struct Ramp {
  int64_t axis;
  SizeExpr step;
};
std::optional<Ramp> matchRamp(TensorBuilder &b, Value index);

/// Exporters fetch each entry of a padding mask by its own position. Replaces
/// such gathers by the part of the tensor that is read. An input is assumed to
/// be read whole where its labels say so, and with `coversCache` where it is
/// read as far as a cache and the new positions go.
void dropIdentityGathers(func::FuncOp function, bool coversCache = false);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_IDENTITYGATHERS_H
