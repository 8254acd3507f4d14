//===- Provider.h - Weft's part of one session of ONNX Runtime --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_PROVIDER_H
#define WEFT_TOOLS_PROVIDER_PROVIDER_H

#include "Context.h"
#include <unordered_map>

namespace weft::provider {

class Provider : public OrtEp {
public:
  /// Fails if the options are wrong.
  Provider(Ort::ConstSessionOptions session, const OrtLogger *logger);

private:
  void readOptions(Ort::ConstSessionOptions session);
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo *support);
  void bind(const OrtGraph **graphs, const OrtNode **nodes, size_t count,
            OrtNodeComputeInfo **kernels, OrtNode **contexts);

  Ort::Logger logger;
  ContextOptions contextOptions;
  std::vector<std::string> options;
  int64_t device = 0;
  /// What went wrong while claiming, which ONNX Runtime would only log.
  std::exception_ptr failure;
  /// The code for the graph that was last offered, by the ids of its nodes.
  std::unordered_map<size_t, std::shared_ptr<const Library>> claimed;
};

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_PROVIDER_H
