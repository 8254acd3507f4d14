//===- Quantized.h - Narrow weights in ONNX -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_ONNX_QUANTIZED_H
#define WEFT_LIB_TARGET_ONNX_QUANTIZED_H

#include "Legalize.h"
#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft::onnx_export {

/// Marks a linear that is to become ONNX Runtime's MatMulNBits. It holds the
/// accuracy level.
inline constexpr llvm::StringLiteral packedProductAttrName =
    "weft.packed_product";

/// Returns the first opset whose DequantizeLinear can stand for `op`, if any.
std::optional<int64_t> getDequantizeOpset(DequantizeOp op);

/// Leaves to the runtime how activations are rounded, lets embeddings look up
/// narrow rows, and marks the products that a contrib operator suits.
void legalizeQuantized(func::FuncOp function, const Output &output);

/// Writes as products of bytes the linears that multiply rounded rows by an
/// int8 matrix that no CPU's kernel can overflow on.
void legalizeIntegerProducts(func::FuncOp function);

} // namespace mlir::weft::onnx_export

#endif // WEFT_LIB_TARGET_ONNX_QUANTIZED_H
