//===- LocalJob.cpp - Threads that stand in for ranks ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Ranks/LocalJob.h"

#include <thread>

using namespace mlir;
using namespace mlir::weft;

LocalJob::LocalJob(int64_t size) {
  // A message is copied as it is sent, so only receiving makes a request.
  WeftCommunicator communicator = {};
  communicator.size = size;
  communicator.send = [](void *context, int64_t peer, int64_t tag,
                         const void *data, int64_t bytes) -> void * {
    auto *member = static_cast<Member *>(context);
    member->job.post({member->rank, peer, tag},
                     StringRef(static_cast<const char *>(data), bytes));
    return nullptr;
  };
  communicator.receive = [](void *context, int64_t peer, int64_t tag,
                            void *data, int64_t bytes) -> void * {
    return new Receipt{
        {peer, static_cast<Member *>(context)->rank, tag}, data, bytes};
  };
  communicator.wait = [](void *context, void *request) -> int {
    std::unique_ptr<Receipt> receipt(static_cast<Receipt *>(request));
    return !receipt || static_cast<Member *>(context)->job.await(*receipt);
  };
  for (; communicator.rank < size; ++communicator.rank) {
    communicator.context =
        &members.emplace_back(Member{*this, communicator.rank});
    teams.emplace_back(communicator);
  }
}

void LocalJob::post(Channel channel, StringRef message) {
  std::scoped_lock lock(mutex);
  messages[channel].emplace_back(message);
  changed.notify_all();
}

bool LocalJob::await(const Receipt &receipt) {
  std::unique_lock lock(mutex);
  std::deque<std::string> &queue = messages[receipt.channel];
  changed.wait(lock, [&] { return failure || !queue.empty(); });
  if (failure)
    return false;
  queue.front().copy(static_cast<char *>(receipt.data), receipt.bytes);
  queue.pop_front();
  return true;
}

Error LocalJob::run(function_ref<Error(Team &)> work) {
  messages.clear();
  failure.reset();
  auto serve = [&](Team *team) {
    if (Error error = work(*team)) {
      std::string message = llvm::toString(std::move(error));
      std::scoped_lock lock(mutex);
      failure = failure.value_or(message);
      changed.notify_all();
    }
  };
  std::deque<std::thread> threads;
  for (Team &team : teams)
    threads.emplace_back(serve, &team);
  for (std::thread &thread : threads)
    thread.join();
  return failure ? makeError(*failure) : Error::success();
}
