//===- Simulator.h - A GPU and its libraries, on the host -------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This stands in for the driver, cuBLASLt and NCCL, so that the runtime and the
// kernels are the very ones that a GPU gets. It is as unhelpful as their
// documentation allows: streams run only when they are waited for, threads and
// blocks in a random order, and new memory holds NaNs. A broken rule ends the
// process with a message.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_SIMULATOR_SIMULATOR_H
#define WEFT_LIB_RUNTIME_CUDA_SIMULATOR_SIMULATOR_H

#include "../API.h"
#include "weft/Runtime/CUDA.h"

#include <functional>
#include <mutex>

namespace mlir::weft::runtime::cuda::simulator {

/// Reads a number from a list such as "gpus=2,trace=1" in `WEFT_SIMULATOR`.
int64_t getSetting(const char *name, int64_t otherwise);

/// Prints a line under the setting `trace`.
__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
void require(bool holds, const char *rule);

/// Every function that is stood in for holds this.
extern std::mutex mutex;
using Lock = std::lock_guard<std::mutex>;

/// Returns the GPU of the thread's context, which it must have.
int getCurrentGpu();

//===----------------------------------------------------------------------===//
// Memory.cpp
//===----------------------------------------------------------------------===//

struct Allocation {
  char *start;
  size_t bytes;
  /// -1 for the host's pinned memory.
  int gpu;
};

/// Returns null if the GPU has no room.
void *allocate(size_t bytes, int gpu);
void release(void *start);
size_t countFreeBytes(int gpu);
size_t countAllBytes();
const Allocation *findAllocation(const void *address);
/// Returns true if all the bytes lie in one allocation of that GPU's.
bool isOnGpu(const void *address, size_t bytes, int gpu);
/// Returns true for the address of something that the host has mapped.
bool isOnHost(int64_t word);

/// The host faults on the GPUs' memory, except while one of these exists.
struct MemoryAccess {
  MemoryAccess();
  MemoryAccess(const MemoryAccess &) = delete;
  ~MemoryAccess();
};

//===----------------------------------------------------------------------===//
// Threads.cpp and Streams.cpp
//===----------------------------------------------------------------------===//

void runKernel(Entry entry, unsigned blocks, size_t sharedBytes,
               const int64_t *words, Status *status);

/// Adds work to a stream, or to the graph that it captures. `kind` is for the
/// trace.
void enqueue(Handle stream, const char *kind, std::function<void()> work);
bool isCapturing(Handle stream);
void finishStreams(int gpu);

// NOLINTBEGIN(readability-identifier-naming)
#define WEFT_DRIVER(name, suffix, ...) Result name(__VA_ARGS__);
#define WEFT_BLAS(name, ...) Result name(__VA_ARGS__);
#define WEFT_NCCL(name, ...) Result name(__VA_ARGS__);
#include "../API.def"
// NOLINTEND(readability-identifier-naming)

} // namespace mlir::weft::runtime::cuda::simulator

#endif // WEFT_LIB_RUNTIME_CUDA_SIMULATOR_SIMULATOR_H
