//===- OnnxLibrary.h - What is asked of ONNX's own library ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// That library throws, so all calls into it are made here.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_ONNXLIBRARY_H
#define WEFT_LIB_IMPORT_ONNXLIBRARY_H

#include "onnx/onnx_pb.h"
#include "weft/Support/Files.h"

namespace mlir::weft {

Error parseOnnxText(StringRef text, onnx::ModelProto &model);

/// Returns the body that ONNX defines `node` by, if it has one, with defaults
/// for the node's attributes.
std::optional<onnx::FunctionProto>
getStandardFunction(const onnx::NodeProto &node, int opset,
                    const std::vector<onnx::TypeProto> &inputs);

/// Returns what ONNX can infer about the outputs of `node`, by their names.
std::unordered_map<std::string, onnx::TypeProto>
inferOutputTypes(const onnx::NodeProto &node, int opset,
                 std::vector<onnx::TypeProto> inputs);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_ONNXLIBRARY_H
