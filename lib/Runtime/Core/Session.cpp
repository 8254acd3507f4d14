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
  if (status != WeftOk)
    return false;
  status = cause;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  return false;
}

bool WeftSession::refuseIndex(const char *what, int64_t index, int64_t length) {
  return fail(WeftBadInput,
              "%s %" PRId64 " is out of range: it must be in [%" PRId64
              ", %" PRId64 ")",
              what, index, -length, length);
}

void WeftSession::clearStatus() {
  status = WeftOk;
  message[0] = 0;
}

static char *expectMemory(WeftSession &session, char *memory, int64_t bytes) {
  if (!memory)
    session.fail(WeftOutOfMemory,
                 "out of memory: these inputs need %" PRId64 " bytes at once",
                 bytes);
  return memory;
}

char *WeftSession::reserve(Region &region, int64_t bytes) {
  arenaBytes -= region.getSize();
  char *memory = region.reserve(device, bytes);
  arenaBytes += region.getSize();
  return expectMemory(*this, memory, bytes);
}

char *WeftSession::reserveOnHost(Region &region, int64_t bytes) {
  return device::isHost()
             ? reserve(region, bytes)
             : expectMemory(*this, region.reserve(nullptr, bytes), bytes);
}

void WeftSession::release(Region &region) {
  arenaBytes -= region.getSize();
  region.release();
}

void WeftSession::releaseArena(const WeftTensor *kept, int64_t keptCount) {
  // There other ranks may still be reading from it.
  if (device::isHost())
    return;
  for (int64_t i = 0; i < weftPlan.slotCount; ++i)
    release(slots[i]);
  staging.releaseMemory();
  pipeline.releaseMemory(kept, keptCount);
}

WeftStatus WeftSession::run(const WeftTensor *given, WeftTensor *outputs,
                            Pipeline::Destination where, bool toHost) {
  clearStatus();
  if (isRetired) {
    fail(WeftBadInput, "the session has been retired");
    return status;
  }
  auto body = [&] {
    if (!ranks.checkTeam() ||
        !(weights.data || fail(WeftDamagedFile, "%s", missingWeights)) ||
        !inputs.setRequired(given))
      return;
    const WeftTensor *placed = staging.bringInputs();
    // A run that fails must leave its inputs as they were.
    if (placed && pipeline.run(placed, outputs, where) &&
        (!staging.readsOutputs() || device::wait(*device))) {
      staging.returnOutputs(outputs, toHost && !where.allocate);
      for (int64_t i = 0; i < weftSignature.outputCount; ++i)
        pipeline.squeeze(i, outputs[i]);
    }
    device::wait(*device);
  };
  device::run(
      *device, [](void *call) { (*static_cast<decltype(body) *>(call))(); },
      &body);
  // What this run has grown would leave no room for one that fits.
  if (status == WeftOutOfMemory)
    releaseArena(inputs.get(), Inputs::count());
  return status;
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
  WeftSessionOptions options = {};
  options.size = sizeof(options);
  options.threads = threads;
  options.communicator = communicator;
  options.device = -1;
  return weftCreateSessionWithOptions(&options, nullptr);
}

int64_t weftGetDeviceType() { return device::getType(); }

/// Returns why the session cannot start, or null.
static const char *start(WeftSession &session,
                         const WeftSessionOptions &options) {
  session.weights.map(weftSignature.shards == 0
                          ? 0
                          : session.ranks.getRank() %
                                (weftSignature.stages * weftSignature.shards));
  const char *refusal = nullptr;
  if (session.device = device::open(session, options, refusal); !session.device)
    return refusal;
  session.slots = allocateZeros<Region>(weftPlan.slotCount);
  if (!session.slots || !session.inputs.start())
    return "out of memory";
  return device::setStream(*session.device, options.stream);
}

WeftSession *weftCreateSessionWithOptions(const WeftSessionOptions *given,
                                          const char **message) {
  // The caller's header may be an older or a newer one.
  WeftSessionOptions options = {};
  if (given)
    memcpy(&options, given,
           std::clamp<int64_t>(given->size, 0, sizeof(options)));
  void *memory = aligned_alloc(alignof(WeftSession), sizeof(WeftSession));
  auto *session =
      memory ? new (memory) WeftSession(options.communicator) : nullptr;
  const char *refusal = given && given->size <= 0
                            ? "the options lack their size"
                        : session ? start(*session, options)
                                  : "out of memory";
  if (message)
    *message = refusal ? refusal : "";
  if (!refusal)
    return session;
  weftDestroySession(session);
  return nullptr;
}

WeftStatus weftSetStream(WeftSession *session, void *stream) {
  session->clearStatus();
  if (const char *refusal = device::setStream(*session->device, stream))
    session->fail(WeftBadInput, "%s", refusal);
  return session->status;
}

int64_t weftGetDevice(const WeftSession *session) {
  return device::getNumber(*session->device);
}

void *weftAllocate(WeftSession *session, int64_t bytes) {
  session->clearStatus();
  char *memory = device::allocate(*session->device, std::max<int64_t>(bytes, 1),
                                  /*isZeroed=*/true);
  return expectMemory(*session, memory, bytes);
}

void weftFree(WeftSession *session, void *memory, int64_t bytes) {
  if (memory)
    device::release(*session->device, static_cast<char *>(memory),
                    std::max<int64_t>(bytes, 1));
}

WeftStatus weftCopy(WeftSession *session, void *to, const void *from,
                    int64_t bytes) {
  session->clearStatus();
  device::copy(*session->device, static_cast<char *>(to),
               static_cast<const char *>(from), bytes);
  device::wait(*session->device);
  return session->status;
}

void weftRetireSession(WeftSession *session) {
  session->isRetired = true;
  session->releaseArena(nullptr, 0);
  device::releaseWeights(*session->device);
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
  session->clearStatus();
  session->inputs.setOptional(count, inputs);
  return session->status;
}

WeftStatus weftRunInto(WeftSession *session, const WeftTensor *inputs,
                       WeftTensor *outputs, WeftAllocateOutput allocate,
                       void *context) {
  return session->run(inputs, outputs, {allocate, context}, /*toHost=*/true);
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

bool weftReadSize(WeftSession *session, const int64_t *source, int64_t *size) {
  const auto *from = reinterpret_cast<const char *>(source);
  if (const char *known = session->staging.findOnHost(from)) {
    memcpy(size, known, sizeof(*size));
    return true;
  }
  device::copy(*session->device, reinterpret_cast<char *>(size), from,
               sizeof(*size));
  return device::wait(*session->device);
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
