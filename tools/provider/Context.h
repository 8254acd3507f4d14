//===- Context.h - Compiled code in EPContext nodes -------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_CONTEXT_H
#define WEFT_TOOLS_PROVIDER_CONTEXT_H

#include "Library.h"
#include "OnnxRuntime.h"

namespace weft::provider {

/// What the session's options say about context models.
struct ContextOptions {
  explicit ContextOptions(Ort::ConstSessionOptions session);

  bool isWritten, isEmbedded;
  std::string path, namePrefix;
};

/// Returns true for an EPContext node that this provider wrote.
bool isOwnContext(Ort::ConstNode node);

std::shared_ptr<const Library> loadContext(Ort::ConstGraph graph,
                                           Ort::ConstNode node,
                                           const ContextOptions &options);

/// Returns the node that stands for `fused` in a context model.
Ort::Node saveContext(Ort::ConstGraph graph, Ort::ConstNode fused,
                      const Library &library, const ContextOptions &options);

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_CONTEXT_H
