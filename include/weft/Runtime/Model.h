//===- Model.h - The C interface of a compiled model ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `opt-tool model.onnx -o model.so` writes a shared library that exports these
// functions. It holds its weights and needs nothing but the C library.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUNTIME_MODEL_H
#define WEFT_RUNTIME_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): this header is C too.

#define WEFT_MODEL_VERSION 2
#define WEFT_MODEL_API __attribute__((visibility("default")))

/// A dense row-major tensor, with a byte for each boolean.
typedef struct WeftTensor {
  const char *name;
  /// The element type, numbered as in ONNX's `TensorProto.DataType`.
  int64_t type;
  int64_t rank;
  const int64_t *shape;
  void *data;
} WeftTensor;

/// An axis of one of the inputs.
typedef struct WeftAxis {
  int64_t input, axis;
} WeftAxis;

/// An input that each run updates in place, such as a cache. Its memory is the
/// caller's, and `output` points to it.
typedef struct WeftState {
  int64_t input, output;
  /// The axis of a cache's positions, or -1.
  int64_t positionAxis;
  /// For each axis, one of the same size in an input that is no state. Where
  /// there is none, its `input` is -1.
  const WeftAxis *sizes;
} WeftState;

/// What a model takes and gives. A dynamic size is -1, and there is no data.
typedef struct WeftSignature {
  /// The `WEFT_MODEL_VERSION` that the model was compiled with.
  int64_t version;
  int64_t inputCount;
  const WeftTensor *inputs;
  int64_t outputCount;
  const WeftTensor *outputs;
  /// The CPU features that the code may use, as in "+avx2,+fma".
  const char *features;
  /// These exist from version 2 on.
  int64_t stateCount;
  const WeftState *states;
} WeftSignature;

/// Threads and memory for running the model, one call at a time.
typedef struct WeftSession WeftSession;

WEFT_MODEL_API const WeftSignature *weftGetSignature(void);

/// Uses all CPUs that the process may if `threads` is 0. Returns null if memory
/// or threads cannot be had.
WEFT_MODEL_API WeftSession *weftCreateSession(int64_t threads);

/// Takes the inputs in the signature's order and fills `outputs`. Returns null,
/// or a message if the run failed. The session owns the message and the outputs
/// until the next run, which may take those outputs as its inputs.
WEFT_MODEL_API const char *
weftRun(WeftSession *session, const WeftTensor *inputs, WeftTensor *outputs);

WEFT_MODEL_API void weftDestroySession(WeftSession *session);

// NOLINTEND(modernize-use-using)

#ifdef __cplusplus
}
#endif

#endif // WEFT_RUNTIME_MODEL_H
