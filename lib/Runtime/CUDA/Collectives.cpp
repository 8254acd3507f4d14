//===- Collectives.cpp - Sums and gathers over the shards' GPUs -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <cstring>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;

static constexpr const char *what = "exchanging tensors with other ranks";

static int64_t toWord(const void *address) {
  return reinterpret_cast<intptr_t>(address);
}
static char *toAddress(int64_t word) {
  return __builtin_bit_cast(char *, word);
}

void Collectives::close() {
  const Driver &driver = context.driver;
  for (Handle each : {team, world})
    if (each)
      nccl->ncclCommDestroy(each);
  if (side)
    driver.cuStreamDestroy(side);
  for (Handle each : {event, arrival})
    if (each)
      driver.cuEventDestroy(each);
  if (pinned)
    driver.cuMemFreeHost(pinned);
  parts.release();
  votes.release();
}

bool Collectives::checkNccl(Result result) {
  return result == 0 ||
         context.session.fail(WeftRankFailure, "NCCL has failed with status %d",
                              result);
}

/// Leaves `result` null unless NCCL suits all members. They come to the same
/// decision, as they see the same offers.
bool Collectives::connectNccl(Ranks::Group group, Handle &result) {
  struct Offer {
    Uuid gpu;
    TeamId team;
    bool hasNccl;
  };
  Offer *offers = allocateZeros<Offer>(group.size), *end = offers + group.size;
  if (!offers)
    return context.session.fail(WeftOutOfMemory, "out of memory");
  Offer &own = offers[group.own];
  nccl = loadNccl();
  own.hasNccl = nccl &&
                context.driver.cuDeviceGetUuid(&own.gpu, context.device) == 0 &&
                (&own != offers || nccl->ncclGetUniqueId(&own.team) == 0);
  bool succeeds = context.session.ranks.share(group, offers, sizeof(Offer));
  bool suits =
      succeeds && std::all_of(offers, end, [&](const Offer &offer) {
        return offer.hasNccl &&
               std::count_if(offers, end, [&](const Offer &other) {
                 return memcmp(&offer.gpu, &other.gpu, sizeof(Uuid)) == 0;
               }) == 1;
      });
  if (suits)
    succeeds = checkNccl(
        nccl->ncclCommInitRank(&result, group.size, offers->team, group.own));
  free(offers);
  return succeeds;
}

bool Collectives::connect() {
  const Driver &driver = context.driver;
  auto create = [&](Handle &each) {
    return each ||
           context.check(
               driver.cuEventCreate(&each, api::CU_EVENT_DISABLE_TIMING), what);
  };
  return isConnected =
             isConnected ||
             ((side || context.check(driver.cuStreamCreate(
                                         &side, api::CU_STREAM_NON_BLOCKING),
                                     what)) &&
              create(event) && create(arrival) &&
              connectNccl(context.session.ranks.getShardGroup(), team));
}

bool Collectives::connectStages() {
  areStagesConnected =
      areStagesConnected ||
      connectNccl(context.session.ranks.getWholeGroup(), world);
  return world != nullptr;
}

bool Collectives::transfer(device::Direction direction, int64_t peer,
                           char *data, int64_t bytes) {
  if (bytes == 0)
    return true;
  return context.queue.flush() &&
         checkNccl(direction == device::Direction::Send
                       ? nccl->ncclSend(data, bytes, api::ncclUint8, peer,
                                        world, context.stream)
                       : nccl->ncclRecv(data, bytes, api::ncclUint8, peer,
                                        world, context.stream));
}

device::Transfer device::findDirectTransfer(Context &context) {
  if (!context.collectives.connectStages())
    return nullptr;
  return [](Context &context, Direction direction, int64_t peer, char *data,
            int64_t bytes) {
    return context.collectives.transfer(direction, peer, data, bytes);
  };
}

bool Collectives::allAgreeOn(int64_t choice) {
  Ranks &ranks = context.session.ranks;
  auto *choices = reinterpret_cast<int64_t *>(context.session.reserveOnHost(
      votes, ranks.getShards() * sizeof(int64_t)));
  if (!choices)
    return false;
  choices[ranks.getShard()] = choice;
  return ranks.share(ranks.getShardGroup(), choices, sizeof(int64_t)) &&
         std::count(choices, choices + ranks.getShards(), choice) ==
             ranks.getShards();
}

bool Collectives::fork(Handle stream) {
  return isForked =
             context.check(context.driver.cuEventRecord(event, stream), what) &&
             context.check(context.driver.cuStreamWaitEvent(side, event, 0),
                           what);
}

bool Collectives::join(Handle stream) {
  // A sum on the host puts more on the second stream later.
  if (!isForked || pending.data)
    return true;
  isForked = false;
  return context.check(context.driver.cuEventRecord(event, side), what) &&
         context.check(context.driver.cuStreamWaitEvent(stream, event, 0),
                       what);
}

void Collectives::drain() {
  if (isForked)
    context.driver.cuStreamSynchronize(side);
  isForked = false;
  pending = {};
}

bool Collectives::reservePinned(int64_t bytes) {
  if (bytes <= pinnedBytes)
    return true;
  // Either stream may still have to copy from it.
  if (pinned && context.check(context.driver.cuStreamSynchronize(side), what) &&
      context.check(context.driver.cuStreamSynchronize(context.stream), what))
    context.driver.cuMemFreeHost(pinned);
  void *memory = nullptr;
  bool succeeds =
      context.check(context.driver.cuMemAllocHost(&memory, 2 * bytes),
                    "pinning the host's memory");
  pinned = succeeds ? static_cast<char *>(memory) : nullptr;
  pinnedBytes = succeeds ? 2 * bytes : 0;
  return succeeds;
}

/// Finishes the pending sum, and starts to copy it back.
bool Collectives::sumOnHost() {
  auto [data, count, elementBytes] = pending;
  pending = {};
  Ranks &ranks = context.session.ranks;
  return !data ||
         (context.check(context.driver.cuEventSynchronize(arrival), what) &&
          ranks.startSum(pinned, count, elementBytes) && ranks.finishSum() &&
          context.check(context.driver.cuMemcpyAsync(
                            data, pinned, count * elementBytes, side),
                        what));
}

bool Collectives::startSum(char *data, int64_t count, int64_t elementBytes) {
  if (count == 0 || context.session.ranks.getShards() == 1)
    return true;
  if (!connect())
    return false;
  if (team) {
    int64_t words[] = {toWord(data), count,
                       elementBytes == 4 ? api::ncclFloat32 : api::ncclFloat64};
    context.queue.call(
        [](device::Context &context, const int64_t *words, Handle stream) {
          Collectives &self = context.collectives;
          return self.fork(stream) &&
                 self.checkNccl(self.nccl->ncclAllReduce(
                     toAddress(words[0]), toAddress(words[0]), words[1],
                     words[2], api::ncclSum, self.team, self.side));
        },
        words, std::size(words), /*isCollective=*/true);
    return true;
  }

  // The device computes these terms while the host sums those before them.
  if (!context.queue.flush() || !sumOnHost() ||
      !reservePinned(count * elementBytes) || !fork(context.stream))
    return false;
  pending = {data, count, elementBytes};
  return context.check(context.driver.cuMemcpyAsync(pinned, data,
                                                    count * elementBytes, side),
                       what) &&
         context.check(context.driver.cuEventRecord(arrival, side), what);
}

bool Collectives::finishSum() {
  if (!team)
    return sumOnHost() && join(context.stream);
  context.queue.call(
      [](device::Context &context, const int64_t *, Handle stream) {
        return context.collectives.join(stream);
      },
      nullptr, 0);
  return true;
}

bool Collectives::gather(const Gathering &job) {
  WeftSession &session = context.session;
  int64_t partBytes = job.rows * job.partRowBytes,
          wholeBytes = job.rows * job.wholeRowBytes;
  if (wholeBytes == 0)
    return true;
  if (!connect() || !finishSum())
    return false;

  if (team) {
    char *all = session.reserve(parts, session.ranks.getShards() * partBytes);
    if (!all)
      return false;
    int64_t words[] = {toWord(job.part), toWord(all), partBytes};
    context.queue.call(
        [](device::Context &context, const int64_t *words, Handle stream) {
          Collectives &self = context.collectives;
          return self.checkNccl(self.nccl->ncclAllGather(
              toAddress(words[0]), toAddress(words[1]), words[2],
              api::ncclUint8, self.team, stream));
        },
        words, std::size(words), /*isCollective=*/true);
    struct {
      int64_t blocks;
      PlaceArguments arguments;
    } place = {(wholeBytes + blockSize - 1) / blockSize,
               {all, job.whole, job.rows, job.partRowBytes, job.wholeRowBytes,
                job.positionBytes, job.runCount,
                reinterpret_cast<const int64_t *>(job.runs)}};
    context.queue.launch(*weftDeviceCode.placeParts, &place.blocks,
                         place.blocks);
    return true;
  }

  if (!device::wait(context) || !reservePinned(partBytes + wholeBytes))
    return false;
  Gathering onHost = job;
  onHost.part = pinned;
  onHost.whole = pinned + partBytes;
  onHost.runs = reinterpret_cast<const Gathering::Run *>(
      session.weights.data +
      (reinterpret_cast<const char *>(job.runs) - context.weights));
  device::copy(context, pinned, job.part, partBytes);
  if (!device::wait(context) || !session.ranks.gather(onHost))
    return false;
  device::copy(context, job.whole, onHost.whole, wholeBytes);
  return true;
}

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

bool weftStartAllReduce(WeftSession *session, const int64_t *arguments) {
  return session->device->collectives.startSum(toAddress(arguments[0]),
                                               arguments[1], arguments[2]);
}

bool weftFinishAllReduce(WeftSession *session, const int64_t *) {
  return session->device->collectives.finishSum();
}

bool weftAllGather(WeftSession *session, const int64_t *arguments) {
  return session->device->collectives.gather(
      *reinterpret_cast<const Gathering *>(arguments));
}
