//===- Device.cpp - The CPU as a device -----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Core/Session.h"
#include "Cores.h"
#include "ThreadPool.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <new>
#include <sys/mman.h>

using namespace mlir::weft::runtime;

/// Below this many operations, handing work to other threads costs more.
static constexpr int64_t smallestParallelWork = 1 << 14;

struct device::Context {
  ThreadPool pool;
};

int64_t device::getType() { return 1; }

const char *device::setStream(Context &, void *stream) {
  return stream ? "the model runs on the CPU, which has no streams" : nullptr;
}

static bool startThreads(ThreadPool &pool, const WeftSessionOptions &options) {
  if (options.pool)
    return pool.borrow(*options.pool);
  // Threads that take turns on a CPU would only wait for each other.
  int64_t usable = countUsableCores();
  return pool.start(options.threads <= 0 ? usable
                                         : std::min(options.threads, usable));
}

device::Context *device::open(const WeftSessionOptions &options,
                              const char *&refusal) {
  if (weftCheckHost(&refusal) == WeftUnsupportedCPU)
    return nullptr;
  if (options.device != 0) {
    refusal = "the model runs on the CPU, which is device 0";
    return nullptr;
  }
  refusal = "memory or threads cannot be had";
  void *memory = aligned_alloc(alignof(Context), sizeof(Context));
  Context *context = memory ? new (memory) Context : nullptr;
  if (context && startThreads(context->pool, options))
    return context;
  close(context);
  return nullptr;
}

void device::close(Context *context) {
  if (context)
    context->~Context();
  free(context);
}

void device::run(Context &context, void (*body)(void *), void *argument) {
  context.pool.lead(body, argument);
}

char *device::allocate(int64_t bytes) {
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<char *>(memory);
}

void device::release(char *memory, int64_t bytes) { munmap(memory, bytes); }

void device::copy(Context &, char *to, const char *from, int64_t bytes) {
  std::copy_n(from, bytes, to);
}

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

void weftLaunch(WeftSession *session, void *kernel, const int64_t *arguments,
                int64_t work) {
  session->device->pool.run(reinterpret_cast<Kernel>(kernel), arguments,
                            work >= smallestParallelWork);
  session->ranks.poll();
}

int64_t weftReadSize(WeftSession *, const int64_t *source) { return *source; }

bool weftCheckIndices(WeftSession *session, const int64_t *indices,
                      int64_t count, int64_t length, const char *message) {
  for (int64_t i = 0; i < count; ++i)
    if (indices[i] < -length || indices[i] >= length)
      return session->fail(WeftBadInput,
                           "%s %" PRId64
                           " is out of range: it must be in [%" PRId64
                           ", %" PRId64 ")",
                           message, indices[i], -length, length);
  return true;
}

/// LLVM calls this to move a bf16, and libgcc has it only from version 13 on.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" __bf16 __truncsfbf2(float value) {
  uint32_t bits = __builtin_bit_cast(uint32_t, value);
  bits = __builtin_isnan(value) ? bits | 0x400000
                                : bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_bit_cast(__bf16, static_cast<uint16_t>(bits >> 16));
}
