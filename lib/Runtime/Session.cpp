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

#include "Cores.h"
#include "Session.h"
#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <sched.h>

using namespace mlir::weft::runtime;

/// Below this many operations, handing work to other threads costs more.
static constexpr int64_t smallestParallelWork = 1 << 14;

bool WeftSession::fail(WeftStatus cause, const char *format, ...) {
  status = cause;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  return false;
}

char *WeftSession::reserve(Region &region, int64_t bytes) {
  arenaBytes -= region.getSize();
  char *memory = region.reserve(bytes);
  arenaBytes += region.getSize();
  if (!memory)
    fail(WeftOutOfMemory,
         "out of memory: these inputs need %" PRId64 " bytes at once", bytes);
  return memory;
}

const WeftSignature *weftGetSignature() { return &weftSignature; }

const WeftTensor *weftGetOptionalInputs(int64_t *count) {
  *count = weftPlan.optionalCount;
  return weftPlan.optionalInputs;
}

const WeftProperty *weftGetProperties(int64_t *count) {
  *count = weftPlan.propertyCount;
  return weftPlan.properties;
}

WeftSession *weftCreateSession(int64_t threads) {
  return weftCreateRankSession(threads, nullptr);
}

WeftSession *weftCreateRankSession(int64_t threads,
                                   const WeftCommunicator *communicator) {
  if (weftCheckHost(nullptr) == WeftUnsupportedCPU)
    return nullptr;
  // Threads that take turns on a CPU would only wait for each other.
  int64_t usable = countUsableCores();
  threads = threads <= 0 ? usable : std::min(threads, usable);
  void *memory = aligned_alloc(alignof(WeftSession), sizeof(WeftSession));
  if (!memory)
    return nullptr;
  auto *session = new (memory) WeftSession(communicator);
  session->weights.map(weftSignature.shards == 0
                           ? 0
                           : session->ranks.getRank() %
                                 (weftSignature.stages * weftSignature.shards));
  session->slots = allocateZeros<Region>(weftPlan.slotCount);
  if (session->slots && session->inputs.start() && session->pool.start(threads))
    return session;
  weftDestroySession(session);
  return nullptr;
}

void weftSetMicroBatches(WeftSession *session, int64_t count) {
  session->pipeline.wantedBatches = count;
}

int64_t weftGetWeightBytes(const WeftSession *session) {
  return session->weights.size;
}

int64_t weftGetArenaBytes(const WeftSession *session) {
  return session->arenaBytes;
}

WeftStatus weftGetStatus(const WeftSession *session) { return session->status; }

const char *weftGetMessage(const WeftSession *session) {
  return session->message;
}

void weftDestroySession(WeftSession *session) {
  if (!session)
    return;
  for (int64_t i = 0; session->slots && i < weftPlan.slotCount; ++i)
    session->slots[i].release();
  session->converted.release();
  free(session->slots);
  session->~WeftSession();
  free(session);
}

WeftStatus weftSetOptionalInputs(WeftSession *session, int64_t count,
                                 const WeftTensor *inputs) {
  session->status = WeftOk;
  session->message[0] = 0;
  session->inputs.setOptional(count, inputs);
  return session->status;
}

const char *weftRun(WeftSession *session, const WeftTensor *inputs,
                    WeftTensor *outputs) {
  session->status = WeftOk;
  session->message[0] = 0;
  bool succeeds = session->ranks.checkTeam() &&
                  (session->weights.data ||
                   session->fail(WeftDamagedFile, "%s", missingWeights)) &&
                  session->inputs.setRequired(inputs) &&
                  session->pipeline.run(session->inputs.get(), outputs);
  return succeeds ? nullptr : session->message;
}

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

char *weftReserveSlot(WeftSession *session, int64_t slot, int64_t bytes) {
  return session->reserve(session->slots[slot], bytes);
}

char *weftReserveOutput(WeftSession *session, int64_t output, int64_t bytes) {
  return session->pipeline.reserveOutput(output, bytes);
}

void weftSetOutputSize(WeftSession *session, int64_t output, int64_t axis,
                       int64_t size) {
  session->pipeline.setOutputSize(output, axis, size);
}

void weftLaunch(WeftSession *session, Kernel kernel, const int64_t *arguments,
                int64_t work) {
  session->pool.run(kernel, arguments, work >= smallestParallelWork);
  session->ranks.poll();
}

bool weftStartAllReduce(WeftSession *session, const int64_t *arguments) {
  return session->ranks.startSum(__builtin_bit_cast(char *, arguments[0]),
                                 arguments[1], arguments[2]);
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

bool weftFinishAllReduce(WeftSession *session, const int64_t *) {
  return session->ranks.finishSum();
}

bool weftAllGather(WeftSession *session, const int64_t *arguments) {
  return session->ranks.gather(*reinterpret_cast<const Gathering *>(arguments));
}

bool weftCheckEqual(WeftSession *session, int64_t lhs, int64_t rhs,
                    const char *message) {
  if (lhs == rhs)
    return true;
  // In other checks the two sides only stand for a condition.
  if (rhs == 0 || !strstr(message, " must equal "))
    return session->fail(WeftBadInput, "%s", message);
  return session->fail(WeftBadInput,
                       "%s, but they are %" PRId64 " and %" PRId64, message,
                       lhs, rhs);
}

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
