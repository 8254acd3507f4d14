//===- Primitives.cpp - Primitives whose threads work together ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These move elements as bits, and leave their meaning to a generated function.
//
//===----------------------------------------------------------------------===//

#include "Elements.h"

using namespace mlir::weft::runtime::cuda;

static uint64_t apply(ScalarFunction combine, uint64_t lhs, uint64_t rhs) {
  uint64_t result = 0;
  void *addresses[] = {&lhs, &rhs, &result};
  combine(addresses);
  return result;
}

WEFT_KERNEL(weftReduce, ReduceArguments<Word>) {
  uint64_t item = getItem(block) / a.lanes, lane = getItem(block) % a.lanes;
  uint64_t outputs = a.result.sizes[1], inner = a.input.sizes[1];
  int64_t part = item / outputs, output = item % outputs;
  if (part >= a.result.sizes[0])
    return;
  int64_t end = (part + 1) * a.length;
  end = end < a.input.sizes[2] ? end : a.input.sizes[2];
  const char *row = locate(a.input, output / inner, output % inner);

  uint64_t total = a.identity;
  WEFT_UNROLL_BY(4)
  for (int64_t i = part * a.length + lane; i < end; i += a.lanes)
    total = apply(
        a.combine, total,
        loadBits(row + i * a.input.strides[2] * a.input.bytes, a.input.bytes));
  WEFT_UNROLL
  for (int distance = a.lanes / 2; distance > 0; distance /= 2) {
    uint64_t other = shuffle(static_cast<uint32_t>(total), lane ^ distance);
    if (a.input.bytes == 8)
      other |=
          uint64_t(shuffle(static_cast<uint32_t>(total >> 32), lane ^ distance))
          << 32;
    total = apply(a.combine, total, other);
  }
  if (lane == 0)
    storeBits(locate(a.result, part, output), a.result.bytes, total);
}

/// A block takes a row, and each thread a stretch of it.
WEFT_KERNEL(weftScan, ScanArguments<Word>) {
  int64_t width = a.input.sizes[1],
          length = (width + blockSize - 1) / blockSize;
  int64_t begin = getThread() * length,
          end = begin + length < width ? begin + length : width;
  auto add = [&](uint64_t total, int64_t i) {
    uint64_t next = loadBits(locate(a.input, block, i), a.input.bytes);
    return apply(a.combine, total, next);
  };

  auto *totals = reinterpret_cast<uint64_t *>(getShared());
  uint64_t total = a.identity;
  for (int64_t i = begin; i < end; ++i)
    total = add(total, i);
  totals[getThread()] = total;
  syncBlock();

  total = a.identity;
  for (int thread = 0; begin < end && thread < getThread(); ++thread)
    total = apply(a.combine, total, totals[thread]);
  for (int64_t i = begin; i < end; ++i)
    storeBits(locate(a.result, block, i), a.result.bytes,
              total = add(total, i));
}

/// Returns a number that is lower for an element that ranks earlier. NaN counts
/// as the largest.
static int64_t getRankKey(const RankArguments<Word> &a, int64_t row,
                          int64_t column) {
  uint64_t bits = loadBits(locate(a.input, row, column), a.input.bytes);
  int64_t key = bits;
  if (a.input.type != Element::Integer) {
    uint64_t sign = uint64_t(1) << (8 * a.input.bytes - 1);
    int64_t size = bits & (sign - 1), infinity = a.input.type == Element::F32
                                                     ? 0x7f800000
                                                     : int64_t(0x7ff) << 52;
    key = size > infinity ? INT64_MAX : bits & sign ? -size : size;
  }
  return a.smallest ? key : ~key;
}

/// A thread takes an entry of a run, and counts those of the neighbouring runs
/// that come before it.
WEFT_KERNEL(weftRank, RankArguments<Word>) {
  auto least = [](int64_t x, int64_t y) { return x < y ? x : y; };
  int64_t columns = a.input.sizes[1], kept = least(a.count, a.width);
  uint64_t runs = (columns + a.width - 1) / a.width, item = getItem(block);
  int64_t place = item % kept, run = item / kept % runs,
          row = item / kept / runs;
  auto getLength = [&](int64_t each) {
    return least(kept, columns - each * a.width);
  };
  if (row >= a.input.sizes[0] || place >= getLength(run))
    return;
  auto getColumn = [&](int64_t each, int64_t at) -> int64_t {
    return a.previous.bytes
               ? loadBits(locate(a.previous, row, each * kept + at), 8)
               : each;
  };

  int64_t column = getColumn(run, place), key = getRankKey(a, row, column);
  int64_t merged = run / mergedRuns,
          end = least((merged + 1) * mergedRuns, runs);
  for (int64_t other = merged * mergedRuns; other < end && place < a.count;
       ++other) {
    int64_t low = 0, high = other == run ? 0 : getLength(other);
    while (low < high) {
      int64_t middle = (low + high) / 2,
              rival = getRankKey(a, row, getColumn(other, middle));
      if (rival < key || (rival == key && other < run))
        low = middle + 1;
      else
        high = middle;
    }
    place += low;
  }
  if (place < a.count)
    storeBits(locate(a.next, row,
                     merged * least(a.count, a.width * mergedRuns) + place),
              8, column);
}

/// Atomics are no narrower than a word, so this swaps the one around `target`.
template <typename Unit>
static void combineAtomically(char *target, int64_t bytes,
                              ScalarFunction combine, uint64_t update) {
  int offset = reinterpret_cast<uintptr_t>(target) % sizeof(Unit),
      shift = 8 * offset;
  auto *word = reinterpret_cast<Unit *>(target - offset);
  Unit mask = ~Unit() >> 8 * (sizeof(Unit) - bytes);
  Unit old = __atomic_load_n(word, __ATOMIC_RELAXED), next;
  do {
    Unit combined = apply(combine, old >> shift & mask, update);
    next = (old & ~(mask << shift)) | (combined & mask) << shift;
  } while (!__atomic_compare_exchange_n(word, &old, next, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

WEFT_KERNEL(weftScatter, ScatterArguments<Word>) {
  uint64_t width = a.step == ScatterStep::Update ? a.result.sizes[1] : 1;
  int64_t number = getItem(block) / width, column = getItem(block) % width;
  if (number >= a.indices.sizes[0])
    return;
  int64_t row = loadBits(locate(a.indices, number), 8);
  row += row < 0 ? a.result.sizes[0] : 0;
  auto *owner = reinterpret_cast<int64_t *>(locate(a.owners, row));
  if (a.step == ScatterStep::ClearOwners)
    __atomic_store_n(owner, 0, __ATOMIC_RELAXED);
  if (a.step == ScatterStep::FindOwners)
    __atomic_fetch_max(owner, number, __ATOMIC_RELAXED);
  if (a.step != ScatterStep::Update)
    return;

  int64_t bytes = a.result.bytes;
  char *target = locate(a.result, row, column);
  uint64_t update = loadBits(locate(a.updates, number, column), bytes);
  if (a.combine && bytes == 8)
    combineAtomically<uint64_t>(target, bytes, a.combine, update);
  else if (a.combine)
    combineAtomically<uint32_t>(target, bytes, a.combine, update);
  else if (*owner == number)
    storeBits(target, bytes, update);
}

WEFT_KERNEL(weftCheckIndices, CheckArguments) {
  int64_t item = getItem(block);
  if (item >= a.count)
    return;
  int64_t index = a.indices[item];
  int32_t none = 0;
  if ((index < -a.length || index >= a.length) &&
      __atomic_compare_exchange_n(&status.failedCheck, &none, a.check + 1,
                                  false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    status.index = index;
    status.length = a.length;
  }
}

/// A thread places one byte.
WEFT_KERNEL(weftPlaceParts, PlaceArguments) {
  int64_t row = getItem(block) / a.wholeRowBytes,
          byte = getItem(block) % a.wholeRowBytes;
  for (const int64_t *run = a.runs;
       row < a.rows && run != a.runs + 4 * a.runCount; run += 4) {
    int64_t shard = run[0], from = run[1], to = run[2], count = run[3];
    if (int64_t offset = byte - to * a.positionBytes;
        offset >= 0 && offset < count * a.positionBytes)
      a.whole[row * a.wholeRowBytes + byte] =
          a.parts[(shard * a.rows + row) * a.partRowBytes +
                  from * a.positionBytes + offset];
  }
}
