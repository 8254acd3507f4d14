//===- GroupWriter.h - Writes a group as an ONNX model ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_GROUPWRITER_H
#define WEFT_TOOLS_PROVIDER_GROUPWRITER_H

#include "Partition.h"
#include <filesystem>

namespace weft::provider {

/// The sizes of tensors that earlier groups give, with -1 for a dynamic one.
using KnownShapes = std::unordered_map<std::string, std::vector<int64_t>>;

/// A node of the graph that has no form in a file that Weft reads.
struct UnwritableNode : std::runtime_error {
  UnwritableNode(size_t place, const std::string &cause)
      : std::runtime_error(cause), place(place) {}
  size_t place;
};

/// Writes the model to `path`, and its weights beside it. Returns, for the name
/// of each node in it at any depth, the place of the graph's node that holds
/// it.
std::unordered_map<std::string, size_t>
writeGroup(Ort::ConstGraph graph, const Partition &partition,
           const Group &group, const KnownShapes &shapes,
           const std::filesystem::path &path);

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_GROUPWRITER_H
