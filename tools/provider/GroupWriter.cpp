//===- GroupWriter.cpp - Writes a group as an ONNX model ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GroupWriter.h"

#include "onnx/onnx-ml.pb.h"
#include <fstream>

using namespace weft::provider;

static constexpr const char *dataName = "weights.data";

namespace {
class GroupWriter {
public:
  explicit GroupWriter(const std::filesystem::path &dataPath)
      : data(dataPath, std::ios::binary) {}

  void addTopNode(size_t place, Ort::ConstNode node, onnx::GraphProto &graph);
  void addInitializer(Ort::ConstValueInfo value, onnx::GraphProto &graph);
  bool finishData() { return static_cast<bool>(data.flush()); }

  std::unordered_map<std::string, size_t> places;

private:
  void writeTensor(Ort::ConstValue value, onnx::TensorProto &proto,
                   bool mayBeExternal);
  void writeAttribute(Ort::ConstOpAttr attribute, onnx::AttributeProto &proto);
  void writeBody(Ort::ConstGraph body, onnx::GraphProto &proto);
  void addNode(Ort::ConstNode node, onnx::GraphProto &graph);

  std::ofstream data;
  size_t topPlace = 0;
};
} // namespace

static void describe(Ort::ConstValueInfo value, onnx::ValueInfoProto &proto,
                     bool withShape) {
  proto.set_name(value.GetName());
  std::optional<Ort::ConstTensorTypeAndShapeInfo> type = findTensorType(value);
  if (!type)
    return;
  onnx::TypeProto::Tensor &tensor =
      *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(type->GetElementType());
  if (!withShape || !type->HasShape())
    return;
  std::vector<const char *> labels = type->GetSymbolicDimensions();
  onnx::TensorShapeProto &shape = *tensor.mutable_shape();
  for (int64_t size : type->GetShape()) {
    const char *label = labels[shape.dim_size()];
    onnx::TensorShapeProto::Dimension &axis = *shape.add_dim();
    if (size >= 0)
      axis.set_dim_value(size);
    else if (label && *label)
      axis.set_dim_param(label);
  }
}

/// Weft often infers more than ONNX Runtime does.
static void refine(onnx::ValueInfoProto &proto,
                   const std::vector<int64_t> &sizes) {
  onnx::TensorShapeProto &shape =
      *proto.mutable_type()->mutable_tensor_type()->mutable_shape();
  if (static_cast<size_t>(shape.dim_size()) != sizes.size())
    shape.clear_dim();
  for (int axis = 0, rank = sizes.size(); axis < rank; ++axis) {
    auto &size =
        axis < shape.dim_size() ? *shape.mutable_dim(axis) : *shape.add_dim();
    if (sizes[axis] >= 0)
      size.set_dim_value(sizes[axis]);
  }
}

void GroupWriter::writeTensor(Ort::ConstValue value, onnx::TensorProto &proto,
                              bool mayBeExternal) {
  constexpr size_t largestInline = 1024, alignment = 64;
  Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  proto.set_data_type(type.GetElementType());
  for (int64_t size : type.GetShape())
    proto.add_dims(size);
  // The compiler refuses strings by their type, and names the node.
  if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
    return;
  size_t size = value.GetTensorSizeInBytes();
  const auto *bytes = static_cast<const char *>(value.GetTensorRawData());
  if (size <= largestInline || !mayBeExternal)
    return proto.set_raw_data(size == 0 ? "" : bytes, size);

  data << std::string(-static_cast<size_t>(data.tellp()) % alignment, '\0');
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto &[key, text] :
       {std::pair<const char *, std::string>("location", dataName),
        {"offset", std::to_string(data.tellp())},
        {"length", std::to_string(size)}}) {
    onnx::StringStringEntryProto &entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(text);
  }
  data.write(bytes, size);
}

void GroupWriter::addInitializer(Ort::ConstValueInfo value,
                                 onnx::GraphProto &graph) {
  Ort::ConstValue tensor;
  Ort::ThrowOnError(value.GetInitializer(tensor));
  onnx::TensorProto &proto = *graph.add_initializer();
  proto.set_name(value.GetName());
  writeTensor(tensor, proto, /*mayBeExternal=*/true);
}

template <typename Element>
static Element readOne(Ort::ConstOpAttr attribute) {
  Element value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename Element, typename Field>
static void readAll(Ort::ConstOpAttr attribute, Field &field) {
  std::vector<Element> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field.Add(values.begin(), values.end());
}

void GroupWriter::writeAttribute(Ort::ConstOpAttr attribute,
                                 onnx::AttributeProto &proto) {
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
  case ORT_OP_ATTR_INT:
    proto.set_type(onnx::AttributeProto::INT);
    return proto.set_i(readOne<int64_t>(attribute));
  case ORT_OP_ATTR_INTS:
    proto.set_type(onnx::AttributeProto::INTS);
    return readAll<int64_t>(attribute, *proto.mutable_ints());
  case ORT_OP_ATTR_FLOAT:
    proto.set_type(onnx::AttributeProto::FLOAT);
    return proto.set_f(readOne<float>(attribute));
  case ORT_OP_ATTR_FLOATS:
    proto.set_type(onnx::AttributeProto::FLOATS);
    return readAll<float>(attribute, *proto.mutable_floats());
  case ORT_OP_ATTR_STRING:
    proto.set_type(onnx::AttributeProto::STRING);
    return proto.set_s(readOne<std::string>(attribute));
  case ORT_OP_ATTR_STRINGS:
    proto.set_type(onnx::AttributeProto::STRINGS);
    return readAll<std::string>(attribute, *proto.mutable_strings());
  case ORT_OP_ATTR_TENSOR: {
    Ort::Value value;
    Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
    proto.set_type(onnx::AttributeProto::TENSOR);
    return writeTensor(value.GetConst(), *proto.mutable_t(),
                       /*mayBeExternal=*/false);
  }
  default:
    throw std::runtime_error("the attribute '" + proto.name() +
                             "' has a type that is not supported");
  }
}

void GroupWriter::writeBody(Ort::ConstGraph body, onnx::GraphProto &proto) {
  proto.set_name(body.GetName());
  for (Ort::ConstValueInfo input : body.GetInputs())
    describe(input, *proto.add_input(), /*withShape=*/true);
  for (Ort::ConstValueInfo initializer : body.GetInitializers())
    if (!initializer.IsFromOuterScope())
      addInitializer(initializer, proto);
  for (Ort::ConstNode node : body.GetNodes())
    addNode(node, proto);
  for (Ort::ConstValueInfo output : body.GetOutputs())
    describe(output, *proto.add_output(), /*withShape=*/true);
}

void GroupWriter::addNode(Ort::ConstNode node, onnx::GraphProto &graph) {
  onnx::NodeProto &proto = *graph.add_node();
  proto.set_op_type(node.GetOperatorType());
  proto.set_domain(node.GetDomain());
  // The compiler's errors find their nodes by name.
  std::string name = node.GetName();
  while (name.empty() || !places.emplace(name, topPlace).second)
    name = (name.empty() ? proto.op_type() : name) + "#" +
           std::to_string(places.size());
  proto.set_name(name);

  for (Ort::ConstValueInfo input : node.GetInputs())
    proto.add_input(input ? input.GetName() : "");
  for (Ort::ConstValueInfo output : node.GetOutputs())
    proto.add_output(output ? output.GetName() : "");
  for (Ort::ConstOpAttr attribute : node.GetAttributes())
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
      writeAttribute(attribute, *proto.add_attribute());
  for (const Ort::AttrNameSubgraph &body : node.GetSubgraphs()) {
    onnx::AttributeProto &attribute = *proto.add_attribute();
    attribute.set_name(body.attr_name);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    writeBody(body.sub_graph, *attribute.mutable_g());
  }
}

void GroupWriter::addTopNode(size_t place, Ort::ConstNode node,
                             onnx::GraphProto &graph) {
  try {
    topPlace = place;
    addNode(node, graph);
  } catch (const std::exception &failure) {
    throw UnwritableNode(place,
                         "node '" + node.GetName() + "': " + failure.what());
  }
}

std::unordered_map<std::string, size_t>
weft::provider::writeGroup(Ort::ConstGraph graph, const Partition &partition,
                           const Group &group, const KnownShapes &shapes,
                           const std::filesystem::path &path) {
  onnx::ModelProto model;
  // From version 4 on, initializers need not be inputs.
  model.set_ir_version(std::max<int64_t>(graph.GetOnnxIRVersion(), 4));
  for (const Ort::OperatorSet &opset : graph.GetOperatorSets()) {
    onnx::OperatorSetIdProto &import = *model.add_opset_import();
    import.set_domain(opset.domain);
    import.set_version(opset.version);
  }

  GroupWriter writer(path.parent_path() / dataName);
  onnx::GraphProto &proto = *model.mutable_graph();
  proto.set_name("group");
  for (Ort::ConstValueInfo input : group.inputs) {
    onnx::ValueInfoProto &info = *proto.add_input();
    describe(input, info, /*withShape=*/true);
    if (auto known = shapes.find(info.name()); known != shapes.end())
      refine(info, known->second);
  }
  for (size_t place : group.nodes)
    writer.addTopNode(place, partition.getNode(place), proto);
  for (Ort::ConstValueInfo constant : group.constants)
    writer.addInitializer(constant, proto);
  for (Ort::ConstValueInfo output : group.outputs)
    describe(output, *proto.add_output(), /*withShape=*/false);

  std::ofstream file(path, std::ios::binary);
  if (!writer.finishData() || !(file << model.SerializeAsString()).flush())
    throw std::system_error(errno, std::generic_category(),
                            "cannot write " + path.string());
  return std::move(writer.places);
}
