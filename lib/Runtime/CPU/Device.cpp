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
#include <cstring>
#include <new>
#include <sys/mman.h>

using namespace mlir::weft::runtime;

struct device::Context {
  ThreadPool pool;
  char *weights;
};

int64_t device::getType() { return hostType; }
int64_t device::getNumber(const Context &) { return 0; }
char *device::getWeights(Context &context) { return context.weights; }
void device::releaseWeights(Context &) {}
bool device::flush(Context &) { return true; }
device::Transfer device::findDirectTransfer(Context &) { return nullptr; }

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

device::Context *device::open(WeftSession &session,
                              const WeftSessionOptions &options,
                              const char *&refusal) {
  if (weftCheckHost(&refusal) == WeftUnsupportedCPU)
    return nullptr;
  if (options.device > 0) {
    refusal = "the model runs on the CPU, which is device 0";
    return nullptr;
  }
  refusal = "memory or threads cannot be had";
  void *memory = aligned_alloc(alignof(Context), sizeof(Context));
  Context *context = memory ? new (memory) Context : nullptr;
  if (context)
    context->weights = session.weights.data;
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

char *device::allocate(Context &, int64_t bytes, bool) {
  return mapHostMemory(bytes);
}

void device::release(Context &, char *memory, int64_t bytes) {
  munmap(memory, bytes);
}

device::Place device::locate(Context &, const void *) { return Place::Here; }

void device::copy(Context &, char *to, const char *from, int64_t bytes) {
  std::copy_n(from, bytes, to);
}

bool device::wait(Context &) { return true; }

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

void weftLaunch(WeftSession *session, void *kernel, const int64_t *arguments,
                int64_t work) {
  session->device->pool.run(reinterpret_cast<Kernel>(kernel), arguments, work);
  session->ranks.poll();
}

bool weftStartAllReduce(WeftSession *session, const int64_t *arguments) {
  return session->ranks.startSum(__builtin_bit_cast(char *, arguments[0]),
                                 arguments[1], arguments[2]);
}

bool weftFinishAllReduce(WeftSession *session, const int64_t *) {
  return session->ranks.finishSum();
}

bool weftAllGather(WeftSession *session, const int64_t *arguments) {
  return session->ranks.gather(*reinterpret_cast<const Gathering *>(arguments));
}

bool weftAverageReplicas(WeftSession *session, const int64_t *arguments) {
  return session->ranks.averageReplicas(
      __builtin_bit_cast(float *, arguments[0]), arguments[1]);
}

bool weftReleaseWeights(WeftSession *session, const int64_t *arguments) {
  session->weights.release(__builtin_bit_cast(const char *, arguments[0]),
                           arguments[1]);
  return true;
}

bool weftCheckIndices(WeftSession *session, const int64_t *indices,
                      int64_t count, int64_t length, const char *message) {
  for (int64_t i = 0; i < count; ++i)
    if (indices[i] < -length || indices[i] >= length)
      return session->refuseIndex(message, indices[i], length);
  return true;
}
