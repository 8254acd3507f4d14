//===- ThreadPool.cpp - Threads that stay awake between kernels -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <sched.h>
#include <sys/mman.h>

using namespace mlir::weft::runtime;

/// After these a waiting thread offers its CPU to others, and then sleeps.
static constexpr int64_t spinsBeforeYield = 2000, spinsBeforeSleep = 12000;

/// Below this many operations, handing work to other threads costs more.
static constexpr int64_t smallestParallelWork = 1 << 14;
/// From this many on, a kernel outlasts a turn that the scheduler gives.
static constexpr int64_t smallestLongWork = 1 << 28;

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
    new (members + capacity) Member{{capacity, count, count, scratch, this}};
  }
  return members != nullptr;
}

bool ThreadPool::start(int64_t threads) {
  if (!addMembers(threads))
    return false;
  auto entry = [](void *given) -> void * {
    auto *member = static_cast<Member *>(given);
    member->worker.pool->serve(*member);
    return nullptr;
  };
  for (int64_t next = present; next < threads; next = ++present)
    if (pthread_create(&members[next].thread, nullptr, entry, members + next))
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
  dismiss();
  for (int64_t i = 1; !lender.run && i < present; ++i)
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
  present = 0;
  for (int64_t i = 0; i < capacity; ++i)
    members[i].isCalled = false;
  lender.run(
      lender.context, capacity,
      [](void *pool, int64_t) { static_cast<ThreadPool *>(pool)->takePart(); },
      this);
}

void ThreadPool::takePart() {
  if (int64_t index = present++)
    return serve(members[index]);
  body(bodyArgument);
  dismiss();
}

void ThreadPool::dismiss() {
  kernel = nullptr;
  for (int64_t i = 1; i < capacity; ++i)
    members[i].call();
}

void ThreadPool::Member::call() {
  isCalled = true;
  if (!sleeps)
    return;
  pthread_mutex_lock(&mutex);
  pthread_cond_signal(&wakeUp);
  pthread_mutex_unlock(&mutex);
}

void ThreadPool::Member::awaitCall() {
  for (int64_t spins = 0; !isCalled && spins < spinsBeforeSleep; ++spins)
    relax(spins);
  if (isCalled)
    return;
  pthread_mutex_lock(&mutex);
  sleeps = true;
  while (!isCalled)
    pthread_cond_wait(&wakeUp, &mutex);
  sleeps = false;
  pthread_mutex_unlock(&mutex);
}

void ThreadPool::serve(Member &member) {
  for (Worker worker = member.worker; member.awaitCall(), kernel;) {
    worker.count = workers;
    kernel(arguments, &worker);
    member.isCalled.store(false, std::memory_order_relaxed);
    --unfinished;
    crowding.report(member.delay);
  }
}

void ThreadPool::run(Kernel next, const int64_t *nextArguments, int64_t work) {
  Worker worker = members[0].worker;
  if (work < smallestParallelWork || capacity == 1) {
    worker.count = worker.most = 1;
    return next(nextArguments, &worker);
  }
  crowding.report(members[0].delay);
  worker.count = crowding.chooseThreads(present, work >= smallestLongWork);
  if (worker.count == 1)
    return next(nextArguments, &worker);

  kernel = next;
  arguments = nextArguments;
  workers = worker.count;
  unfinished.store(workers - 1, std::memory_order_relaxed);
  arrivals.store(0, std::memory_order_relaxed);
  for (int64_t i = 0; i < workers; ++i)
    members[i].takenTasks.store(0, std::memory_order_relaxed);
  for (int64_t i = 1; i < workers; ++i)
    members[i].call();
  next(nextArguments, &worker);
  for (int64_t spins = 0; unfinished != 0; ++spins)
    relax(spins);
}

void ThreadPool::waitForAll() {
  int64_t everyone = (arrivals++ / workers + 1) * workers;
  for (int64_t spins = 0; arrivals < everyone; ++spins)
    relax(spins);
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
