//===- LocalJob.h - Threads that stand in for ranks -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_RANKS_LOCALJOB_H
#define WEFT_RUN_RANKS_LOCALJOB_H

#include "Team.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

namespace mlir::weft {

/// Lets one process check a model that has several ranks, without MPI.
class LocalJob {
public:
  explicit LocalJob(int64_t size);

  std::deque<Team> &getTeams() { return teams; }
  /// Calls `work` for each rank at once. The first error ends all waiting.
  Error run(function_ref<Error(Team &)> work);

private:
  /// The sender, the receiver and the tag.
  using Channel = std::tuple<int64_t, int64_t, int64_t>;
  struct Member {
    LocalJob &job;
    int64_t rank;
  };
  struct Receipt {
    Channel channel;
    void *data;
    int64_t bytes;
  };
  void post(Channel channel, StringRef message);
  bool await(const Receipt &receipt);

  std::deque<Member> members;
  std::deque<Team> teams;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<Channel, std::deque<std::string>> messages;
  std::optional<std::string> failure;
};

} // namespace mlir::weft

#endif // WEFT_RUN_RANKS_LOCALJOB_H
