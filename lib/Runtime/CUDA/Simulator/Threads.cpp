//===- Threads.cpp - A block's threads, as fibers -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A thread runs until it must wait for others. Which one runs next is random,
// so that a missing barrier gives wrong values. The fragments of matrices are
// laid out as in the PTX manual, under "Warp Level Matrix Multiply-Accumulate
// Instructions".
//
//===----------------------------------------------------------------------===//

#include "../Kernels/Elements.h"
#include "Simulator.h"

#include <array>
#include <csetjmp>
#include <cstring>
#include <numeric>
#include <random>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;
using simulator::require;

namespace {
struct Copy {
  char *target;
  const char *source;
};

struct Thread {
  jmp_buf state;
  std::vector<Copy> copies;
};

/// What a lane brings to a function of its warp.
struct Offer {
  int operation;
  uint32_t words[6];
};
enum Operation { Shuffle, LoadMatrices, MultiplyTiles };

/// Threads that wait for each other. A fast one may be a round ahead of one
/// that has yet to read the last round's results, so there are two sets of
/// those.
template <typename Results>
struct Meeting {
  std::vector<int> waiting;
  Results results[2];
  int round = 0;
};

class Block {
public:
  Block();
  Block(const Block &) = delete;

  void run(unsigned number, size_t sharedBytes,
           const std::function<void()> &kernel);
  bool meetBlock(bool votes);
  const std::array<Offer, warpSize> &meetWarp(const Offer &offer);

  std::mt19937 random;
  Thread threads[blockSize];
  int current = 0;
  unsigned number = 0;
  char *shared = nullptr, *sharedEnd = nullptr;

private:
  static void serve();
  void yield();
  template <typename Results>
  const Results &meet(Meeting<Results> &meeting, size_t count);

  static constexpr size_t stackBytes = 1 << 18, guardBytes = 1 << 16,
                          memoryBytes =
                              (blockSize + 1) * (stackBytes + guardBytes);
  char *memory;
  jmp_buf scheduler;
  const std::function<void()> *body = nullptr;
  std::vector<int> runnable;
  int endedCount = 0;
  Meeting<bool> barrier;
  Meeting<std::array<Offer, warpSize>> warps[blockWarps];
};
} // namespace

static Block *block;

/// Returns to the scheduler. `swapcontext` would make a system call each time.
void Block::yield() {
  if (!_setjmp(threads[current].state))
    _longjmp(scheduler, 1);
}

void Block::serve() {
  while (true) {
    block->yield();
    (*block->body)();
    require(block->threads[block->current].copies.empty(),
            "a thread must wait for its copies before it ends");
    ++block->endedCount;
  }
}

/// Each stack, and then the shared memory, is followed by pages that fault.
Block::Block() : random(simulator::getSetting("seed", 0)) {
  block = this;
  memory = static_cast<char *>(mmap(nullptr, memoryBytes, PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(memory != MAP_FAILED, "the threads need memory");
  for (int i = 0; i <= blockSize; ++i)
    mprotect(memory + i * (stackBytes + guardBytes), stackBytes,
             PROT_READ | PROT_WRITE);
  sharedEnd = memory + memoryBytes - guardBytes;
  for (current = 0; current < blockSize; ++current) {
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = memory + current * (stackBytes + guardBytes);
    // Stacks that all ended alike would crowd one set of the cache.
    start.uc_stack.ss_size = stackBytes - current * 320;
    makecontext(&start, serve, 0);
    if (!_setjmp(scheduler))
      setcontext(&start);
  }
}

void Block::run(unsigned index, size_t sharedBytes,
                const std::function<void()> &kernel) {
  number = index;
  body = &kernel;
  shared = sharedEnd - (sharedBytes + loadBytes - 1) / loadBytes * loadBytes;
  memset(shared, -1, sharedEnd - shared);
  endedCount = 0;
  runnable.resize(blockSize);
  std::iota(runnable.begin(), runnable.end(), 0);
  // The latest to be woken go first, so that one warp gets far ahead of
  // another.
  while (!runnable.empty()) {
    size_t choices = runnable.size() == blockSize
                         ? blockSize
                         : std::min<size_t>(runnable.size(), warpSize);
    std::swap(runnable.back(),
              runnable[runnable.size() - 1 - random() % choices]);
    current = runnable.back();
    runnable.pop_back();
    if (!_setjmp(scheduler))
      _longjmp(threads[current].state, 1);
  }
  require(endedCount == blockSize,
          "all threads of a block must reach a barrier, and all lanes their "
          "warp's functions");
}

template <typename Results>
const Results &Block::meet(Meeting<Results> &meeting, size_t count) {
  const Results &results = meeting.results[meeting.round];
  meeting.waiting.push_back(current);
  if (meeting.waiting.size() == count) {
    if (count == blockSize)
      std::rotate(meeting.waiting.begin(),
                  meeting.waiting.begin() + random() % count,
                  meeting.waiting.end());
    runnable.insert(runnable.end(), meeting.waiting.begin(),
                    meeting.waiting.end());
    meeting.waiting.clear();
    meeting.round ^= 1;
  }
  yield();
  return results;
}

bool Block::meetBlock(bool votes) {
  bool &result = barrier.results[barrier.round];
  result = votes || (result && !barrier.waiting.empty());
  return meet(barrier, blockSize);
}

const std::array<Offer, warpSize> &Block::meetWarp(const Offer &offer) {
  auto &warp = warps[current / warpSize];
  std::array<Offer, warpSize> &offers = warp.results[warp.round];
  offers[current % warpSize] = offer;
  require(warp.waiting.empty() ||
              offers[warp.waiting[0] % warpSize].operation == offer.operation,
          "the lanes of a warp must call the same function");
  return meet(warp, warpSize);
}

void simulator::runKernel(Entry entry, unsigned blocks, size_t sharedBytes,
                          const int64_t *words, Status *status) {
  static Block only;
  // A stride that shares no factor with their number visits the blocks once
  // each.
  uint64_t next = only.random() % blocks, stride = only.random() % blocks + 1;
  while (std::gcd(stride, uint64_t(blocks)) != 1)
    ++stride;
  std::function<void()> kernel = [&] { entry(words, status); };
  for (unsigned i = 0; i < blocks; ++i, next = (next + stride) % blocks)
    only.run(next, sharedBytes, kernel);
}

//===----------------------------------------------------------------------===//
// What kernels call
//===----------------------------------------------------------------------===//

/// Generated code calls these two for NVVM's intrinsics.
extern "C" int weftGetThread() { return block->current; }
extern "C" int weftGetBlock() { return block->number; }

int cuda::getThread() { return block->current; }
char *cuda::getShared() { return block->shared; }
bool cuda::syncBlock(bool votes) { return block->meetBlock(votes); }
void cuda::fence() {}

uint32_t cuda::shuffle(uint32_t value, int lane) {
  require(lane >= 0 && lane < warpSize, "a shuffle must name a lane");
  return block->meetWarp({Shuffle, {value}})[lane].words[0];
}

static void requireAligned(const char *address) {
  require(reinterpret_cast<uintptr_t>(address) % loadBytes == 0,
          "an access of 16 bytes must be aligned");
}

static bool isShared(const char *address) {
  return address >= block->shared && address + loadBytes <= block->sharedEnd;
}

Quad cuda::loadQuad(const char *address) {
  requireAligned(address);
  return *reinterpret_cast<const Quad *>(address);
}

Quad cuda::streamQuad(const char *address) {
  require(!isShared(address), "only global memory can be streamed");
  return loadQuad(address);
}

void cuda::storeQuad(char *address, Quad value) {
  requireAligned(address);
  *reinterpret_cast<Quad *>(address) = value;
}

/// The target may change at any time until the thread has waited.
void cuda::startCopy(char *shared, const char *source, bool isReal) {
  require(isShared(shared) && !isShared(source),
          "a copy must go from global to shared memory");
  requireAligned(source);
  storeQuad(shared, ~Quad{});
  block->threads[block->current].copies.push_back(
      {shared, isReal ? source : nullptr});
}

void cuda::finishCopies() {
  std::vector<Copy> &copies = block->threads[block->current].copies;
  for (auto [target, source] : copies)
    storeQuad(target, source ? loadQuad(source) : Quad{});
  copies.clear();
}

/// Four lanes get a row of each matrix, two neighbouring elements each.
Quad cuda::loadMatrices(const char *row, bool transposes) {
  require(isShared(row), "matrices are loaded from shared memory");
  // Each lane brings its row, as the memory may change once the warp moves on.
  Quad own = loadQuad(row), result = {};
  const auto &offers =
      block->meetWarp({LoadMatrices, {own[0], own[1], own[2], own[3]}});
  for (int matrix = 0; matrix < 4; ++matrix)
    for (int half = 0; half < 2; ++half) {
      int i = getLane() / 4, j = getLane() % 4 * 2 + half;
      if (transposes)
        std::swap(i, j);
      result[matrix] |=
          (offers[8 * matrix + i].words[j / 2] >> j % 2 * 16 & 0xffff)
          << 16 * half;
    }
  return result;
}

void cuda::multiplyTiles(float (&sums)[4], Quad lhs, uint32_t rhs0,
                         uint32_t rhs1, Element type) {
  const auto &offers = block->meetWarp(
      {MultiplyTiles, {lhs[0], lhs[1], lhs[2], lhs[3], rhs0, rhs1}});
  // A lane is 4 * groupID + threadID_in_group, and its register i / 2 has
  // element i.
  auto getElement = [&](int group, int k, int word) {
    return toFloat(offers[4 * group + k % 8 / 2].words[word] >> k % 2 * 16,
                   type);
  };
  for (int i = 0; i < 4; ++i) {
    int row = getLane() / 4 + (i >= 2 ? 8 : 0),
        column = getLane() % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k)
      sums[i] += getElement(row % 8, k, row / 8 + k / 8 * 2) *
                 getElement(column, k, 4 + k / 8);
  }
}
