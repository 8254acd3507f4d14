//===- Partition.h - Cuts a graph into few groups ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_PARTITION_H
#define WEFT_TOOLS_PROVIDER_PARTITION_H

#include "OnnxRuntime.h"
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace weft::provider {

/// Nodes that become one compiled model.
struct Group {
  /// Their places in the graph, in an order that they can run in.
  std::vector<size_t> nodes;
  std::vector<Ort::ConstValueInfo> inputs, constants, outputs;
};

/// Returns nothing for a value that is not known to be a tensor.
std::optional<Ort::ConstTensorTypeAndShapeInfo>
findTensorType(Ort::ConstValueInfo value);

/// The nodes of a graph, and which of them stay with ONNX Runtime.
class Partition {
public:
  explicit Partition(Ort::ConstGraph graph);

  size_t size() const { return nodes.size(); }
  Ort::ConstNode getNode(size_t place) const { return nodes[place].handle; }
  void refuse(size_t place) { nodes[place].isRefused = true; }
  size_t countRefused() const;
  std::string listRefusedOperators() const;

  /// Returns the fewest groups that hold all other nodes, each after those that
  /// it reads from. It refuses nodes where a cut could not be described.
  std::vector<Group> findGroups();

private:
  struct Node {
    Ort::ConstNode handle;
    /// These include what its subgraphs read, and no absent values.
    std::vector<Ort::ConstValueInfo> inputs, outputs;
    std::vector<size_t> producers, consumers;
    bool isRefused;
    /// The group that it is in or, if refused, that it runs after.
    size_t stage = 0;
  };

  const Node *findProducer(Ort::ConstValueInfo value) const;
  void refuseReadersOfUnranked();
  void assignStages();
  void findBorder(Group &group) const;
  bool refuseAtBorder(const Group &group);

  std::vector<Node> nodes;
  std::unordered_map<std::string, size_t> producers;
  std::unordered_set<std::string> graphOutputs;
};

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_PARTITION_H
