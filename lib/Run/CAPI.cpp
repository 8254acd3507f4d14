//===- CAPI.cpp - Generation, for programs in C ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/CAPI.h"

#include "weft/Run/Generator.h"

using namespace mlir;
using namespace mlir::weft;

struct WeftGenerator {
  Team team{soleRank};
  std::unique_ptr<CompiledModel> model;
  std::optional<Generator> generator;
  SmallVector<WeftTokenEvent> events;
};

/// Runs `body`, and returns the message of its failure.
static const char *attempt(function_ref<Error()> body) {
  static thread_local std::string message;
  try {
    message = llvm::toString(body());
  } catch (const std::bad_alloc &) {
    return "out of memory";
  }
  return message.empty() ? nullptr : message.c_str();
}

const char *weftOpenGenerator(const char *path, int64_t threads,
                              WeftGenerator **generator) {
  return attempt([&]() -> Error {
    auto made = std::make_unique<WeftGenerator>();
    if (Error error = CompiledModel::open(path, threads, &made->team)
                          .moveInto(made->model))
      return error;
    std::vector<Tensor> inputs(made->model->getAllInputNames().size());
    Expected<Generator> created = Generator::create(
        *made->model, made->team, std::move(inputs), Generator::usualPiece);
    if (!created)
      return created.takeError();
    made->generator.emplace(std::move(*created));
    *generator = made.release();
    return Error::success();
  });
}

void weftCloseGenerator(WeftGenerator *generator) { delete generator; }

int64_t weftGetCapacity(const WeftGenerator *generator) {
  return generator->generator->getCapacity();
}

const char *weftStartRequests(WeftGenerator *generator,
                              const WeftRequest *requests, int64_t count,
                              int64_t batch) {
  return attempt([&] {
    std::vector<Request> copies;
    for (const WeftRequest &given : ArrayRef(requests, count))
      copies.push_back({ArrayRef(given.tokens, given.tokenCount),
                        given.maxNewTokens,
                        ArrayRef(given.stopTokens, given.stopTokenCount),
                        {given.temperature, given.topK, given.topP,
                         given.repetitionPenalty, given.seed}});
    return generator->generator->start(std::move(copies), batch);
  });
}

int64_t weftCountUnread(const WeftGenerator *generator) {
  return generator->generator->countUnfed();
}

const char *weftStepRequests(WeftGenerator *generator,
                             const WeftTokenEvent **events, int64_t *count) {
  generator->events.clear();
  const char *failure = attempt([&] {
    return generator->generator->advance().moveInto(generator->events);
  });
  *events = generator->events.data();
  *count = generator->events.size();
  return failure;
}
