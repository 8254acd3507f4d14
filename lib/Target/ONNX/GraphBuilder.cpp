//===- GraphBuilder.cpp - Adds named nodes to ONNX graphs -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"

#include "weft/Support/ElementTypes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;
using onnx::AttributeProto;

Name Namespace::claim(StringRef wanted) {
  Name name = wanted.str();
  while (!suffixes.try_emplace(name, 0).second)
    name = (wanted + "_" + Twine(++suffixes[wanted])).str();
  return name;
}

AttributeProto &NodeRef::add(StringRef name,
                             AttributeProto::AttributeType type) {
  AttributeProto &attribute = *proto.add_attribute();
  attribute.set_name(name.str());
  attribute.set_type(type);
  return attribute;
}

NodeRef NodeRef::set(StringRef name, int64_t value) {
  add(name, AttributeProto::INT).set_i(value);
  return *this;
}

NodeRef NodeRef::set(StringRef name, ArrayRef<int64_t> values) {
  add(name, AttributeProto::INTS)
      .mutable_ints()
      ->Add(values.begin(), values.end());
  return *this;
}

NodeRef NodeRef::setFloat(StringRef name, float value) {
  add(name, AttributeProto::FLOAT).set_f(value);
  return *this;
}

NodeRef NodeRef::setString(StringRef name, StringRef value) {
  add(name, AttributeProto::STRING).set_s(value.str());
  return *this;
}

onnx::GraphProto &NodeRef::addGraph(StringRef name) {
  onnx::GraphProto &graph = *add(name, AttributeProto::GRAPH).mutable_g();
  graph.set_name(name.str());
  return graph;
}

NodeRef GraphBuilder::add(StringRef type, ArrayRef<Name> inputs, int outputs) {
  onnx::NodeProto &node = *graph->add_node();
  node.set_op_type(type.str());
  // Nodes get their final names once the unused ones are gone.
  node.set_name(origin.empty() ? type.str() : origin.str());
  while (!inputs.empty() && inputs.back().empty())
    inputs = inputs.drop_back();
  for (const Name &input : inputs)
    node.add_input(input);
  for (int i = 0; i < outputs; ++i)
    node.add_output(tensors.claim(node.name() + "_output"));
  return NodeRef(node);
}

Name GraphBuilder::share(StringRef type, ArrayRef<Name> inputs,
                         std::optional<int64_t> axis) {
  std::string key = (type + "/" + Twine(axis.value_or(-1))).str();
  for (const Name &input : inputs)
    key += '\0' + input;
  if (auto known = shared.find(key); known != shared.end())
    return known->second;
  llvm::SaveAndRestore unnamed(origin, StringRef());
  NodeRef node = add(type, inputs);
  return shared[key] = axis ? node.set("axis", *axis) : node;
}

Name GraphBuilder::getInitializer(ElementsAttr value, StringRef wanted,
                                  ShapedType type) {
  type = type ? type : value.getShapedType();
  onnx::GraphProto *owner =
      keepsInitializersLocal && graph != main ? graph : nullptr;
  Name &name = initializerNames[{value, type, owner}];
  if (name.empty()) {
    name = tensors.claim(wanted);
    initializers.push_back({name, value, type, owner});
  }
  return name;
}

void GraphBuilder::within(onnx::GraphProto &branch, function_ref<void()> fill) {
  llvm::SaveAndRestore inner(graph, &branch);
  llvm::SaveAndRestore visible(shared);
  llvm::SaveAndRestore outer(origin);
  fill();
}

void onnx_export::describeType(RankedTensorType type, onnx::TypeProto &proto,
                               ArrayAttr labels) {
  onnx::TypeProto::Tensor &tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(getElementTypeInfo(type.getElementType()).code);
  onnx::TensorShapeProto &shape = *tensor.mutable_shape();
  for (auto [axis, size] : llvm::enumerate(type.getShape())) {
    onnx::TensorShapeProto::Dimension &dim = *shape.add_dim();
    Attribute label = labels && axis < labels.size() ? labels[axis] : nullptr;
    if (auto text = dyn_cast_if_present<StringAttr>(label);
        text && !text.empty())
      dim.set_dim_param(text.str());
    else if (auto declared = dyn_cast_if_present<IntegerAttr>(label))
      dim.set_dim_value(declared.getInt());
    else if (ShapedType::isStatic(size))
      dim.set_dim_value(size);
  }
}

Name onnx_export::describeValue(onnx::ValueInfoProto &info, const Name &name,
                                RankedTensorType type) {
  info.set_name(name);
  describeType(type, *info.mutable_type());
  return name;
}

static void removeUnusedNodes(onnx::GraphProto &graph,
                              llvm::StringSet<> &needed) {
  for (const onnx::ValueInfoProto &output : graph.output())
    needed.insert(output.name());
  auto &nodes = *graph.mutable_node();
  auto isNeeded = [&](const Name &name) { return needed.contains(name); };
  for (onnx::NodeProto &node : llvm::reverse(nodes)) {
    if (llvm::none_of(node.output(), isNeeded))
      continue;
    for (const Name &input : node.input())
      if (!input.empty())
        needed.insert(input);
    for (AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        removeUnusedNodes(*attribute.mutable_g(), needed);
  }
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(),
                             [&](const onnx::NodeProto &node) {
                               return llvm::none_of(node.output(), isNeeded);
                             }),
              nodes.end());
}

void onnx_export::removeUnused(onnx::GraphProto &graph,
                               std::vector<Initializer> &initializers) {
  llvm::StringSet<> needed;
  removeUnusedNodes(graph, needed);
  llvm::erase_if(initializers, [&](const Initializer &each) {
    return !needed.contains(each.name);
  });
}

void onnx_export::finishNames(onnx::GraphProto &graph,
                              const llvm::StringMap<Name> &renamed,
                              Namespace &nodes) {
  auto rename = [&](Name &name) {
    if (auto found = renamed.find(name); found != renamed.end())
      name = found->second;
  };
  // Only the graph's outputs are renamed, and they are described already.
  auto &infos = *graph.mutable_value_info();
  infos.erase(llvm::remove_if(infos,
                              [&](const onnx::ValueInfoProto &info) {
                                return renamed.contains(info.name());
                              }),
              infos.end());
  // Of the nodes that came from one, the main one keeps the name, or the last.
  enum Role { Main, Other, Reshaping };
  auto getRole = [](const onnx::NodeProto &node) {
    if (node.op_type() == "Reshape")
      return Reshaping;
    return llvm::is_contained({"Attention", "Conv", "GroupQueryAttention",
                               "LayerNormalization", "MatMul",
                               "RMSNormalization", "RotaryEmbedding"},
                              node.op_type())
               ? Main
               : Other;
  };
  for (Role role : {Main, Other, Reshaping}) {
    for (onnx::NodeProto &node : llvm::reverse(*graph.mutable_node())) {
      // A branch may hold the main node.
      for (onnx::AttributeProto &attribute : *node.mutable_attribute())
        if (role == Main && attribute.has_g())
          finishNames(*attribute.mutable_g(), renamed, nodes);
      if (getRole(node) == role)
        node.set_name(nodes.claim(node.name()));
    }
  }
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    llvm::for_each(*node.mutable_input(), rename);
    llvm::for_each(*node.mutable_output(), rename);
  }
}
