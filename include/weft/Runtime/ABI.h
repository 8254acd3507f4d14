//===- ABI.h - What generated code and the runtime share ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Both sides are linked into each compiled model, so this may change freely.
// A kernel takes its arguments as an array of 64-bit words, in which a tensor
// is its address, then its sizes, then its strides in elements.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUNTIME_ABI_H
#define WEFT_RUNTIME_ABI_H

#include "weft/Runtime/Model.h"

namespace mlir::weft::runtime {

/// A compiled model is its shared library, a section of weights for each rank,
/// where each of those lies, and then the trailer.
struct WeightSection {
  int64_t offset, size;
};
struct WeightTrailer {
  int64_t sectionCount;
  uint64_t magic;
};
inline constexpr uint64_t weightMagic = 0x5354'4757'5446'4557; // "WEFTWGTS"
/// The largest page size, which each section's offset is a multiple of.
inline constexpr int64_t weightAlignment = 1 << 16;

/// Dense rows, of which each shard has some positions and all get all.
struct Gathering {
  /// Positions of a shard's row, and where they go in the whole row.
  struct Run {
    int64_t shard, from, to, count;
  };
  const char *part;
  char *whole;
  int64_t rows, partRowBytes, wholeRowBytes, positionBytes, runCount;
  const Run *runs;
};

/// A tensor that goes into or out of some stretch. The model's inputs are
/// first, and of those the optional ones last.
struct LinkInfo {
  int64_t rank, elementBytes;
  /// The stage that computes it, and the input whose memory it has, or -1.
  int64_t stage, state;
  /// For an input, whether micro-batches split its first axis.
  int64_t isBatched;
  /// The other stages that need it.
  int64_t readerCount;
  const int64_t *readers;
};

struct StretchInfo {
  /// Every stage runs one whose stage is -1, once and on the whole batch.
  int64_t stage;
  /// Returns false after one of the runtime's functions has failed.
  bool (*run)(WeftSession *session, const WeftTensor *inputs,
              const char *weights);
  /// Numbers of links.
  int64_t inputCount;
  const int64_t *inputs;
  int64_t outputCount;
  const int64_t *outputs;
};

struct AxisList {
  int64_t count;
  const int64_t *axes;
};

struct Plan {
  int64_t linkCount;
  const LinkInfo *links;
  int64_t stretchCount;
  const StretchInfo *stretches;
  /// The link of each of the model's outputs.
  const int64_t *results;
  /// For each of them, the axes that it lacks where their size is 1.
  const AxisList *squeezed;
  /// The most slots that a stretch reserves.
  int64_t slotCount;
  /// Whether further ranks may run copies of the model.
  int64_t hasReplicas;
  int64_t optionalCount;
  const WeftTensor *optionalInputs;
  /// Their values. The data is given as an offset into the weights.
  const WeftTensor *defaults;
  int64_t propertyCount;
  const WeftProperty *properties;
  /// What all ranks must agree on.
  int64_t fingerprint;
};

} // namespace mlir::weft::runtime

// The compiler defines these.
extern "C" const WeftSignature weftSignature;
extern "C" const mlir::weft::runtime::Plan weftPlan;

// The runtime defines these. A flag is a word too.
extern "C" {
/// Return memory that stays valid for this run, or null.
char *weftReserveSlot(WeftSession *session, int64_t slot, int64_t bytes);
/// With `isFinal` the output's sizes are set, and this is all its memory.
char *weftReserveOutput(WeftSession *session, int64_t output, int64_t bytes,
                        int64_t isFinal);
void weftSetOutputSize(WeftSession *session, int64_t output, int64_t axis,
                       int64_t size);
/// `work` estimates the operations, to tell whether sharing them out will pay.
void weftLaunch(WeftSession *session, void *kernel, const int64_t *arguments,
                int64_t work);
/// Starts to sum `{data, count, element bytes}` over the shards, in place,
/// after finishing the sum before it.
bool weftStartAllReduce(WeftSession *session, const int64_t *arguments);
bool weftFinishAllReduce(WeftSession *session, const int64_t *arguments);
/// Replaces `{floats, count}` by their mean over the replicas.
bool weftAverageReplicas(WeftSession *session, const int64_t *arguments);
/// Says that the weights `{data, bytes}` will not be read again soon.
bool weftReleaseWeights(WeftSession *session, const int64_t *arguments);
/// Takes a `Gathering`.
bool weftAllGather(WeftSession *session, const int64_t *arguments);
/// Waits for a number that a kernel writes.
bool weftReadSize(WeftSession *session, const int64_t *source, int64_t *size);

/// Return false, and note `message`, unless the check holds.
bool weftCheckEqual(WeftSession *session, int64_t lhs, int64_t rhs,
                    const char *message, int64_t showsSizes);
bool weftCheckIndices(WeftSession *session, const int64_t *indices,
                      int64_t count, int64_t length, const char *message);
}

#endif // WEFT_RUNTIME_ABI_H
