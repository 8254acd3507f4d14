//===- Crowding.cpp - Backing off from busy CPUs --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Crowding.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fcntl.h>
#include <unistd.h>

using namespace mlir::weft::runtime;

static constexpr int64_t millisecond = 1000000;
static constexpr int64_t reportInterval = 8 * millisecond,
                         reviewInterval = 48 * millisecond;
/// A container may hide which CPUs are idle, so no rest is longer than this.
static constexpr int64_t longestRest = 8000 * millisecond;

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

int64_t Crowding::readIdleTime() const {
  FILE *file = fopen("/proc/stat", "re");
  if (!file)
    return 0;
  int64_t ticks = 0;
  for (char line[256];
       fgets(line, sizeof(line), file) && strncmp(line, "cpu", 3) == 0;) {
    // After the CPU's number come the times of users, nice ones and the system.
    char *next = line + 3;
    int64_t numbers[5];
    for (int64_t &number : numbers)
      number = strtoll(next, &next, 10);
    if (line[3] != ' ' && CPU_ISSET(numbers[0], &cpus))
      ticks += numbers[4];
  }
  fclose(file);
  return ticks * (1000 * millisecond / sysconf(_SC_CLK_TCK));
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
  int64_t idle = excess > 0 || resting > 0 ? readIdleTime() : 0;
  if (excess > resting) {
    restStart = now;
    resting = excess;
  } else if (elapsed > 2 * reviewInterval || now - restStart > longestRest) {
    // What held before a break says little.
    resting = 0;
  } else {
    resting -= std::clamp<int64_t>((idle - lastIdle + elapsed / 2) / elapsed, 0,
                                   resting);
  }
  lastIdle = idle;
  lastReview = now;
  hasUsedAll = false;
}

int64_t Crowding::chooseThreads(int64_t present, bool isLong) {
  if (int64_t now = readClock(); now - lastReview >= reviewInterval)
    review(now, present);
  hasUsedAll |= isLong;
  return isLong ? present : std::max<int64_t>(present - resting, 1);
}
