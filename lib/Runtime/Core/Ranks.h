//===- Ranks.h - Messages and collectives ---------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Sums are built from plain messages, because MPI's own promise neither an
// order of the terms nor the same bits on every rank.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_RANKS_H
#define WEFT_LIB_RUNTIME_CORE_RANKS_H

#include "Memory.h"
#include "weft/Runtime/ABI.h"

namespace mlir::weft::runtime {

/// Transfers that have been started.
class Requests {
public:
  explicit Requests(const WeftCommunicator &communicator)
      : communicator(communicator) {}
  Requests(const Requests &) = delete;
  ~Requests() { free(requests); }

  void send(int64_t peer, int64_t tag, const void *data, int64_t bytes);
  void receive(int64_t peer, int64_t tag, void *data, int64_t bytes);
  bool isEmpty() const { return count == 0; }
  /// Returns false if one of them failed.
  bool waitForAll();

private:
  bool makeRoom();

  const WeftCommunicator &communicator;
  void **requests = nullptr;
  int64_t count = 0, capacity = 0;
  bool hasFailed = false;
};

/// Functions that return false have noted why in the session.
class Ranks {
public:
  /// Some ranks, which lie evenly apart.
  struct Group {
    int64_t getPeer(int64_t member) const { return first + member * stride; }
    int64_t first, stride, size, own;
  };

  Ranks(WeftSession &session, const WeftCommunicator *given);
  ~Ranks() { inbox.release(); }

  int64_t getRank() const { return communicator.rank; }
  int64_t getSize() const { return communicator.size; }
  int64_t getShards() const { return shards; }
  int64_t getShard() const { return getRank() % shards; }
  int64_t getStage() const { return getRank() / shards % weftSignature.stages; }
  /// Returns the rank of this shard in another stage.
  int64_t getRankIn(int64_t stage) const { return stage * shards + getShard(); }
  Group getShardGroup() const { return {getPeer(0), 1, shards, getShard()}; }
  Group getWholeGroup() const { return {0, 1, getSize(), getRank()}; }

  /// Checks that there are as many ranks as the model needs, and the first
  /// time, that they all hold this model.
  bool checkTeam();

  /// These go between the same shard of two stages. What is sent must stay as
  /// it is until `finishSending`.
  void send(int64_t stage, int64_t link, const void *data, int64_t bytes);
  bool receive(int64_t stage, int64_t link, void *data, int64_t bytes);
  bool finishSending() { return wait(outgoing); }

  /// These involve all shards of this stage.
  bool startSum(char *data, int64_t count, int64_t elementBytes);
  bool finishSum();
  bool gather(const Gathering &job);

  /// Fills in the other members' records, of `bytes` each.
  bool share(Group group, void *records, int64_t bytes);

  /// This involves the same shard of all replicas.
  bool averageReplicas(float *data, int64_t count);

  void poll();

private:
  /// The bytes of the sum in progress that one member adds up.
  struct Span {
    int64_t offset, bytes;
  };
  Span getSpan(int64_t member) const;
  bool startSum(Group group, char *data, int64_t count, int64_t elementBytes);
  int64_t getPeer(int64_t shard) const {
    return getRank() - getShard() + shard;
  }
  bool wait(Requests &requests);

  WeftSession &session;
  WeftCommunicator communicator = {nullptr, 0,       1,      nullptr,
                                   nullptr, nullptr, nullptr};
  int64_t shards;
  bool hasCommunicator, areAlike = false;
  Requests outgoing{communicator}, exchanged{communicator};
  Region inbox = {};
  struct {
    char *data, *received;
    int64_t count, elementBytes;
    Group group;
    /// Each member adds up a part and shares it. Otherwise each adds up all.
    bool isScattered;
  } sum = {};
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CORE_RANKS_H
