//===- ThreadPool.h - Threads that stay awake between kernels -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_THREADPOOL_H
#define WEFT_LIB_RUNTIME_THREADPOOL_H

#include "weft/Runtime/ABI.h"

#include <atomic>
#include <pthread.h>

namespace mlir::weft::runtime {

/// The thread that calls `run` is one of the workers. The others spin while a
/// model runs, as waking one costs more than a small kernel, and then sleep.
class ThreadPool {
public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool &) = delete;
  ~ThreadPool();

  bool start(int64_t threads);
  void run(Kernel kernel, const int64_t *arguments, bool inParallel);
  void waitForAll();
  int64_t countTask(int64_t owner);
  float *getScratch(int64_t owner) const {
    return members[owner].worker.scratch;
  }

private:
  struct Member {
    Worker worker;
    pthread_t thread;
    /// One counter serves a launch while the other is cleared for the next.
    alignas(64) int64_t takenTasks[2];
  };
  void serve(Worker &worker);
  void announce();

  Member *members = nullptr;
  int64_t size = 0;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t wakeUp = PTHREAD_COND_INITIALIZER;

  /// A null kernel tells the workers to end.
  alignas(64) Kernel kernel = nullptr;
  const int64_t *arguments = nullptr;
  std::atomic<int64_t> launches{0}, sleepers{0};
  alignas(64) std::atomic<int64_t> finished{0};

  alignas(64) std::atomic<int64_t> arrivals{0};
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_THREADPOOL_H
