//===- Partition.cpp - Cuts a graph into few groups -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Partition.h"

#include <algorithm>
#include <map>
#include <set>

using namespace weft::provider;

std::optional<Ort::ConstTensorTypeAndShapeInfo>
weft::provider::findTensorType(Ort::ConstValueInfo value) {
  const OrtTypeInfo *info = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &info)).IsOK() ||
      !info)
    return std::nullopt;
  Ort::ConstTypeInfo type(info);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR)
    return std::nullopt;
  return type.GetTensorTypeAndShapeInfo();
}

/// Weft gives an element a byte at least, where ONNX Runtime packs them.
static bool canCrossBorder(Ort::ConstValueInfo value) {
  std::optional<Ort::ConstTensorTypeAndShapeInfo> type = findTensorType(value);
  ONNXTensorElementDataType element =
      type ? type->GetElementType() : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  return element != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED &&
         element != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING &&
         element != ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64 &&
         element != ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128 &&
         element < ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4;
}

/// Native code would draw the same numbers in every run.
static bool isRandom(const std::string &type) {
  return type.rfind("Random", 0) == 0 || type == "Bernoulli" ||
         type == "Multinomial";
}

/// Compiled code has one rank for each tensor.
static bool hasVaryingRank(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  if (node.GetOperatorType() != "Squeeze" || !node.GetAttributes().empty() ||
      (inputs.size() > 1 && inputs[1]))
    return false;
  std::optional<Ort::ConstTensorTypeAndShapeInfo> type =
      findTensorType(inputs[0]);
  if (!type || !type->HasShape())
    return true;
  std::vector<int64_t> shape = type->GetShape();
  return std::count(shape.begin(), shape.end(), -1) > 0;
}

static bool staysWithHost(Ort::ConstNode node) {
  for (const Ort::AttrNameSubgraph &body : node.GetSubgraphs())
    for (Ort::ConstNode inner : body.sub_graph.GetNodes())
      if (staysWithHost(inner))
        return true;
  const char *provider = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &provider));
  std::string type = node.GetOperatorType();
  return (provider && *provider) || type == "EPContext" || isRandom(type) ||
         hasVaryingRank(node);
}

static void appendPresent(std::vector<Ort::ConstValueInfo> &list,
                          const std::vector<Ort::ConstValueInfo> &values) {
  for (Ort::ConstValueInfo value : values)
    if (value && !value.GetName().empty())
      list.push_back(value);
}

Partition::Partition(Ort::ConstGraph graph) {
  for (Ort::ConstValueInfo output : graph.GetOutputs())
    graphOutputs.insert(output.GetName());
  // ONNX Runtime lists the nodes in an order that they can run in.
  for (Ort::ConstNode handle : graph.GetNodes()) {
    Node node{handle, {}, {}, {}, {}, staysWithHost(handle)};
    appendPresent(node.inputs, handle.GetInputs());
    appendPresent(node.inputs, handle.GetImplicitInputs());
    appendPresent(node.outputs, handle.GetOutputs());
    for (Ort::ConstValueInfo input : node.inputs)
      if (auto found = producers.find(input.GetName());
          found != producers.end()) {
        node.producers.push_back(found->second);
        nodes[found->second].consumers.push_back(nodes.size());
      }
    for (Ort::ConstValueInfo output : node.outputs)
      producers[output.GetName()] = nodes.size();
    nodes.push_back(std::move(node));
  }
}

std::string Partition::listRefusedOperators() const {
  std::set<std::string> types;
  for (const Node &node : nodes)
    if (node.isRefused)
      types.insert(node.handle.GetOperatorType());
  std::string list;
  for (const std::string &type : types)
    list += (list.empty() ? "" : ", ") + type;
  return list;
}

size_t Partition::countRefused() const {
  return std::count_if(nodes.begin(), nodes.end(),
                       std::mem_fn(&Node::isRefused));
}

const Partition::Node *
Partition::findProducer(Ort::ConstValueInfo value) const {
  auto found = producers.find(value.GetName());
  return found == producers.end() ? nullptr : &nodes[found->second];
}

/// Weft needs the rank of each input. What it computes itself has one.
void Partition::refuseReadersOfUnranked() {
  for (Node &node : nodes)
    for (Ort::ConstValueInfo input : node.inputs) {
      const Node *producer = findProducer(input);
      if (producer ? producer->isRefused : !input.IsConstantInitializer())
        node.isRefused |=
            !canCrossBorder(input) || !findTensorType(input)->HasShape();
    }
}

void Partition::assignStages() {
  for (Node &node : nodes) {
    node.stage = 0;
    for (size_t place : node.producers)
      node.stage =
          std::max(node.stage, nodes[place].stage +
                                   (nodes[place].isRefused && !node.isRefused));
  }
  // A node joins its first reader, so that a pattern is not cut in two.
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->isRefused || node->consumers.empty())
      continue;
    node->stage = SIZE_MAX;
    for (size_t place : node->consumers)
      node->stage = std::min(node->stage, nodes[place].stage);
  }
}

void Partition::findBorder(Group &group) const {
  std::unordered_set<size_t> members(group.nodes.begin(), group.nodes.end());
  std::unordered_set<std::string> seen, wanted = graphOutputs;
  for (size_t place = 0; place < nodes.size(); ++place)
    if (!members.count(place))
      for (Ort::ConstValueInfo input : nodes[place].inputs)
        wanted.insert(input.GetName());
  for (size_t place : group.nodes) {
    for (Ort::ConstValueInfo input : nodes[place].inputs)
      if (seen.insert(input.GetName()).second)
        (input.IsConstantInitializer() ? group.constants : group.inputs)
            .push_back(input);
    for (Ort::ConstValueInfo output : nodes[place].outputs) {
      seen.insert(output.GetName());
      if (wanted.count(output.GetName()))
        group.outputs.push_back(output);
    }
  }
}

bool Partition::refuseAtBorder(const Group &group) {
  std::vector<size_t> refused;
  for (Ort::ConstValueInfo output : group.outputs)
    if (!canCrossBorder(output))
      refused.push_back(producers.at(output.GetName()));
  for (size_t place : group.outputs.empty() ? group.nodes : refused)
    refuse(place);
  return group.outputs.empty() || !refused.empty();
}

std::vector<Group> Partition::findGroups() {
  while (true) {
    refuseReadersOfUnranked();
    assignStages();
    std::map<size_t, Group> byStage;
    for (size_t place = 0; place < nodes.size(); ++place)
      if (!nodes[place].isRefused)
        byStage[nodes[place].stage].nodes.push_back(place);

    std::vector<Group> groups;
    bool hasChanged = false;
    for (auto &[stage, group] : byStage) {
      findBorder(group);
      hasChanged |= refuseAtBorder(group);
      groups.push_back(std::move(group));
    }
    if (!hasChanged)
      return groups;
  }
}
