//===- Team.h - One rank's view of the others -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_RANKS_TEAM_H
#define WEFT_RUN_RANKS_TEAM_H

#include "../Tensor.h"
#include "weft/Runtime/Model.h"

namespace mlir::weft {

inline constexpr WeftCommunicator soleRank = {nullptr, 0,       1,      nullptr,
                                              nullptr, nullptr, nullptr};

/// Wraps a communicator, times its waits, and carries the driver's own
/// messages.
class Team {
public:
  explicit Team(const WeftCommunicator &inner);
  Team(const Team &) = delete;

  int64_t getRank() const { return inner.rank; }
  int64_t getSize() const { return inner.size; }
  const WeftCommunicator *getCommunicator() const { return &timed; }
  double getWaitedSeconds() const { return waitedSeconds; }
  /// With `hasReplicas`, any multiple of the ranks that are needed will do.
  Error checkSize(int64_t stages, int64_t shards, bool hasReplicas) const;

  /// `Sequence` is a string or a vector of numbers. If the job fails meanwhile,
  /// what is received is empty.
  template <typename Sequence>
  void send(int64_t peer, const Sequence &items) {
    int64_t count = items.size();
    sendBytes(peer, &count, sizeof(count));
    sendBytes(peer, items.data(), count * sizeof(*items.data()));
  }
  template <typename Sequence>
  void receive(int64_t peer, Sequence &items) {
    int64_t count = 0;
    receiveBytes(peer, &count, sizeof(count));
    items.resize(count);
    receiveBytes(peer, items.data(), count * sizeof(*items.data()));
  }
  /// Gives all ranks what the first has.
  template <typename Sequence>
  void broadcast(Sequence &items) {
    if (getRank() > 0)
      return receive(0, items);
    for (int64_t peer = 1; peer < getSize(); ++peer)
      send(peer, items);
  }
  void broadcast(Tensor &tensor);

  /// Fails on the first rank, and so ends the job, unless all give the same
  /// `text`.
  Error checkAlike(std::string text, StringRef what);

private:
  void sendBytes(int64_t peer, const void *data, int64_t bytes);
  void receiveBytes(int64_t peer, void *data, int64_t bytes);

  WeftCommunicator inner, timed;
  double waitedSeconds = 0;
};

} // namespace mlir::weft

#endif // WEFT_RUN_RANKS_TEAM_H
