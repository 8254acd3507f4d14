//===- Provider.cpp - Weft's part of one session of ONNX Runtime ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Provider.h"

#include "Kernel.h"
#include "Planner.h"
#include <algorithm>
#include <charconv>

using namespace weft::provider;

void Provider::readOptions(Ort::ConstSessionOptions session) {
  // ONNX Runtime files a provider's options under its name.
  const std::string prefix = "ep.weftexecutionprovider.";
  OrtKeyValuePairs *entries = nullptr;
  Ort::ThrowOnError(
      Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  for (const auto &[key, value] :
       Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.rfind(prefix, 0) != 0)
      continue;
    std::string name = key.substr(prefix.size());
    std::replace(name.begin(), name.end(), '_', '-');
    const char *end = value.data() + value.size();
    if (name != "device")
      options.push_back(name.append("=").append(value));
    else if (auto [rest, error] = std::from_chars(value.data(), end, device);
             rest != end || error != std::errc() || device < 0)
      throw std::runtime_error("Weft: device needs a GPU's number, not '" +
                               value + "'");
  }
  if (options.empty())
    return;
  // Later, ONNX Runtime would only log the error, and run without Weft.
  ScratchFolder scratch;
  Outcome outcome =
      compileApart(scratch / "none.onnx", scratch / "none.so", options);
  if (outcome.status == 2)
    throw std::runtime_error("Weft: " + outcome.describeErrors());
}

Provider::Provider(Ort::ConstSessionOptions session, const OrtLogger *logger)
    : OrtEp{}, logger(logger), contextOptions(session) {
  readOptions(session);
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp *) noexcept { return providerName; };
  GetCapability = [](OrtEp *self, const OrtGraph *graph,
                     OrtEpGraphSupportInfo *support) noexcept {
    return guard([&] {
      static_cast<Provider *>(self)->claim(Ort::ConstGraph(graph), support);
    });
  };
  Compile = [](OrtEp *self, const OrtGraph **graphs, const OrtNode **nodes,
               size_t count, OrtNodeComputeInfo **kernels,
               OrtNode **contexts) noexcept {
    return guard([&] {
      static_cast<Provider *>(self)->bind(graphs, nodes, count, kernels,
                                          contexts);
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp *, OrtNodeComputeInfo **kernels,
                               size_t count) noexcept {
    for (size_t i = 0; i < count; ++i)
      delete static_cast<Kernel *>(kernels[i]);
  };
}

/// It compiles already, because a failure after this would end the session.
void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo *support) {
  claimed.clear();
  std::vector<CompiledGroup> groups;
  for (Ort::ConstNode node : graph.GetNodes())
    if (isOwnContext(node))
      groups.push_back({{node}, nullptr});
  // In a context model, the other nodes were left to ONNX Runtime on purpose.
  try {
    if (groups.empty())
      groups = Planner(graph, options, logger).run();
  } catch (const std::exception &) {
    // It is no fault of the model's. Claiming a node leads on to `bind`.
    failure = std::current_exception();
    groups = {{{graph.GetNodes().at(0)}, nullptr}};
  }

  for (const CompiledGroup &group : groups) {
    // The compiled code holds the weights, so ONNX Runtime can free them. What
    // a context node reads is the default of an input.
    OrtNodeFusionOptions fusion = {
        ORT_API_VERSION,
        /*drop_constant_initializers=*/group.library != nullptr};
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(
        support, group.nodes.data(), group.nodes.size(), &fusion));
    for (const OrtNode *node : group.nodes)
      claimed[Ort::ConstNode(node).GetId()] = group.library;
  }
}

void Provider::bind(const OrtGraph **graphs, const OrtNode **nodes,
                    size_t count, OrtNodeComputeInfo **kernels,
                    OrtNode **contexts) {
  if (failure)
    std::rethrow_exception(failure);
  std::vector<std::unique_ptr<Kernel>> made;
  std::vector<Ort::Node> saved;
  for (size_t i = 0; i < count; ++i) {
    Ort::ConstGraph graph(graphs[i]);
    Ort::ConstNode fused(nodes[i]), first = graph.GetNodes().front();
    std::shared_ptr<const Library> library =
        isOwnContext(first) ? loadContext(graph, first, contextOptions)
                            : claimed.at(first.GetId());
    made.push_back(std::make_unique<Kernel>(library, fused, device));
    if (contextOptions.isWritten)
      saved.push_back(saveContext(graph, fused, *library, contextOptions));
  }
  claimed.clear();
  for (size_t i = 0; i < count; ++i) {
    kernels[i] = made[i].release();
    if (contextOptions.isWritten)
      contexts[i] = saved[i].release();
  }
}
