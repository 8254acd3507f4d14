//===- Ranks.cpp - Messages and collectives -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ranks.h"

#include "Session.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>

using namespace mlir::weft::runtime;

/// The tag 0 is the host's own, and each link has one from `firstLinkTag` on.
static constexpr int64_t collectiveTag = 1, firstLinkTag = 2;
/// Below this size a second round of messages costs more than it saves.
static constexpr int64_t fewestScatteredBytes = 1 << 15;
/// So much is gathered at a time, and is still in the cache when it is placed.
static constexpr int64_t gatheredBytes = 1 << 19;

bool Requests::makeRoom() {
  if (count == capacity) {
    void *larger = realloc(static_cast<void *>(requests),
                           (2 * capacity + 16) * sizeof(void *));
    if (!larger) {
      hasFailed = true;
      return false;
    }
    requests = static_cast<void **>(larger);
    capacity = 2 * capacity + 16;
  }
  return true;
}

void Requests::send(int64_t peer, int64_t tag, const void *data,
                    int64_t bytes) {
  if (bytes > 0 && makeRoom())
    requests[count++] =
        communicator.send(communicator.context, peer, tag, data, bytes);
}

void Requests::receive(int64_t peer, int64_t tag, void *data, int64_t bytes) {
  if (bytes > 0 && makeRoom())
    requests[count++] =
        communicator.receive(communicator.context, peer, tag, data, bytes);
}

bool Requests::waitForAll() {
  bool isDone = !hasFailed;
  for (int64_t i = 0; i < count; ++i)
    isDone &= communicator.wait(communicator.context, requests[i]) != 0;
  count = 0;
  hasFailed = false;
  return isDone;
}

Ranks::Ranks(WeftSession &session, const WeftCommunicator *given)
    : session(session) {
  if (given)
    communicator = *given;
  shards = weftSignature.shards > 0 ? weftSignature.shards : getSize();
  hasCommunicator = given != nullptr;
}

bool Ranks::checkTeam() {
  int64_t needed = weftSignature.stages * weftSignature.shards;
  if (needed == 0 && !hasCommunicator)
    return session.fail(WeftRankFailure,
                        "the model sums over ranks, and alone would give a "
                        "partial sum; it needs a communicator");
  if (needed != 0 &&
      (weftPlan.hasReplicas ? getSize() % needed != 0 : needed != getSize()))
    return session.fail(WeftRankFailure,
                        "the model needs %" PRId64 " ranks, and has %" PRId64,
                        needed, getSize());
  if (areAlike || getSize() == 1)
    return true;

  // All ask all, so that every rank fails and none waits for another.
  auto *theirs = reinterpret_cast<int64_t *>(
      session.reserveOnHost(inbox, getSize() * sizeof(int64_t)));
  if (!theirs)
    return false;
  theirs[getRank()] = weftPlan.fingerprint;
  for (int64_t peer = 0; peer < getSize(); ++peer) {
    if (peer == getRank())
      continue;
    exchanged.receive(peer, collectiveTag, theirs + peer, sizeof(int64_t));
    exchanged.send(peer, collectiveTag, &weftPlan.fingerprint, sizeof(int64_t));
  }
  if (!wait(exchanged))
    return false;
  for (int64_t peer = 0; peer < getSize(); ++peer)
    if (theirs[peer] != weftPlan.fingerprint)
      return session.fail(WeftRankFailure,
                          "ranks %" PRId64 " and %" PRId64
                          " hold different models",
                          getRank(), peer);
  return areAlike = true;
}

bool Ranks::wait(Requests &requests) {
  return requests.waitForAll() ||
         session.fail(WeftRankFailure,
                      "another rank has failed, or cannot be reached");
}

void Ranks::poll() {
  if (communicator.poll && !(outgoing.isEmpty() && exchanged.isEmpty()))
    communicator.poll(communicator.context);
}

void Ranks::send(int64_t stage, int64_t link, const void *data, int64_t bytes) {
  outgoing.send(getRankIn(stage), firstLinkTag + link, data, bytes);
}

bool Ranks::receive(int64_t stage, int64_t link, void *data, int64_t bytes) {
  exchanged.receive(getRankIn(stage), firstLinkTag + link, data, bytes);
  return wait(exchanged);
}

bool Ranks::share(Group group, void *records, int64_t bytes) {
  auto *first = static_cast<char *>(records);
  for (int64_t member = 0; member < group.size; ++member) {
    if (member == group.own)
      continue;
    int64_t peer = group.getPeer(member);
    exchanged.receive(peer, collectiveTag, first + member * bytes, bytes);
    exchanged.send(peer, collectiveTag, first + group.own * bytes, bytes);
  }
  return wait(exchanged);
}

bool Ranks::gather(const Gathering &job) {
  int64_t step = std::max<int64_t>(
      gatheredBytes / std::max<int64_t>(job.partRowBytes, 1), 1);
  char *received =
      finishSum()
          ? session.reserveOnHost(inbox, shards * std::min(step, job.rows) *
                                             job.partRowBytes)
          : nullptr;
  for (int64_t first = 0; received && first < job.rows; first += step) {
    int64_t rows = std::min(step, job.rows - first),
            bytes = rows * job.partRowBytes;
    const char *own = job.part + first * job.partRowBytes;
    for (int64_t shard = 0; shard < shards; ++shard) {
      if (shard == getShard())
        continue;
      exchanged.receive(getPeer(shard), collectiveTag, received + shard * bytes,
                        bytes);
      exchanged.send(getPeer(shard), collectiveTag, own, bytes);
    }
    if (!wait(exchanged))
      return false;
    for (const Gathering::Run *run = job.runs; run != job.runs + job.runCount;
         ++run) {
      const char *source =
          (run->shard == getShard() ? own : received + run->shard * bytes) +
          run->from * job.positionBytes;
      char *target =
          job.whole + first * job.wholeRowBytes + run->to * job.positionBytes;
      for (int64_t row = 0; row < rows; ++row)
        std::memcpy(target + row * job.wholeRowBytes,
                    source + row * job.partRowBytes,
                    run->count * job.positionBytes);
    }
  }
  return received != nullptr;
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

Ranks::Span Ranks::getSpan(int64_t member) const {
  int64_t begin = sum.isScattered ? sum.count * member / sum.group.size : 0;
  int64_t end =
      sum.isScattered ? sum.count * (member + 1) / sum.group.size : sum.count;
  return {begin * sum.elementBytes, (end - begin) * sum.elementBytes};
}

bool Ranks::startSum(char *data, int64_t count, int64_t elementBytes) {
  return startSum(getShardGroup(), data, count, elementBytes);
}

bool Ranks::startSum(Group group, char *data, int64_t count,
                     int64_t elementBytes) {
  if (!finishSum())
    return false;
  if (group.size == 1)
    return true;
  sum = {data,  nullptr,
         count, elementBytes,
         group, group.size > 2 && count * elementBytes >= fewestScatteredBytes};
  int64_t bytes = getSpan(sum.group.own).bytes;
  if (sum.received = session.reserveOnHost(inbox, sum.group.size * bytes);
      !sum.received)
    return false;
  for (int64_t member = 0; member < sum.group.size; ++member) {
    if (member == sum.group.own)
      continue;
    Span theirs = getSpan(member);
    exchanged.receive(sum.group.getPeer(member), collectiveTag,
                      sum.received + member * bytes, bytes);
    exchanged.send(sum.group.getPeer(member), collectiveTag,
                   data + theirs.offset, theirs.bytes);
  }
  return true;
}

/// Replaces `own`, the term at `place`, by the sum of all terms in order.
template <typename Element>
static void addUp(char *ownBytes, char *termBytes, int64_t bytes, int64_t terms,
                  int64_t place) {
  auto *own = reinterpret_cast<Element *>(ownBytes),
       *others = reinterpret_cast<Element *>(termBytes);
  int64_t count = bytes / sizeof(Element);
  const Element *total = place == 0 ? own : others;
  for (int64_t term = 1; term < terms; ++term) {
    const Element *next = term == place ? own : others + term * count;
    Element *result = term >= place ? own : others;
    // The two terms may change places, as that changes no bit of their sum.
    const Element *__restrict addend = result == total ? next : total;
    for (int64_t i = 0; i < count; ++i)
      result[i] += addend[i];
    total = result;
  }
}

bool Ranks::finishSum() {
  char *received = sum.received;
  if (!received)
    return true;
  sum.received = nullptr;
  if (!wait(exchanged))
    return false;
  Span own = getSpan(sum.group.own);
  (sum.elementBytes == sizeof(float)
       ? addUp<float>
       : addUp<double>)(sum.data + own.offset, received, own.bytes,
                        sum.group.size, sum.group.own);
  for (int64_t member = 0; sum.isScattered && member < sum.group.size;
       ++member) {
    if (member == sum.group.own)
      continue;
    Span theirs = getSpan(member);
    exchanged.receive(sum.group.getPeer(member), collectiveTag,
                      sum.data + theirs.offset, theirs.bytes);
    exchanged.send(sum.group.getPeer(member), collectiveTag,
                   sum.data + own.offset, own.bytes);
  }
  return wait(exchanged);
}

bool Ranks::averageReplicas(float *data, int64_t count) {
  int64_t replicas = getSize() / shards;
  if (!startSum({getShard(), shards, replicas, getRank() / shards},
                reinterpret_cast<char *>(data), count, sizeof(float)) ||
      !finishSum())
    return false;
  for (int64_t i = 0; replicas > 1 && i < count; ++i)
    data[i] /= replicas;
  return true;
}
