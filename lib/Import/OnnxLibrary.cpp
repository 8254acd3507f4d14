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
#include "onnx/version_converter/convert.h"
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
    // Many an operator got its body in a revision that changed nothing else.
    for (int later = opset + 1;
         schema && !schema->HasFunction() &&
         !schema->HasContextDependentFunction() && later <= newestOnnxOpset &&
         keepsMeaning(node, opset, later);
         ++later)
      schema = findSchema(node, later);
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

/// Returns what ONNX's converter makes of `node`, without its graphs, if that
/// is the same operator on the same inputs.
static std::optional<onnx::NodeProto> convert(const onnx::NodeProto &node,
                                              int64_t from, int64_t to) {
  // Going back, the converter overlooks attributes and types that came later.
  if (to <= from)
    return std::nullopt;
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION);
  model.add_opset_import()->set_version(from);
  onnx::GraphProto &graph = *model.mutable_graph();
  onnx::NodeProto &bare = *graph.add_node();
  bare.set_op_type(node.op_type());
  for (const onnx::AttributeProto &attribute : node.attribute())
    if (!attribute.has_g())
      *bare.add_attribute() = attribute;
  for (auto [index, name] : llvm::enumerate(node.input())) {
    bare.add_input(name.empty() ? "" : "x" + std::to_string(index));
    if (!name.empty())
      graph.add_input()->set_name(bare.input(index));
  }
  for (size_t index : llvm::seq(node.output_size())) {
    bare.add_output("y" + std::to_string(index));
    graph.add_output()->set_name(bare.output(index));
  }

  try {
    using namespace onnx::version_conversion;
    static const DefaultVersionConverter converter;
    onnx::GraphProto result =
        converter.convert_version(model, onnx::OpSetID(from), onnx::OpSetID(to))
            .graph();
    if (result.node_size() != 1 || result.node(0).op_type() != node.op_type() ||
        result.node(0).input_size() != node.input_size())
      return std::nullopt;
    return result.node(0);
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

bool weft::keepsMeaning(const onnx::NodeProto &node, int64_t from, int64_t to) {
  for (const onnx::AttributeProto &attribute : node.attribute())
    for (const onnx::NodeProto &inner : attribute.g().node())
      if (!keepsMeaning(inner, from, to))
        return false;
  if ((!node.domain().empty() && node.domain() != "ai.onnx") ||
      getDefiningOpset(node.op_type(), from) ==
          getDefiningOpset(node.op_type(), to))
    return true;
  auto isSame = [](const auto &lhs, const auto &rhs) {
    return lhs.name() == rhs.name() && lhs.s() == rhs.s() && lhs.i() == rhs.i();
  };
  auto plain = llvm::make_filter_range(
      node.attribute(),
      [](const onnx::AttributeProto &each) { return !each.has_g(); });
  std::optional<onnx::NodeProto> converted = convert(node, from, to);
  return converted && llvm::equal(converted->attribute(), plain, isSame);
}

bool weft::convertAttributes(onnx::NodeProto &node, int64_t from, int64_t to) {
  if (keepsMeaning(node, from, to))
    return true;
  if (llvm::any_of(node.attribute(), std::mem_fn(&onnx::AttributeProto::has_g)))
    return false;
  std::optional<onnx::NodeProto> converted = convert(node, from, to);
  if (converted)
    *node.mutable_attribute() = converted->attribute();
  return converted.has_value();
}

int64_t weft::getDefiningOpset(StringRef name, int64_t opset) {
  const onnx::OpSchema *schema =
      onnx::OpSchemaRegistry::Schema(name.str(), opset);
  return schema ? schema->SinceVersion() : 0;
}
