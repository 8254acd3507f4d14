//===- Quantization.h - Narrow values in the IR ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_QUANTIZATION_H
#define WEFT_DIALECT_QUANTIZATION_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// The attribute of a `weft.dequantize` that keeps the `accuracy_level` of its
/// MatMulNBits, for ONNX output.
inline constexpr llvm::StringLiteral accuracyAttrName = "weft.accuracy_level";

/// Takes apart the bytes along the last axis of an `i8` or `ui8` tensor, lowest
/// bits first, and returns the first `count` fields of each row in that type.
Value unpackBits(TensorBuilder &b, Value bytes, int64_t bits,
                 const SizeExpr &count);

/// Repeats each position of `axis` `block` times, up to a size of `length`. A
/// single position is left to be broadcast.
Value spreadBlocks(TensorBuilder &b, Value tensor, int64_t axis, int64_t block,
                   const SizeExpr &length);

/// Casts to a narrow type, and gives its largest value for what is beyond it.
Value castSaturating(TensorBuilder &b, Value input, Type element);

/// Returns the op that gives `weight`, before any cast, transpose or cut.
DequantizeOp findQuantizedWeight(Value weight);

} // namespace mlir::weft

#endif // WEFT_DIALECT_QUANTIZATION_H
