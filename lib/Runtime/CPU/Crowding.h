//===- Crowding.h - Backing off from busy CPUs ------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A thread that shares its CPU holds up every kernel until its next turn. So a
// pool whose threads wait for CPUs is faster with fewer of them.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_CROWDING_H
#define WEFT_LIB_RUNTIME_CPU_CROWDING_H

#include <atomic>
#include <cstdint>
#include <pthread.h>
#include <sched.h>

namespace mlir::weft::runtime {

/// How long a thread had waited for a CPU when it last looked. All times here
/// are nanoseconds.
struct Delay {
  int64_t total = 0, time = 0;
  pthread_t thread = {};
};

class Crowding {
public:
  Crowding() { sched_getaffinity(0, sizeof(cpus), &cpus); }

  /// Each thread calls this between kernels, with a `Delay` of its own.
  void report(Delay &last);
  /// Returns how many of the `present` threads a kernel should get. A long one
  /// gains even from those that get only some of a CPU.
  int64_t chooseThreads(int64_t present, bool isLong);

private:
  void review(int64_t now, int64_t present);
  int64_t readIdleTime() const;

  /// What the threads have reported since the last review.
  alignas(64) std::atomic<int64_t> waited{0};
  alignas(64) int64_t lastReview = 0;
  /// So many threads rest, since `restStart`.
  int64_t resting = 0, restStart = 0;
  /// The CPUs that the threads may use, and how long those had been idle at the
  /// last review. That is only kept up while some rest.
  cpu_set_t cpus = {};
  int64_t lastIdle = 0;
  bool hasUsedAll = false;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_CROWDING_H
