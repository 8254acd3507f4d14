//===- Planner.h - Finds the groups that Weft compiles ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_PLANNER_H
#define WEFT_TOOLS_PROVIDER_PLANNER_H

#include "Compiler.h"
#include "GroupWriter.h"
#include "Library.h"
#include <map>

namespace weft::provider {

struct CompiledGroup {
  std::vector<const OrtNode *> nodes;
  std::shared_ptr<const Library> library;
};

/// The provider has no list of what Weft supports. It offers the compiler all
/// that it can, and leaves to ONNX Runtime the nodes that the errors name.
class Planner {
public:
  Planner(Ort::ConstGraph graph, const std::vector<std::string> &options,
          const Ort::Logger &logger)
      : graph(graph), options(options), logger(logger), partition(graph) {}

  std::vector<CompiledGroup> run();

private:
  struct Attempt {
    Outcome outcome;
    /// The places of the nodes that the errors name.
    std::vector<size_t> culprits;
  };

  Attempt attempt(const Group &group, const ScratchFolder &scratch,
                  const std::string &output, std::vector<std::string> flags);
  bool supportsOperators();
  bool isLeftToParent();
  std::vector<std::string> getFlags(const Group &group) const;
  /// Returns null after refusing some of the nodes.
  std::shared_ptr<const Library> compile(const Group &group);

  Ort::ConstGraph graph;
  const std::vector<std::string> &options;
  const Ort::Logger &logger;
  Partition partition;
  KnownShapes shapes;
};

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_PLANNER_H
