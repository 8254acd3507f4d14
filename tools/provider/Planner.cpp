//===- Planner.cpp - Finds the groups that Weft compiles ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Planner.h"

#include <algorithm>

using namespace weft::provider;

Planner::Attempt Planner::attempt(const Group &group,
                                  const ScratchFolder &scratch,
                                  const std::string &output,
                                  std::vector<std::string> flags) {
  Attempt result;
  try {
    std::unordered_map<std::string, size_t> places =
        writeGroup(graph, partition, group, shapes, scratch / "group.onnx");
    result.outcome = compileApart(scratch / "group.onnx", output, flags);
    for (const std::string &name : result.outcome.get(WeftFaultyNodeMessage))
      if (auto found = places.find(name); found != places.end())
        result.culprits.push_back(found->second);
  } catch (const UnwritableNode &failure) {
    result.culprits = {failure.place};
    result.outcome.messages = {{WeftErrorMessage, failure.what()}};
  }
  return result;
}

/// The graph around a body may tell what else it lacks, such as ranks.
bool Planner::supportsOperators() {
  if (partition.countRefused() > 0)
    return false;
  for (const Group &group : partition.findGroups())
    if (!attempt(group, ScratchFolder(), "/dev/null", {"emit=exec", "O0"})
             .culprits.empty())
      return false;
  return true;
}

/// ONNX Runtime offers the bodies of a branch or a loop first. Weft would
/// rather have them as part of the graph around them, if it supports them all.
bool Planner::isLeftToParent() {
  Ort::ConstNode parent = graph.GetParentNode();
  std::string type = parent ? parent.GetOperatorType() : "";
  if (type != "If" && type != "Loop" && type != "Scan")
    return false;
  std::vector<Ort::AttrNameSubgraph> bodies = parent.GetSubgraphs();
  return std::all_of(
      bodies.begin(), bodies.end(), [&](const Ort::AttrNameSubgraph &body) {
        return Planner(body.sub_graph, options, logger).supportsOperators();
      });
}

std::vector<std::string> Planner::getFlags(const Group &group) const {
  bool isWholeModel =
      group.nodes.size() == partition.size() && !graph.GetParentNode();
  std::vector<std::string> flags = {"cached"};
  for (const std::string &option : options) {
    // These speak of the model's inputs and outputs, which a part does not
    // have.
    if (isWholeModel ||
        (option.rfind("logits=", 0) != 0 && option.rfind("dim=", 0) != 0))
      flags.push_back(option);
    else
      log(logger, ORT_LOGGING_LEVEL_WARNING,
          option + " is ignored, as Weft has only a part of the model");
  }
  return flags;
}

std::shared_ptr<const Library> Planner::compile(const Group &group) {
  ScratchFolder scratch;
  std::string path = scratch / "group.so";
  auto [outcome, culprits] = attempt(group, scratch, path, getFlags(group));

  if (outcome.status != 0) {
    log(logger, ORT_LOGGING_LEVEL_WARNING,
        (culprits.empty()
             ? std::to_string(group.nodes.size()) + " nodes are left"
             : "left") +
            " to ONNX Runtime: " + outcome.describeErrors());
    for (size_t place : culprits.empty() ? group.nodes : culprits)
      partition.refuse(place);
    return nullptr;
  }
  for (const auto &[kind, text] : outcome.messages)
    if (kind == WeftOutputMessage)
      path = text;
    else if (kind == WeftWarningMessage || kind == WeftInformationMessage)
      log(logger,
          kind == WeftWarningMessage ? ORT_LOGGING_LEVEL_WARNING
                                     : ORT_LOGGING_LEVEL_INFO,
          text);

  // A loaded library outlives its file.
  auto library = std::make_shared<Library>(path);
  const WeftSignature &signature = *library->signature;
  for (int64_t i = 0; i < signature.outputCount; ++i) {
    const WeftTensor &output = signature.outputs[i];
    shapes[output.name].assign(output.shape, output.shape + output.rank);
  }
  return library;
}

std::vector<CompiledGroup> Planner::run() {
  if (isLeftToParent())
    return {};
  // A refusal changes the later groups, and seldom the earlier ones.
  std::map<std::vector<size_t>, std::shared_ptr<const Library>> libraries;
  std::vector<CompiledGroup> compiled;
  for (bool isWhole = false; !isWhole;) {
    compiled.clear();
    isWhole = true;
    for (const Group &group : partition.findGroups()) {
      std::shared_ptr<const Library> &library = libraries[group.nodes];
      library = library ? library : compile(group);
      isWhole = library != nullptr;
      if (!isWhole)
        break;
      compiled.push_back({{}, library});
      for (size_t place : group.nodes)
        compiled.back().nodes.push_back(partition.getNode(place));
    }
  }
  log(logger, ORT_LOGGING_LEVEL_INFO,
      "compiled " +
          std::to_string(partition.size() - partition.countRefused()) + " of " +
          std::to_string(partition.size()) +
          " nodes; groups: " + std::to_string(compiled.size()));
  if (partition.countRefused() > 0)
    log(logger, ORT_LOGGING_LEVEL_INFO,
        "ONNX Runtime keeps what Weft lacks, what is random, and what reads no "
        "tensor of known rank: " +
            partition.listRefusedOperators());
  return compiled;
}
