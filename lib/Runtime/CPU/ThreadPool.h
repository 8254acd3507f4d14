//===- ThreadPool.h - Threads that stay awake between kernels -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_THREADPOOL_H
#define WEFT_LIB_RUNTIME_CPU_THREADPOOL_H

#include "weft/Runtime/CPU.h"

#include "Crowding.h"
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

  /// One of these comes first. Borrowed threads take part from when they
  /// arrive, so it does no harm if some never do.
  bool start(int64_t threads);
  bool borrow(const WeftThreadPool &given);

  /// Calls `body`, which may call `run`.
  void lead(void (*body)(void *), void *argument);
  /// `work` counts the kernel's operations, roughly.
  void run(Kernel kernel, const int64_t *arguments, int64_t work);
  void waitForAll();
  int64_t countTask(int64_t owner) {
    return members[owner].takenTasks.fetch_add(1, std::memory_order_relaxed);
  }
  float *getScratch(int64_t owner) const {
    return members[owner].worker.scratch;
  }

private:
  struct Member {
    void call();
    void awaitCall();

    Worker worker;
    pthread_t thread = {};
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t wakeUp = PTHREAD_COND_INITIALIZER;
    alignas(64) Delay delay = {};
    alignas(64) std::atomic<bool> isCalled{false};
    std::atomic<bool> sleeps{false};
    std::atomic<int64_t> takenTasks{0};
  };
  bool addMembers(int64_t count);
  void serve(Member &member);
  void takePart();
  void dismiss();

  Member *members = nullptr;
  /// How many members there is room for, and how many have a thread.
  int64_t capacity = 0;
  std::atomic<int64_t> present{1};

  WeftThreadPool lender = {};
  void (*body)(void *) = nullptr;
  void *bodyArgument = nullptr;
  Crowding crowding;

  /// A null kernel tells the workers to end.
  alignas(64) Kernel kernel = nullptr;
  const int64_t *arguments = nullptr;
  int64_t workers = 1;
  std::atomic<int64_t> unfinished{0};
  alignas(64) std::atomic<int64_t> arrivals{0};
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_THREADPOOL_H
