//===- OnnxLibrary.cpp - What is asked of ONNX's own library --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "OnnxLibrary.h"

#include "onnx/defs/parser.h"
#include "onnx/defs/schema.h"
#include "onnx/shape_inference/implementation.h"
#include "weft/Import/Import.h"

using namespace mlir;
using namespace mlir::weft;

Error weft::parseOnnxText(StringRef text, onnx::ModelProto &model) {
  text.consume_front("\xEF\xBB\xBF");
  std::string cause;
  try {
    onnx::Common::Status status = onnx::OnnxParser::Parse(model, text.str());
    if (status.IsOK())
      return Error::success();
    cause = status.ErrorMessage();
  } catch (const std::exception &exception) {
    cause = exception.what();
  }
  return makeError("is not ONNX text: " + cause);
}

static const onnx::OpSchema *findSchema(const onnx::NodeProto &node,
                                        int opset) {
  return onnx::OpSchemaRegistry::Schema(
      node.op_type(), opset, node.domain() == "ai.onnx" ? "" : node.domain());
}

std::optional<onnx::FunctionProto>
weft::getStandardFunction(const onnx::NodeProto &node, int opset,
                          const std::vector<onnx::TypeProto> &inputs) {
  try {
    const onnx::OpSchema *schema = findSchema(node, opset);
    onnx::FunctionProto function;
    if (schema && schema->HasFunction()) {
      function = *schema->GetFunction();
    } else if (schema && schema->HasContextDependentFunction()) {
      onnx::FunctionBodyBuildContextImpl context(node, inputs);
      int version = schema->context_dependent_function_opset_versions().back();
      if (!schema->BuildContextDependentFunction(context, function, version))
        return std::nullopt;
    } else {
      return std::nullopt;
    }
    for (const auto &[name, attribute] : schema->attributes())
      if (attribute.default_value.has_type())
        *function.add_attribute_proto() = attribute.default_value;
    return function;
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

std::unordered_map<std::string, onnx::TypeProto>
weft::inferOutputTypes(const onnx::NodeProto &node, int opset,
                       std::vector<onnx::TypeProto> inputs) {
  std::unordered_map<std::string, onnx::TypeProto *> inputsByName;
  for (auto [name, type] : llvm::zip(node.input(), inputs))
    inputsByName[name] = &type;
  std::unordered_map<std::string, onnx::TypeProto> outputs;
  try {
    const onnx::OpSchema *schema = findSchema(node, opset);
    if (!schema || !schema->has_type_and_shape_inference_function())
      return outputs;
    schema->Verify(node);
    onnx::NodeProto copy = node;
    onnx::ShapeInferenceOptions options;
    onnx::shape_inference::InferenceContextImpl context(copy, inputsByName, {},
                                                        {}, options);
    schema->GetTypeAndShapeInferenceFunction()(context);
    for (auto [index, name] : llvm::enumerate(node.output()))
      outputs[name] = *context.getOutputType(index);
  } catch (const std::exception &) {
    outputs.clear();
  }
  return outputs;
}

int64_t weft::getDefiningOpset(StringRef name, int64_t opset) {
  const onnx::OpSchema *schema =
      onnx::OpSchemaRegistry::Schema(name.str(), opset);
  return schema ? schema->SinceVersion() : 0;
}
