//===- Team.cpp - One rank's view of the others ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Ranks/Team.h"

#include <chrono>

using namespace mlir;
using namespace mlir::weft;

/// The runtime leaves this tag to its host.
static constexpr int64_t hostTag = 0;

Team::Team(const WeftCommunicator &given) : inner(given), timed(given) {
  timed.context = this;
  timed.send = [](void *team, int64_t peer, int64_t tag, const void *data,
                  int64_t bytes) {
    const WeftCommunicator &inner = static_cast<Team *>(team)->inner;
    return inner.send(inner.context, peer, tag, data, bytes);
  };
  timed.receive = [](void *team, int64_t peer, int64_t tag, void *data,
                     int64_t bytes) {
    const WeftCommunicator &inner = static_cast<Team *>(team)->inner;
    return inner.receive(inner.context, peer, tag, data, bytes);
  };
  timed.wait = [](void *context, void *request) {
    using Clock = std::chrono::steady_clock;
    auto *team = static_cast<Team *>(context);
    Clock::time_point start = Clock::now();
    int isDone = team->inner.wait(team->inner.context, request);
    team->waitedSeconds +=
        std::chrono::duration<double>(Clock::now() - start).count();
    return isDone;
  };
  timed.poll = [](void *team) {
    if (const WeftCommunicator &inner = static_cast<Team *>(team)->inner;
        inner.poll)
      inner.poll(inner.context);
  };
}

Error Team::checkSize(int64_t stages, int64_t shards, bool hasReplicas) const {
  int64_t needed = stages * shards;
  if (needed == 0 || needed == getSize() ||
      (hasReplicas && getSize() % needed == 0))
    return Error::success();
  if (needed == 1)
    return makeError("the model is for one process, but " + Twine(getSize()) +
                     " ranks were started; compile it with --tensor-parallel "
                     "or --pipeline-stages");
  return makeError(
      llvm::formatv("the model needs {0} ranks ({1} x {2}, stages by shards), "
                    "but has {3}; start it with 'mpirun -n {0}'",
                    needed, stages, shards, getSize()));
}

Error Team::checkAlike(std::string text, StringRef what) {
  if (getRank() > 0)
    send(0, text);
  for (int64_t peer = 1; getRank() == 0 && peer < getSize(); ++peer) {
    std::string theirs;
    receive(peer, theirs);
    if (theirs != text)
      return makeError("ranks 0 and " + Twine(peer) + " have different " +
                       what);
  }
  // The others wait for the verdict.
  broadcast(text);
  return Error::success();
}

void Team::sendBytes(int64_t peer, const void *data, int64_t bytes) {
  if (bytes > 0)
    timed.wait(this, timed.send(this, peer, hostTag, data, bytes));
}

void Team::receiveBytes(int64_t peer, void *data, int64_t bytes) {
  if (bytes > 0)
    timed.wait(this, timed.receive(this, peer, hostTag, data, bytes));
}

void Team::broadcast(Tensor &tensor) {
  SmallVector<int64_t> code = {tensor.element ? tensor.element->code : 0};
  broadcast(code);
  tensor.element = code.empty() ? nullptr : findElementType(code[0]);
  broadcast(tensor.shape);
  broadcast(tensor.bytes);
}
