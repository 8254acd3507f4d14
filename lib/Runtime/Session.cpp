//===- Session.cpp - The C interface of a compiled model ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The runtime uses only the C library, so that a model loads anywhere.
//
//===----------------------------------------------------------------------===//

#include "Memory.h"
#include "ThreadPool.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <sched.h>

using namespace mlir::weft::runtime;

/// The compiler defines this: the number of slots that a run reserves.
extern "C" const int64_t weftSlotCount;

/// Below this many operations, handing work to other threads costs more.
static constexpr int64_t smallestParallelWork = 1 << 14;

namespace {
struct Output {
  /// Two, so that one run can read what the run before it wrote.
  Region regions[2];
  char *data;
  int64_t *shape;
};
} // namespace

struct WeftSession {
  ThreadPool pool;
  Region *slots = nullptr;
  Output *outputs = nullptr;
  int side = 0;
  char message[1024] = "";

  __attribute__((format(printf, 2, 3))) bool fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    return false;
  }
};

template <typename T>
static T *allocateZeros(int64_t count) {
  return static_cast<T *>(calloc(count + 1, sizeof(T)));
}

const WeftSignature *weftGetSignature() { return &weftSignature; }

WeftSession *weftCreateSession(int64_t threads) {
  cpu_set_t cpus;
  if (threads <= 0)
    threads =
        sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
  void *memory = aligned_alloc(alignof(WeftSession), sizeof(WeftSession));
  if (!memory)
    return nullptr;
  auto *session = new (memory) WeftSession;
  session->slots = allocateZeros<Region>(weftSlotCount);
  session->outputs = allocateZeros<Output>(weftSignature.outputCount);
  bool isReady =
      session->slots && session->outputs && session->pool.start(threads);
  for (int64_t i = 0; isReady && i < weftSignature.outputCount; ++i) {
    session->outputs[i].shape =
        allocateZeros<int64_t>(weftSignature.outputs[i].rank);
    isReady = session->outputs[i].shape != nullptr;
  }
  if (isReady)
    return session;
  weftDestroySession(session);
  return nullptr;
}

void weftDestroySession(WeftSession *session) {
  if (!session)
    return;
  for (int64_t i = 0; session->slots && i < weftSlotCount; ++i)
    session->slots[i].release();
  for (int64_t i = 0; session->outputs && i < weftSignature.outputCount; ++i) {
    for (Region &region : session->outputs[i].regions)
      region.release();
    free(session->outputs[i].shape);
  }
  free(session->slots);
  free(session->outputs);
  session->~WeftSession();
  free(session);
}

static bool checkInput(WeftSession &session, const WeftTensor &given,
                       const WeftTensor &expected) {
  if (given.type != expected.type)
    return session.fail("the input '%s' must have element type %" PRId64
                        ", not %" PRId64,
                        expected.name, expected.type, given.type);
  if (given.rank != expected.rank)
    return session.fail("the input '%s' must have rank %" PRId64
                        ", not %" PRId64,
                        expected.name, expected.rank, given.rank);
  for (int64_t axis = 0; axis < given.rank; ++axis) {
    if (given.shape[axis] < 0)
      return session.fail("the input '%s' has a negative size", expected.name);
    if (expected.shape[axis] >= 0 && given.shape[axis] != expected.shape[axis])
      return session.fail("the input '%s' must have size %" PRId64
                          " on axis %" PRId64 ", not %" PRId64,
                          expected.name, expected.shape[axis], axis,
                          given.shape[axis]);
  }
  return true;
}

const char *weftRun(WeftSession *session, const WeftTensor *inputs,
                    WeftTensor *outputs) {
  if (!getWeights())
    return "the weights at the end of the model's file are missing; was it "
           "stripped or cut short?";
  bool readsOutputs = false;
  for (int64_t i = 0; i < weftSignature.inputCount; ++i) {
    if (!checkInput(*session, inputs[i], weftSignature.inputs[i]))
      return session->message;
    for (int64_t j = 0; j < weftSignature.outputCount; ++j)
      readsOutputs |=
          session->outputs[j].regions[session->side].contains(inputs[i].data);
  }
  session->side ^= readsOutputs;
  if (!weftMain(session, inputs, getWeights())) {
    session->side ^= readsOutputs;
    return session->message;
  }
  for (int64_t i = 0; i < weftSignature.outputCount; ++i) {
    outputs[i] = weftSignature.outputs[i];
    outputs[i].shape = session->outputs[i].shape;
    outputs[i].data = session->outputs[i].data;
  }
  for (int64_t i = 0; i < weftSignature.stateCount; ++i) {
    const WeftState &state = weftSignature.states[i];
    outputs[state.output].data = inputs[state.input].data;
  }
  return nullptr;
}

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

static char *reserve(WeftSession &session, Region &region, int64_t bytes) {
  char *memory = region.reserve(bytes);
  if (!memory)
    session.fail("out of memory: these inputs need %" PRId64 " bytes at once",
                 bytes);
  return memory;
}

char *weftReserveSlot(WeftSession *session, int64_t slot, int64_t bytes) {
  return reserve(*session, session->slots[slot], bytes);
}

char *weftReserveOutput(WeftSession *session, int64_t index, int64_t bytes) {
  Output &output = session->outputs[index];
  return output.data = reserve(*session, output.regions[session->side], bytes);
}

void weftSetOutputSize(WeftSession *session, int64_t output, int64_t axis,
                       int64_t size) {
  session->outputs[output].shape[axis] = size;
}

void weftLaunch(WeftSession *session, Kernel kernel, const int64_t *arguments,
                int64_t work) {
  session->pool.run(kernel, arguments, work >= smallestParallelWork);
}

bool weftCheckEqual(WeftSession *session, int64_t lhs, int64_t rhs,
                    const char *message) {
  if (lhs == rhs)
    return true;
  // In other checks the two sides only stand for a condition.
  if (rhs == 0 || !strstr(message, " must equal "))
    return session->fail("%s", message);
  return session->fail("%s, but they are %" PRId64 " and %" PRId64, message,
                       lhs, rhs);
}

bool weftCheckIndices(WeftSession *session, const int64_t *indices,
                      int64_t count, int64_t length, const char *message) {
  for (int64_t i = 0; i < count; ++i)
    if (indices[i] < -length || indices[i] >= length)
      return session->fail("%s %" PRId64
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
