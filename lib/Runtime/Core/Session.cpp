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
  WeftSessionOptions options = {sizeof(options), threads, nullptr,
                                communicator,    0,       nullptr};
  return weftCreateSessionWithOptions(&options, nullptr);
}

int64_t weftGetDeviceType() { return device::getType(); }

/// Returns why the session cannot start, or null.
static const char *start(WeftSession &session,
                         const WeftSessionOptions &options) {
  const char *refusal = nullptr;
  if (session.device = device::open(options, refusal); !session.device)
    return refusal;
  session.weights.map(weftSignature.shards == 0
                          ? 0
                          : session.ranks.getRank() %
                                (weftSignature.stages * weftSignature.shards));
  session.slots = allocateZeros<Region>(weftPlan.slotCount);
  if (!session.slots || !session.inputs.start())
    return "out of memory";
  return device::setStream(*session.device, options.stream);
}

WeftSession *weftCreateSessionWithOptions(const WeftSessionOptions *given,
                                          const char **message) {
  // The caller's header may be an older or a newer one.
  WeftSessionOptions options = {};
  memcpy(&options, given, std::clamp<int64_t>(given->size, 0, sizeof(options)));
  void *memory = aligned_alloc(alignof(WeftSession), sizeof(WeftSession));
  auto *session =
      memory ? new (memory) WeftSession(options.communicator) : nullptr;
  const char *refusal = given->size <= 0 ? "the options lack their size"
                        : session        ? start(*session, options)
                                         : "out of memory";
  if (message)
    *message = refusal ? refusal : "";
  if (!refusal)
    return session;
  weftDestroySession(session);
  return nullptr;
}

WeftStatus weftSetStream(WeftSession *session, void *stream) {
  session->status = WeftOk;
  session->message[0] = 0;
  if (const char *refusal = device::setStream(*session->device, stream))
    session->fail(WeftBadInput, "%s", refusal);
  return session->status;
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
  free(session->converted);
  free(session->slots);
  device::Context *context = session->device;
  session->~WeftSession();
  free(session);
  device::close(context);
}

WeftStatus weftSetOptionalInputs(WeftSession *session, int64_t count,
                                 const WeftTensor *inputs) {
  session->status = WeftOk;
  session->message[0] = 0;
  session->inputs.setOptional(count, inputs);
  return session->status;
}

WeftStatus weftRunInto(WeftSession *session, const WeftTensor *inputs,
                       WeftTensor *outputs, WeftAllocateOutput allocate,
                       void *context) {
  session->status = WeftOk;
  session->message[0] = 0;
  auto body = [&] {
    if (session->ranks.checkTeam() &&
        (session->weights.data ||
         session->fail(WeftDamagedFile, "%s", missingWeights)) &&
        session->inputs.setRequired(inputs))
      session->pipeline.run(session->inputs.get(), outputs,
                            {allocate, context});
  };
  device::run(
      *session->device,
      [](void *call) { (*static_cast<decltype(body) *>(call))(); }, &body);
  return session->status;
}

const char *weftRun(WeftSession *session, const WeftTensor *inputs,
                    WeftTensor *outputs) {
  return weftRunInto(session, inputs, outputs, nullptr, nullptr) == WeftOk
             ? nullptr
             : session->message;
}

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

char *weftReserveSlot(WeftSession *session, int64_t slot, int64_t bytes) {
  return session->reserve(session->slots[slot], bytes);
}

char *weftReserveOutput(WeftSession *session, int64_t output, int64_t bytes,
                        int64_t isFinal) {
  return session->pipeline.reserveOutput(output, bytes, isFinal);
}

void weftSetOutputSize(WeftSession *session, int64_t output, int64_t axis,
                       int64_t size) {
  session->pipeline.setOutputSize(output, axis, size);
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
                    const char *message, int64_t showsSizes) {
  if (lhs == rhs)
    return true;
  if (!showsSizes)
    return session->fail(WeftBadInput, "%s", message);
  return session->fail(WeftBadInput,
                       "%s, but they are %" PRId64 " and %" PRId64, message,
                       lhs, rhs);
}
