//===- ThreadPool.cpp - Threads that stay awake between kernels -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"

#include <cstdlib>
#include <sched.h>
#include <sys/mman.h>

using namespace mlir::weft::runtime;

/// After these a waiting thread offers its CPU to others, and then sleeps.
static constexpr int64_t spinsBeforeYield = 2000, spinsBeforeSleep = 12000;

static constexpr int64_t scratchBytes = scratchFloats * sizeof(float);

static void relax(int64_t spins) {
  if (spins > spinsBeforeYield) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __builtin_arm_yield();
#endif
}

bool ThreadPool::start(int64_t threads) {
  members = static_cast<Member *>(
      aligned_alloc(alignof(Member), threads * sizeof(Member)));
  for (; members && size < threads; ++size) {
    auto *scratch =
        static_cast<float *>(aligned_alloc(scratchBytes, scratchBytes));
    // In one large page, no sets of the cache are more crowded than others.
    if (scratch)
      madvise(scratch, scratchBytes, MADV_HUGEPAGE);
    Member &member = members[size];
    member = {{size, threads, scratch, this}, {}, {}};
    auto entry = [](void *worker) -> void * {
      static_cast<Worker *>(worker)->pool->serve(
          *static_cast<Worker *>(worker));
      return nullptr;
    };
    if (!scratch || (size > 0 && pthread_create(&member.thread, nullptr, entry,
                                                &member.worker))) {
      free(scratch);
      return false;
    }
  }
  return members != nullptr;
}

ThreadPool::~ThreadPool() {
  kernel = nullptr;
  announce();
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0)
      pthread_join(members[i].thread, nullptr);
    free(members[i].worker.scratch);
  }
  free(members);
}

void ThreadPool::announce() {
  ++launches;
  if (sleepers == 0)
    return;
  pthread_mutex_lock(&mutex);
  pthread_cond_broadcast(&wakeUp);
  pthread_mutex_unlock(&mutex);
}

void ThreadPool::serve(Worker &worker) {
  for (int64_t served = 0;; ++served) {
    for (int64_t spins = 0; launches == served && spins < spinsBeforeSleep;
         ++spins)
      relax(spins);
    if (launches == served) {
      pthread_mutex_lock(&mutex);
      ++sleepers;
      while (launches == served)
        pthread_cond_wait(&wakeUp, &mutex);
      --sleepers;
      pthread_mutex_unlock(&mutex);
    }
    if (!kernel)
      return;
    members[worker.index].takenTasks[served % 2] = 0;
    kernel(arguments, &worker);
    ++finished;
  }
}

void ThreadPool::run(Kernel next, const int64_t *nextArguments,
                     bool inParallel) {
  Worker worker = members[0].worker;

  if (!inParallel || size == 1) {
    worker.count = 1;
    return next(nextArguments, &worker);
  }
  kernel = next;
  arguments = nextArguments;
  members[0].takenTasks[launches % 2] = 0;
  announce();
  next(nextArguments, &worker);
  for (int64_t spins = 0; finished != launches * (size - 1); ++spins)
    relax(spins);
}

void ThreadPool::waitForAll() {
  int64_t everyone = (arrivals++ / size + 1) * size;
  for (int64_t spins = 0; arrivals < everyone; ++spins)
    relax(spins);
}

int64_t ThreadPool::countTask(int64_t owner) {
  return __atomic_fetch_add(&members[owner].takenTasks[launches % 2], 1,
                            __ATOMIC_RELAXED);
}

int64_t weftCountTask(Worker *worker, int64_t owner) {
  return worker->pool->countTask(owner);
}

float *weftGetScratch(Worker *worker, int64_t owner) {
  return worker->pool->getScratch(owner);
}

void weftBarrier(Worker *worker) {
  if (worker->count > 1)
    worker->pool->waitForAll();
}
