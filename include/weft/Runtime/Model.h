//===- Model.h - The C interface of a compiled model ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `opt-tool model.onnx -o model.so` writes a shared library that exports these
// functions. It holds its weights and needs nothing but the C library, and for
// a GPU its driver and cuBLASLt. Separate sessions may be used in separate
// threads.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUNTIME_MODEL_H
#define WEFT_RUNTIME_MODEL_H

#include <stdint.h>

#if defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): this header is C too.

#define WEFT_MODEL_VERSION 2
#define WEFT_MODEL_API __attribute__((visibility("default")))

typedef enum WeftStatus {
  WeftOk,
  /// The host lacks instructions that the model was compiled with.
  WeftUnsupportedCPU,
  /// The weights at the end of the file are missing.
  WeftDamagedFile,
  WeftOutOfMemory,
  /// An input has the wrong type, sizes or layout, or an index is out of range.
  WeftBadInput,
  /// There are too few or too many ranks, or one of them has failed.
  WeftRankFailure,
  /// The GPU, its driver or a library that the model needs is missing or too
  /// old.
  WeftUnsupportedDevice,
  /// The driver or one of those libraries has reported an error.
  WeftDeviceFailure,
} WeftStatus;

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
  /// The stage that keeps it, or -1 if any may read it. Other stages read only
  /// its shape.
  int64_t stage;
  /// If each shard keeps a part: the axis, its whole size, and for one shard
  /// after another the positions that it keeps. Otherwise the axis is -1.
  int64_t shardAxis, wholeSize;
  const int64_t *positions;
} WeftState;

/// What a model takes and gives. A dynamic size is -1, and there is no data. If
/// the source squeezes an output, a run may give it fewer axes than it has
/// here.
typedef struct WeftSignature {
  /// The `WEFT_MODEL_VERSION` that the model was compiled with.
  int64_t version;
  int64_t inputCount;
  const WeftTensor *inputs;
  int64_t outputCount;
  const WeftTensor *outputs;
  /// The CPU features that the code may use, as in "+avx2,+fma", or the oldest
  /// GPU that runs it, as in "sm_80".
  const char *features;
  /// These exist from version 2 on.
  int64_t stateCount;
  const WeftState *states;
  /// The model needs `stages * shards` ranks, of which each stage has
  /// consecutive ones. With 0 shards it sums over any number, and needs a
  /// communicator even for one.
  int64_t stages, shards;
} WeftSignature;

/// A fact about a model. A key may occur several times.
typedef struct WeftProperty {
  const char *key, *value;
} WeftProperty;

/// What the ONNX file said of itself, and the labels of its axes, as JSON.
#define WEFT_SOURCE "source"
/// The name of an input of the source that was compiled as a weight.
#define WEFT_FIXED_INPUT "fixed input"
/// A hash of the graph and the weights of a model that has several ranks.
#define WEFT_FINGERPRINT "fingerprint"
/// Why the prompts of a decoder must not be padded on the left.
#define WEFT_NO_LEFT_PADDING "no left padding"
/// Why a row of a decoder's batch depends on the others.
#define WEFT_ROWS_INTERACT "rows interact"
/// How many positions a row of a decoder may reach.
#define WEFT_CAPACITY "capacity"
/// How many positions one run may add, if that is fewer.
#define WEFT_LONGEST_STEP "longest step"
/// The name of state that each step replaces. A new sequence needs zeros there.
#define WEFT_RECURRENT_STATE "recurrent state"
/// The name of a cache that loses or changes earlier positions.
#define WEFT_NO_REWIND "no rewind"

/// Why a run without a past may be refused, though the source takes it.
#define WEFT_NEEDS_PAST "needs past"

/// How the ranks of a model reach each other. Messages with the same ranks and
/// tag arrive in order. It is called only from the thread that calls `weftRun`.
typedef struct WeftCommunicator {
  void *context;
  int64_t rank, size;
  /// These start a transfer and return a request for it, without waiting.
  void *(*send)(void *context, int64_t peer, int64_t tag, const void *data,
                int64_t bytes);
  void *(*receive)(void *context, int64_t peer, int64_t tag, void *data,
                   int64_t bytes);
  /// Ends a request. Returns 0 if it will never be done.
  int (*wait)(void *context, void *request);
  /// Lets transfers advance. It may be null.
  void (*poll)(void *context);
} WeftCommunicator;

/// Threads of the caller's, which a session borrows for the length of each run.
typedef struct WeftThreadPool {
  void *context;
  /// How many calls can run at a time.
  int64_t threads;
  /// Calls `work(argument, i)` for each i below `count`, on any threads and in
  /// any order, and returns when all have. The first call runs the model, and
  /// the others help it from when they start.
  void (*run)(void *context, int64_t count,
              void (*work)(void *argument, int64_t index), void *argument);
} WeftThreadPool;

/// Zeros are the defaults. Later versions may add members at the end.
typedef struct WeftSessionOptions {
  /// `sizeof(WeftSessionOptions)`.
  int64_t size;
  /// As for `weftCreateSession`. It does not count if there is a `pool`.
  int64_t threads;
  /// With one, the session starts no threads, and calls the communicator from
  /// one of the pool's.
  const WeftThreadPool *pool;
  const WeftCommunicator *communicator;
  /// Which of the devices of the model's type runs it. With -1, the ranks take
  /// the devices in turn.
  int64_t device;
  /// The queue that the work goes to, on a device that has such.
  void *stream;
  /// If set, it is told with `context` how many bytes of the weights have been
  /// copied to the device, and of how many.
  void (*progress)(void *context, int64_t done, int64_t total);
  void *context;
} WeftSessionOptions;

/// Returns memory for an output of these sizes, which overlaps no input, or
/// null to end the run.
typedef void *(*WeftAllocateOutput)(void *context, int64_t output, int64_t rank,
                                    const int64_t *shape);

/// Threads and memory for running the model, one call at a time.
typedef struct WeftSession WeftSession;

WEFT_MODEL_API const WeftSignature *weftGetSignature(void);

/// These list the inputs that have a default, which the signature leaves out,
/// and the model's properties. Some models of version 2 lack them, and
/// `weftSetOptionalInputs`.
WEFT_MODEL_API const WeftTensor *weftGetOptionalInputs(int64_t *count);
WEFT_MODEL_API const WeftProperty *weftGetProperties(int64_t *count);

/// Says whether this host can run the model. If not, and `message` is not null,
/// that gets the reason.
WEFT_MODEL_API WeftStatus weftCheckHost(const char **message);

/// Uses all CPUs that the process may if `threads` is 0, and never more.
/// Returns null if the CPU does not suit, or memory or threads cannot be had.
WEFT_MODEL_API WeftSession *weftCreateSession(int64_t threads);

/// Returns the type of the device that the model runs on, numbered as in
/// DLPack: 1 for the CPU, and 2 for CUDA. Some models of version 2 lack this
/// and the next seven, and `weftRunInto`.
WEFT_MODEL_API int64_t weftGetDeviceType(void);
/// Null `options` are the defaults. If it returns null, and `message` is not
/// null, that gets the reason, which lasts until this thread's next such call.
WEFT_MODEL_API WeftSession *
weftCreateSessionWithOptions(const WeftSessionOptions *options,
                             const char **message);
/// Sends later runs to another stream. The CPU has only the null one.
WEFT_MODEL_API WeftStatus weftSetStream(WeftSession *session, void *stream);

/// Returns which of the devices of the model's type the session uses.
WEFT_MODEL_API int64_t weftGetDevice(const WeftSession *session);

/// Returns zeros in the device's memory, or null. A run copies tensors that lie
/// elsewhere there and back, so this is the place for state. Free it before the
/// session ends.
WEFT_MODEL_API void *weftAllocate(WeftSession *session, int64_t bytes);
WEFT_MODEL_API void weftFree(WeftSession *session, void *memory, int64_t bytes);
/// Either side may be the host's memory or the device's.
WEFT_MODEL_API WeftStatus weftCopy(WeftSession *session, void *to,
                                   const void *from, int64_t bytes);
/// Frees the session's weights and arena on a GPU, for a caller whose
/// allocations must outlive them. From then on the session refuses to run.
WEFT_MODEL_API void weftRetireSession(WeftSession *session);

/// Does what `weftCreateSession` does, for one rank. All ranks must run with
/// the same inputs, apart from their state, and the first stage gets the
/// outputs. If a run fails on one rank the host must end the others.
WEFT_MODEL_API WeftSession *
weftCreateRankSession(int64_t threads, const WeftCommunicator *communicator);
/// Sets into how many parts a pipeline splits a batch of independent rows. All
/// ranks must agree. The default, 0, is four for each stage.
WEFT_MODEL_API void weftSetMicroBatches(WeftSession *session, int64_t count);
/// Returns how many bytes of weights the session has mapped.
WEFT_MODEL_API int64_t weftGetWeightBytes(const WeftSession *session);
/// Returns how many it has reserved for its outputs and all that leads to them.
/// Some models of version 2 lack this.
WEFT_MODEL_API int64_t weftGetArenaBytes(const WeftSession *session);

/// Makes later runs use these tensors for the optional inputs of their names,
/// and the defaults for all others. Their shapes and data stay the caller's,
/// and must be valid during those runs. After a failure all have their
/// defaults.
WEFT_MODEL_API WeftStatus weftSetOptionalInputs(WeftSession *session,
                                                int64_t count,
                                                const WeftTensor *inputs);

/// Takes the inputs in the signature's order and fills `outputs`. Returns null,
/// or a message if the run failed. The session owns the message and the outputs
/// until the next run, which may take those outputs as its inputs. An input may
/// be in the host's memory or the device's. The outputs are in the host's,
/// apart from state, which is where its input is.
WEFT_MODEL_API const char *
weftRun(WeftSession *session, const WeftTensor *inputs, WeftTensor *outputs);

/// Does what `weftRun` does, but calls `allocate` once for each output that is
/// no state, and leaves it there. Kernels write to that memory themselves where
/// they can, so it may hold anything after a failure.
WEFT_MODEL_API WeftStatus weftRunInto(WeftSession *session,
                                      const WeftTensor *inputs,
                                      WeftTensor *outputs,
                                      WeftAllocateOutput allocate,
                                      void *context);

/// How the last run ended, and why.
WEFT_MODEL_API WeftStatus weftGetStatus(const WeftSession *session);
WEFT_MODEL_API const char *weftGetMessage(const WeftSession *session);

#ifdef DLPACK_DLL
/// Does what `weftRun` does, on dense row-major tensors. If an input that is no
/// state is on the model's device, the outputs stay there.
WEFT_MODEL_API WeftStatus weftRunDLPack(WeftSession *session,
                                        const DLTensor *inputs,
                                        DLTensor *outputs);
#endif

WEFT_MODEL_API void weftDestroySession(WeftSession *session);

// NOLINTEND(modernize-use-using)

#ifdef __cplusplus
}
#endif

#endif // WEFT_RUNTIME_MODEL_H
