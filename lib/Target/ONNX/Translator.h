//===- Translator.h - A legalised function as ONNX nodes ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_ONNX_TRANSLATOR_H
#define WEFT_LIB_TARGET_ONNX_TRANSLATOR_H

#include "GraphBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft::onnx_export {

/// Fills the inputs, nodes and outputs of `graph`.
FailureOr<std::vector<Initializer>>
translate(func::FuncOp function, int64_t opset, onnx::GraphProto &graph);

/// Returns the node that an opaque op stands for, or nothing if it is damaged.
std::optional<onnx::NodeProto> decodePayload(StringRef payload);

} // namespace mlir::weft::onnx_export

#endif // WEFT_LIB_TARGET_ONNX_TRANSLATOR_H
