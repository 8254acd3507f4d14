//===- Queue.h - Launches, gathered so that they go as a graph --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Launches are held back until something must follow them. Their words then go
// to the device in one copy. A sequence that has been seen before is captured
// as a graph, which serves from then on: as the kernels read their words from
// memory, it does so at any length of a cache.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_QUEUE_H
#define WEFT_LIB_RUNTIME_CUDA_QUEUE_H

#include "../Core/Device.h"
#include "API.h"
#include "Array.h"
#include "weft/Runtime/CUDA.h"

namespace mlir::weft::runtime::cuda {

class Queue {
public:
  /// Puts the work of a library on a stream, which may be capturing.
  using Call = bool (*)(device::Context &context, const int64_t *words,
                        Handle stream);

  explicit Queue(device::Context &context) : context(context) {}

  bool open();
  void close();

  void launch(const KernelInfo &kernel, const int64_t *words, int64_t blocks);
  void call(Call function, const int64_t *words, int64_t count,
            bool isCollective = false);

  /// Hands all that is held back to the device, without waiting. Returns false
  /// if the run has failed.
  bool flush();

private:
  struct Step {
    const KernelInfo *kernel;
    Call function;
    int64_t firstWord, wordCount, blocks;
  };

  struct Sequence {
    Array<Step> steps;
    Array<int64_t> words;
  };

  struct Recording : Sequence {
    Handle graph = nullptr;
    int64_t lastUse = 0;
    /// Counts the captures of collectives, as the other shards do.
    int64_t capture = 0;
  };

  void add(Step step, const int64_t *words);
  bool issue(const Sequence &sequence, Handle stream);
  bool isRepeatOf(const Recording &recording) const;
  bool adaptBlocks(Recording &recording) const;
  bool capture(Recording &recording);
  void dropGraph(Recording &recording);
  void remember(Recording &recording);
  bool submit();

  device::Context &context;
  Sequence held;
  int64_t *table = nullptr;
  /// The caller's stream may be one that cannot be captured.
  Handle captureStream = nullptr;
  Recording recordings[16];
  int64_t uses = 0, collectiveCaptures = 0;
  bool holdsCollective = false;
};

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_QUEUE_H
