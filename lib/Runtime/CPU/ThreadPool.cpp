//===- ThreadPool.cpp - Threads that stay awake between kernels -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"

#include <algorithm>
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

bool ThreadPool::addMembers(int64_t count) {
  members = static_cast<Member *>(
      aligned_alloc(alignof(Member), count * sizeof(Member)));
  for (; members && capacity < count; ++capacity) {
    auto *scratch =
        static_cast<float *>(aligned_alloc(scratchBytes, scratchBytes));
    if (!scratch)
      return false;
    // In one large page, no sets of the cache are more crowded than others.
    madvise(scratch, scratchBytes, MADV_HUGEPAGE);
    members[capacity] = {{capacity, count, scratch, this}, {}, {}, -1};
  }
  return members != nullptr;
}

bool ThreadPool::start(int64_t threads) {
  if (!addMembers(threads))
    return false;
  auto entry = [](void *given) -> void * {
    auto *worker = static_cast<Worker *>(given);
    worker->pool->serve(worker->index, /*served=*/0);
    return nullptr;
  };
  for (; size < threads; ++size)
    if (pthread_create(&members[size].thread, nullptr, entry,
                       &members[size].worker))
      return false;
  return true;
}

bool ThreadPool::borrow(const WeftThreadPool &given) {
  constexpr int64_t mostThreads = 1024;
  lender = given;
  return lender.run &&
         addMembers(std::clamp<int64_t>(given.threads, 1, mostThreads));
}

ThreadPool::~ThreadPool() {
  kernel = nullptr;
  announce();
  for (int64_t i = 1; !lender.run && i < size; ++i)
    pthread_join(members[i].thread, nullptr);
  for (int64_t i = 0; i < capacity; ++i)
    free(members[i].worker.scratch);
  free(members);
}

void ThreadPool::lead(void (*next)(void *), void *argument) {
  if (!lender.run || capacity == 1)
    return next(argument);
  body = next;
  bodyArgument = argument;
  size = 1;
  entered = 0;
  hasEnded = false;
  for (int64_t i = 0; i < capacity; ++i) {
    members[i].firstLaunch = -1;
    std::fill_n(members[i].takenTasks, 2, 0);
  }
  lender.run(
      lender.context, capacity,
      [](void *pool, int64_t) { static_cast<ThreadPool *>(pool)->takePart(); },
      this);
}

void ThreadPool::takePart() {
  int64_t index = entered++;
  if (index == 0) {
    body(bodyArgument);
    kernel = nullptr;
    announce();
    hasEnded = true;
    return;
  }
  for (int64_t spins = 0; !hasEnded; ++spins) {
    if (int64_t first =
            __atomic_load_n(&members[index].firstLaunch, __ATOMIC_ACQUIRE);
        first >= 0)
      return serve(index, first);
    relax(spins);
  }
}

void ThreadPool::admitArrivals() {
  for (int64_t present = entered; size < present; ++size) {
    arrivals = 0;
    __atomic_store_n(&members[size].firstLaunch, launches.load(),
                     __ATOMIC_RELEASE);
  }
}

void ThreadPool::announce() {
  ++launches;
  if (sleepers == 0)
    return;
  pthread_mutex_lock(&mutex);
  pthread_cond_broadcast(&wakeUp);
  pthread_mutex_unlock(&mutex);
}

void ThreadPool::serve(int64_t index, int64_t served) {
  for (Worker worker = members[index].worker;; ++served) {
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
    worker.count = workers;
    kernel(arguments, &worker);
    ++finished;
  }
}

void ThreadPool::run(Kernel next, const int64_t *nextArguments,
                     bool inParallel) {
  if (inParallel && size < capacity)
    admitArrivals();
  Worker worker = members[0].worker;
  worker.count = inParallel ? size : 1;
  if (worker.count == 1)
    return next(nextArguments, &worker);
  workers = size;
  dueFinishes += size - 1;
  kernel = next;
  arguments = nextArguments;
  members[0].takenTasks[launches % 2] = 0;
  announce();
  next(nextArguments, &worker);
  for (int64_t spins = 0; finished != dueFinishes; ++spins)
    relax(spins);
}

void ThreadPool::waitForAll() {
  int64_t everyone = (arrivals++ / workers + 1) * workers;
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
