//===- Kernel.h - Runs a compiled model for a node --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_KERNEL_H
#define WEFT_TOOLS_PROVIDER_KERNEL_H

#include "Library.h"
#include "OnnxRuntime.h"
#include <mutex>

namespace weft::provider {

class Kernel : public OrtNodeComputeInfo {
public:
  /// Fails unless `library` takes and gives what `node` does.
  Kernel(std::shared_ptr<const Library> library, Ort::ConstNode node,
         int64_t device);
  ~Kernel();

private:
  class Runner;

  std::unique_ptr<Runner> takeRunner();
  void compute(Ort::KernelContext context);

  std::shared_ptr<const Library> library;
  int64_t device;
  /// The node's places of the library's inputs and outputs.
  std::vector<size_t> inputPlaces, outputPlaces;
  /// Each concurrent run has a session of its own. They share the weights.
  std::vector<std::unique_ptr<Runner>> idle;
  std::mutex idleMutex;
  /// On a GPU each session would hold a copy of them, so there runs take turns.
  std::mutex deviceMutex;
};

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_KERNEL_H
