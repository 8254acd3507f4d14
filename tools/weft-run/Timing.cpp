//===- Timing.cpp - What weft-run --repeat measures -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/MemoryBuffer.h"

#include <chrono>

using namespace mlir;
using namespace mlir::weft;

static double findMedian(MutableArrayRef<double> numbers) {
  llvm::sort(numbers);
  return (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
}

/// Unlike `getrusage`, this leaves out the process that started this one.
static int64_t findPeakBytes() {
  auto status = llvm::MemoryBuffer::getFileAsStream("/proc/self/status");
  StringRef line =
      status ? (*status)->getBuffer().split("VmHWM:").second.ltrim() : "";
  int64_t kibibytes = 0;
  return line.consumeInteger(10, kibibytes) ? 0 : kibibytes * 1024;
}

Error weft::printTimes(CompiledModel &model, Team &team,
                       MutableArrayRef<Tensor> inputs, unsigned repeat) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times, busy;
  for (unsigned i = 0; i < repeat; ++i) {
    double waited = team.getWaitedSeconds();
    Clock::time_point start = Clock::now();
    if (Error error = model.run(inputs))
      return error;
    times.push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start)
            .count());
    busy.push_back(times.back() - (team.getWaitedSeconds() - waited) * 1e3);
  }
  SmallVector<std::string> ranks(team.getSize());
  ranks[0] = llvm::formatv(
      R"({{"busy_ms": {0:f6}, "weight_bytes": {1}, "arena_bytes": {2}, "peak_bytes": {3}})",
      findMedian(busy), model.getWeightBytes(), model.getArenaBytes(),
      findPeakBytes());
  if (team.getRank() > 0) {
    team.send(0, ranks[0]);
    return Error::success();
  }
  for (int64_t rank = 1; rank < team.getSize(); ++rank)
    team.receive(rank, ranks[rank]);
  double median = findMedian(times);
  llvm::outs()
      << llvm::format(
             R"({"median_ms": %.6f, "min_ms": %.6f, "max_ms": %.6f, "runs": %u, "mean_ms": %.6f, "ranks": [)",
             median, times.front(), times.back(), repeat,
             llvm::sum_of(times) / repeat)
      << llvm::join(ranks, ", ") << "]}\n";
  return Error::success();
}
