//===- Device.h - What the core asks of a device ----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A model is linked with the core and with one device's part, which defines
// these, and the functions of ABI.h that launch or that read tensors.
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

/// Returns null after setting `refusal`.
Context *open(const WeftSessionOptions &options, const char *&refusal);
void close(Context *context);
/// Returns why the stream cannot be used, or null.
const char *setStream(Context &context, void *stream);

/// Calls `body`, which makes the launches of one run.
void run(Context &context, void (*body)(void *), void *argument);

/// Returns null if the memory cannot be had.
char *allocate(int64_t bytes);
void release(char *memory, int64_t bytes);
void copy(Context &context, char *to, const char *from, int64_t bytes);

} // namespace mlir::weft::runtime::device

#endif // WEFT_LIB_RUNTIME_CORE_DEVICE_H
