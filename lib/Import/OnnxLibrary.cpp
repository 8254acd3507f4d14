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

using Attributes = google::protobuf::RepeatedPtrField<onnx::AttributeProto>;

/// Leaves out graphs.
static Attributes getPlainAttributes(const onnx::NodeProto &node) {
  Attributes plain;
  for (const onnx::AttributeProto &attribute : node.attribute())
    if (!attribute.has_g())
      *plain.Add() = attribute;
  return plain;
}

namespace {
/// What an operator needs at another opset.
struct Conversion {
  Attributes attributes;
  /// These follow its inputs. An absent one has no type.
  std::vector<onnx::TensorProto> constants;
};
} // namespace

/// Returns nothing unless `graph` is `node` again, on the same inputs and on
/// some integers. The converter cannot know the type that floats need.
static std::optional<Conversion> readConversion(const onnx::NodeProto &node,
                                                const onnx::GraphProto &graph) {
  const onnx::NodeProto &last = *graph.node().rbegin();
  if (last.op_type() != node.op_type() ||
      last.input_size() < node.input_size() ||
      !std::equal(node.input().begin(), node.input().end(),
                  last.input().begin()))
    return std::nullopt;
  Conversion conversion = {last.attribute(), {}};
  for (StringRef name : llvm::drop_begin(last.input(), node.input_size())) {
    onnx::TensorProto &constant = conversion.constants.emplace_back();
    for (const onnx::NodeProto &each : graph.node())
      if (each.op_type() == "Constant" && each.output(0) == name)
        constant = each.attribute(0).t();
    if (!name.empty() && constant.data_type() != onnx::TensorProto::INT64)
      return std::nullopt;
  }
  return conversion;
}

/// Asks ONNX's converter about `node` without its graphs.
static std::optional<Conversion> convert(const onnx::NodeProto &node,
                                         int64_t from, int64_t to) {
  if ((!node.domain().empty() && node.domain() != "ai.onnx") ||
      getDefiningOpset(node.op_type(), from) ==
          getDefiningOpset(node.op_type(), to))
    return Conversion{getPlainAttributes(node), {}};
  // Going back, the converter overlooks attributes and types that came later.
  if (to <= from)
    return std::nullopt;
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION);
  model.add_opset_import()->set_version(from);
  onnx::GraphProto &graph = *model.mutable_graph();
  onnx::NodeProto &bare = *graph.add_node();
  bare.set_op_type(node.op_type());
  *bare.mutable_attribute() = getPlainAttributes(node);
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
    return readConversion(
        bare,
        converter.convert_version(model, onnx::OpSetID(from), onnx::OpSetID(to))
            .graph());
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

bool weft::keepsMeaning(const onnx::NodeProto &node, int64_t from, int64_t to) {
  for (const onnx::AttributeProto &attribute : node.attribute())
    for (const onnx::NodeProto &inner : attribute.g().node())
      if (!keepsMeaning(inner, from, to))
        return false;
  auto isSame = [](const auto &lhs, const auto &rhs) {
    return lhs.name() == rhs.name() && lhs.s() == rhs.s() && lhs.i() == rhs.i();
  };
  std::optional<Conversion> conversion = convert(node, from, to);
  return conversion && conversion->constants.empty() &&
         llvm::equal(conversion->attributes, getPlainAttributes(node), isSame);
}

bool weft::convertNode(onnx::NodeProto &node, int64_t from, int64_t to,
                       onnx::GraphProto &graph) {
  if (keepsMeaning(node, from, to))
    return true;
  std::optional<Conversion> conversion = convert(node, from, to);
  if (!conversion)
    return false;
  for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
    if (!attribute.has_g())
      continue;
    for (onnx::NodeProto &inner : *attribute.mutable_g()->mutable_node())
      if (!convertNode(inner, from, to, *attribute.mutable_g()))
        return false;
    *conversion->attributes.Add() = std::move(attribute);
  }
  *node.mutable_attribute() = std::move(conversion->attributes);
  for (onnx::TensorProto &constant : conversion->constants) {
    std::string &name = *node.add_input();
    if (!constant.has_data_type())
      continue;
    name = node.output(0) + "/input" + std::to_string(node.input_size() - 1);
    (*graph.add_initializer() = constant).set_name(name);
  }
  return true;
}

bool weft::canConvertNode(onnx::NodeProto node, int64_t from, int64_t to) {
  onnx::GraphProto unused;
  return convertNode(node, from, to, unused);
}

int64_t weft::getDefiningOpset(StringRef name, int64_t opset) {
  const onnx::OpSchema *schema =
      onnx::OpSchemaRegistry::Schema(name.str(), opset);
  return schema ? schema->SinceVersion() : 0;
}
