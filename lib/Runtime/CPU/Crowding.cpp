//===- Crowding.cpp - Backing off from busy CPUs --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Crowding.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fcntl.h>
#include <unistd.h>

using namespace mlir::weft::runtime;

static constexpr int64_t millisecond = 1000000;
static constexpr int64_t reportInterval = 8 * millisecond,
                         reviewInterval = 48 * millisecond;
/// Trying all threads again costs speed, so pauses grow while that fails.
static constexpr int64_t shortestPause = 200 * millisecond,
                         longestPause = 4000 * millisecond;

static int64_t readClock() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 * millisecond + now.tv_nsec;
}

/// Returns 0 where Linux keeps no such count.
static int64_t readOwnDelay() {
  char line[96] = {};
  int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return 0;
  bool hasLine = read(file, line, sizeof(line) - 1) > 0;
  close(file);
  // The time spent running comes first.
  char *second = line;
  return hasLine && strtoll(line, &second, 10) >= 0
             ? strtoll(second, nullptr, 10)
             : 0;
}

void Crowding::report(Delay &last) {
  int64_t now = readClock();
  if (now - last.time < reportInterval)
    return;
  Delay next = {readOwnDelay(), now, pthread_self()};
  // After a break, the thread may have waited during other work.
  if (pthread_equal(next.thread, last.thread) &&
      now - last.time < reviewInterval)
    waited += std::clamp<int64_t>(next.total - last.total, 0, now - last.time);
  last = next;
}

void Crowding::review(int64_t now, int64_t present) {
  // Two threads on one CPU lose at least half of it, and passing work far less.
  int64_t elapsed = now - lastReview;
  int64_t lostCores = (waited.exchange(0) + elapsed * 7 / 10) / elapsed;
  int64_t excess =
      std::min(lostCores + (hasUsedAll ? 0 : resting), present - 1);
  if (excess > resting) {
    if (resting == 0)
      pause = std::clamp(2 * pause, shortestPause, longestPause);
    pauseStart = now;
    resting = excess;
  } else if (resting == 0) {
    pause /= 2;
  } else if (now - pauseStart >= pause) {
    resting = 0;
  }
  lastReview = now;
  hasUsedAll = false;
}

int64_t Crowding::chooseThreads(int64_t present, bool isLong) {
  if (int64_t now = readClock(); now - lastReview >= reviewInterval)
    review(now, present);
  hasUsedAll |= isLong;
  return isLong ? present : std::max<int64_t>(present - resting, 1);
}
