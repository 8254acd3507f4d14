//===- Device.h - What the core asks of a device ----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A model is linked with the core and with one device's part, which defines
// these, and the functions of ABI.h that launch, check indices or involve other
// ranks.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_DEVICE_H
#define WEFT_LIB_RUNTIME_CORE_DEVICE_H

#include "weft/Runtime/ABI.h"

namespace mlir::weft::runtime::device {

/// What a session keeps of its device.
struct Context;

/// Numbered as in DLPack.
int64_t getType();
inline constexpr int64_t hostType = 1;
inline bool isHost() { return getType() == hostType; }

/// Returns null after setting `refusal`. The session's weights are mapped.
Context *open(WeftSession &session, const WeftSessionOptions &options,
              const char *&refusal);
void close(Context *context);

int64_t getNumber(const Context &context);
/// Returns the weights where kernels read them.
char *getWeights(Context &context);
/// Frees the device's own copy of them, if it has one.
void releaseWeights(Context &context);

/// Returns why the stream cannot be used, or null.
const char *setStream(Context &context, void *stream);

/// Calls `body`, which makes the launches of one run.
void run(Context &context, void (*body)(void *), void *argument);

/// Returns null after noting why in the session.
char *allocate(Context &context, int64_t bytes, bool isZeroed = false);
void release(Context &context, char *memory, int64_t bytes);

enum class Place {
  /// Kernels can use it as it is.
  Here,
  /// Only the host can.
  Host,
  Elsewhere
};
Place locate(Context &context, const void *address);

/// Copies in order with the launches, between any two places. The host may read
/// `to` once `wait` has returned, and reuse `from` then.
void copy(Context &context, char *to, const char *from, int64_t bytes);

/// Starts the launches that are held back. Returns false after noting why in
/// the session.
bool flush(Context &context);

/// Waits for the launches and copies. Returns false after noting in the session
/// why one has failed.
bool wait(Context &context);

enum class Direction { Send, Receive };
/// Carries bytes between this device and that of the rank `peer`, in order with
/// the launches. It may block until the peer makes the opposite call.
using Transfer = bool (*)(Context &context, Direction direction, int64_t peer,
                          char *data, int64_t bytes);
/// Returns null if tensors must go through the host, or after noting a failure.
/// All ranks must ask, and get the same answer.
Transfer findDirectTransfer(Context &context);

} // namespace mlir::weft::runtime::device

#endif // WEFT_LIB_RUNTIME_CORE_DEVICE_H
