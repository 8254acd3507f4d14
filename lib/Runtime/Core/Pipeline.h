//===- Pipeline.h - Running stretches on micro-batches --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each stage takes its stretches in order, and each of those for all
// micro-batches. Sending never waits, so no two stages wait for each other. A
// model without stages is one stretch on one micro-batch.
//
// A transfer between devices does wait for its other end. There the stages go
// in waves, and all make their transfers in one order, so none waits for ever.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_PIPELINE_H
#define WEFT_LIB_RUNTIME_CORE_PIPELINE_H

#include "Memory.h"
#include "weft/Runtime/ABI.h"

namespace mlir::weft::runtime {

class Pipeline {
public:
  explicit Pipeline(WeftSession &session) : session(session) {}
  Pipeline(const Pipeline &) = delete;
  ~Pipeline();

  /// Without `allocate`, the outputs stay in the session's memory.
  struct Destination {
    WeftAllocateOutput allocate;
    void *context;
  };

  /// Returns false after noting why in the session.
  bool run(const WeftTensor *inputs, WeftTensor *outputs, Destination where);

  /// Gives an output of the last run the shape that the caller is to see.
  void squeeze(int64_t output, WeftTensor &tensor);

  /// These are about the stretch that is running.
  char *reserveOutput(int64_t output, int64_t bytes, bool isFinal);
  void setOutputSize(int64_t output, int64_t axis, int64_t size);

  /// Frees the device's memory, except what holds one of the `kept` tensors.
  void releaseMemory(const WeftTensor *kept, int64_t keptCount);

  int64_t wantedBatches = 0;

private:
  /// A link's tensor in one micro-batch, or in the whole batch.
  struct Held {
    /// Two, so that one run can read what the run before it wrote.
    Region regions[2];
    /// What goes to another rank, or comes from one, passes through this.
    Region onHost;
    char *data;
    int64_t *shape;
    bool isPresent;
    /// The output that the caller has given memory for, or -1, and that memory.
    int64_t lentFor;
    char *lent;
  };
  static constexpr int64_t mostBatches = 256, whole = mostBatches;

  bool prepare(int64_t batch);

  int64_t countBatches(const WeftTensor *inputs) const;
  bool bindInputs(const WeftTensor *inputs, int64_t batch, int64_t batches);
  bool send(int64_t link, Held &tensor);
  bool receive(int64_t link, Held &tensor);
  bool handOver(int64_t link, Held &tensor);
  bool runStretch(const StretchInfo &next, int64_t batch);
  bool runIfOwn(const StretchInfo &next, int64_t batch, int64_t batches);
  bool runInTurn(int64_t batches);
  bool runInWaves(int64_t batches);
  bool joinBatches(int64_t link, int64_t batches);
  char *borrowOutput(int64_t output, const Held &tensor);
  bool runAll(const WeftTensor *inputs, WeftTensor *outputs);

  WeftSession &session;
  Held *held[mostBatches + 1] = {};
  WeftTensor *operands = nullptr;
  /// Room for the shape of each output, `highestRank` apart.
  int64_t *squeezedShapes = nullptr;
  int64_t highestRank = 0;
  int side = 0;
  Destination destination = {};
  device::Transfer directTransfer = nullptr;
  const StretchInfo *stretch = nullptr;
  Held *current = nullptr;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CORE_PIPELINE_H
