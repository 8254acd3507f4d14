//===- StorageTypes.h - Casts of narrow types -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// CPUs have no arithmetic on these types, so each element is carried as a byte
// and converted by integer operations.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_LINALG_STORAGETYPES_H
#define WEFT_LIB_LINALG_STORAGETYPES_H

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::weft {

/// Returns the value of a byte that holds an `element`, as an f32 or an i8.
Value emitDecode(ImplicitLocOpBuilder &b, Type element, Value byte);
/// The inverse, which rounds or wraps as `weft.cast` does.
Value emitEncode(ImplicitLocOpBuilder &b, Type element, Value number);

} // namespace mlir::weft

#endif // WEFT_LIB_LINALG_STORAGETYPES_H
