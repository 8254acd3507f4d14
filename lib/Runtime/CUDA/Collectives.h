//===- Collectives.h - Sums and gathers over the shards' GPUs ---*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A sum runs on a second stream, beside the product that follows it. It goes
// through NCCL if every shard has that and a GPU of its own, and otherwise
// through the host and its communicator. So does what one stage hands to
// another, if every rank has them.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_COLLECTIVES_H
#define WEFT_LIB_RUNTIME_CUDA_COLLECTIVES_H

#include "../Core/Ranks.h"
#include "API.h"

namespace mlir::weft::runtime::cuda {

class Collectives {
public:
  explicit Collectives(device::Context &context) : context(context) {}
  void close();

  bool startSum(char *data, int64_t count, int64_t elementBytes);
  bool finishSum();
  bool gather(const Gathering &job);

  /// Returns true if `transfer` can be used. All ranks must ask.
  bool connectStages();
  bool transfer(device::Direction direction, int64_t peer, char *data,
                int64_t bytes);

  /// All shards must ask.
  bool allAgreeOn(int64_t choice);

  /// Makes `stream` wait for what has been put on the second stream.
  bool join(Handle stream);
  /// Waits for what a failed run has left there.
  void drain();

private:
  bool connect();
  bool connectNccl(Ranks::Group group, Handle &result);
  bool checkNccl(Result result);
  bool fork(Handle stream);
  bool reservePinned(int64_t bytes);
  bool sumOnHost();

  device::Context &context;
  const Nccl *nccl = nullptr;
  /// NCCL's communicators of this stage's shards and of all ranks, or null.
  Handle team = nullptr, world = nullptr;
  Handle side = nullptr, event = nullptr, arrival = nullptr;
  bool isConnected = false, areStagesConnected = false, isForked = false;

  Region parts = {}, votes = {};
  char *pinned = nullptr;
  int64_t pinnedBytes = 0;
  /// The sum whose terms are on their way to the host.
  struct {
    char *data;
    int64_t count, elementBytes;
  } pending = {};
};

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_COLLECTIVES_H
