//===- Decode.cpp - Attention for few queries -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The keys and values come from memory, and that is most of the cost. So each
// worker reads an equal stretch of them, once for all the queries that share
// them. A head that ends up in several stretches is merged afterwards.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "Transpose.h"

using namespace mlir::weft::runtime;

namespace {
/// The softmax of one query over some of the keys.
struct Partial {
  void start(int64_t size) {
    peak = -HUGE_VALF;
    total = 0;
    std::fill_n(sums, size, 0);
  }
  /// Returns what earlier weights shrink by, now that a score of `next` is in.
  float raise(float next) {
    float before = peak;
    peak = std::max(peak, next);
    float decay = expNonPositive(before - getShift(peak))[0];
    total *= decay;
    return decay;
  }
  void merge(const Partial &other, int64_t size) {
    float decay = raise(other.peak),
          weight = expNonPositive(other.peak - getShift(peak))[0];
    total += other.total * weight;
    for (int64_t i = 0; i < size; ++i)
      sums[i] = sums[i] * decay + other.sums[i] * weight;
  }

  float sums[largestHeadSize];
  float peak, total;
};

/// Fetches one block of f32 keys or values while the block before is in use. It
/// reads several streams, which memory serves faster than one.
class BlockFetcher {
public:
  /// First completes the last block.
  void aimAt(const View<const float, 4> &view, const Head &head, int64_t first,
             int64_t count) {
    const float *next = view.at(head.batch, head.index, first);
    if (next == start)
      return;
    while (rowsLeft > 0)
      step();
    start = row = next;
    size = view.sizes[3];
    stride = view.strides[2];
    rowsLeft = divideUp(count, memoryStreams);
    gap = rowsLeft * stride;
  }

  void step() {
    if (rowsLeft <= 0)
      return;
    for (int stream = 0; stream < memoryStreams; ++stream)
      __builtin_prefetch(row + stream * gap + column, /*rw=*/0, /*locality=*/2);
    if ((column += lineFloats) < size)
      return;
    column = 0;
    row += stride;
    --rowsLeft;
  }

private:
  const float *start = nullptr, *row = nullptr;
  int64_t size = 0, stride = 0, gap = 0, rowsLeft = 0, column = 0;
};

/// What a stretch keeps in scratch memory.
struct Workspace {
  /// The first and the last head of its stretch may be shared with others.
  Partial first[mostSingleQueries], later[mostSingleQueries];
  float widened[keyBlock * largestHeadSize];
  /// A head that starts in this stretch and ends in a later one, if any.
  Partial *unfinished;
};
static_assert(sizeof(Workspace) <= scratchFloats * sizeof(float));
} // namespace

/// Returns the products of a query with up to a vector of keys.
static Floats score(const float *query, Rows keys, int64_t count, int64_t size,
                    BlockFetcher &fetcher) {
  Floats sums[lanes] = {};
  int64_t whole = size / lanes * lanes;
  for (int64_t i = 0; i < whole; i += lanes) {
    fetcher.step();
    Floats part = load(query + i);
#pragma unroll
    for (int key = 0; key < lanes; ++key)
      sums[key] +=
          part *
          load(keys.data + std::min<int64_t>(key, count - 1) * keys.stride + i);
  }
  Floats scores = sumEach(sums);
  for (int64_t i = whole; i < size; ++i)
    for (int64_t key = 0; key < std::min(count, lanes); ++key)
      scores[key] += query[i] * keys.data[key * keys.stride + i];
  return scores;
}

/// Turns a block of keys into weights, and returns what earlier ones shrink by.
static float weigh(const AttentionArguments &a, const Query &query, Rows keys,
                   int64_t first, int64_t count, Partial &partial,
                   float *weights, BlockFetcher &fetcher) {
  for (int64_t j = 0; j < count; j += lanes) {
    Floats scores =
        score(query.data, {keys.data + j * keys.stride, keys.stride}, count - j,
              a.key.sizes[3], fetcher) *
        static_cast<float>(a.scale);
    store(weights + j, a.softcap > 0 ? cap(scores, a.softcap) : scores);
  }
  auto addBias = [&] {
    for (int64_t j = 0; query.bias && j < count; ++j)
      weights[j] += query.bias[(first + j) * a.bias.strides[3]];
  };
  if (a.hidesAfterBias())
    addBias();
  float fill = a.fill;
  std::fill(weights,
            weights + std::clamp<int64_t>(query.begin - first, 0, count), fill);
  std::fill(weights + std::clamp<int64_t>(query.end - first, 0, count),
            weights + count, fill);
  if (query.mask && !areAllTrue(query.mask + first * a.mask.strides[3], count,
                                a.mask.strides[3]))
    for (int64_t j = 0; j < count; ++j)
      weights[j] =
          query.mask[(first + j) * a.mask.strides[3]] ? weights[j] : fill;
  if (!a.hidesAfterBias())
    addBias();
  std::fill(weights + count, weights + divideUp(count, lanes) * lanes,
            -HUGE_VALF);

  Floats peaks = -HUGE_VALF, totals = 0;
  for (int64_t j = 0; j < count; j += lanes)
    peaks = load(weights + j) > peaks ? load(weights + j) : peaks;
  float decay = partial.raise(__builtin_reduce_max(peaks));
  for (int64_t j = 0; j < count; j += lanes) {
    Floats next = expNonPositive(load(weights + j) - getShift(partial.peak));
    store(weights + j, next);
    totals += next;
  }
  partial.total += sumLanes(totals);
  return decay;
}

template <int Vectors>
static void addColumns(const float *weights, Rows values, int64_t count,
                       float decay, float *sums, BlockFetcher &fetcher) {
  Floats parts[Vectors] = {};
  for (int64_t j = 0; j < count; ++j) {
    if (j % 4 == 0)
      fetcher.step();
#pragma unroll
    for (int v = 0; v < Vectors; ++v)
      parts[v] +=
          weights[j] * load(values.data + j * values.stride + v * lanes);
  }
  for (int v = 0; v < Vectors; ++v)
    store(sums + v * lanes, load(sums + v * lanes) * decay + parts[v]);
}

static void addValues(const float *weights, Rows values, int64_t count,
                      int64_t size, float decay, float *sums,
                      BlockFetcher &fetcher) {
  int64_t i = 0;
  for (; i + 4 * lanes <= size; i += 4 * lanes)
    addColumns<4>(weights, {values.data + i, values.stride}, count, decay,
                  sums + i, fetcher);
  for (; i + lanes <= size; i += lanes)
    addColumns<1>(weights, {values.data + i, values.stride}, count, decay,
                  sums + i, fetcher);
  for (; i < size; ++i) {
    sums[i] *= decay;
    for (int64_t j = 0; j < count; ++j)
      sums[i] += weights[j] * values.data[j * values.stride + i];
  }
}

/// Returns a block of the keys or the values, from where it is at hand. A block
/// that is still to be joined is written on the way, past the cache.
static Rows fetch(const AttentionArguments &a, const Head &head, bool isValue,
                  int64_t first, int64_t count, bool joins) {
  const View<const float, 4> &whole = isValue ? a.value : a.key;
  int64_t size = whole.sizes[3];
  if (!joins)
    return head.read(whole, first, count);
  const auto &[past, added] = a.getParts()[isValue];
  bool isPast = first < past.sizes[2];
  Rows rows = head.read(isPast ? past : added,
                        isPast ? first : first - past.sizes[2], count);
  for (int64_t j = 0; j < count; ++j) {
    fetchRow(rows.data + j * rows.stride + streamDistance / floatBytes, size);
    copyPastCache(
        rows.data + j * rows.stride, size,
        const_cast<float *>(whole.at(head.batch, head.index, first + j)));
  }
  return rows;
}

static void attendToStretch(const AttentionArguments &a, const Head &head,
                            const Query *queries, int64_t queryCount,
                            int64_t begin, int64_t end, bool skips, bool joins,
                            Partial *partials, BlockFetcher &fetcher) {
  auto aimAt = [&](const View<const float, 4> &view, const Head &owner,
                   int64_t first) {
    if (!joins && a.format == WeightFormat::F32)
      fetcher.aimAt(view, owner, first, std::min(keyBlock, end - first));
  };
  aimAt(a.key, head, begin);
  int64_t border = joins ? a.getParts()->past.sizes[2] : 0;
  for (int64_t first = begin, count = 0; first < end; first += count) {
    count = std::min(keyBlock,
                     (first < border ? std::min(border, end) : end) - first);
    float weights[mostSingleQueries][keyBlock], decays[mostSingleQueries];
    auto sees = [&](int64_t i) {
      return !skips ||
             (first < queries[i].end && first + count > queries[i].begin);
    };
    aimAt(a.value, head, first);
    Rows keys = fetch(a, head, /*isValue=*/false, first, count, joins);
    for (int64_t i = 0; i < queryCount; ++i)
      if (sees(i))
        decays[i] = weigh(a, queries[i], keys, first, count, partials[i],
                          weights[i], fetcher);
    if (first + count < end)
      aimAt(a.key, head, first + count);
    else
      aimAt(a.key, head.getNext(a.key.sizes[1]), begin);
    Rows values = fetch(a, head, /*isValue=*/true, first, count, joins);
    for (int64_t i = 0; i < queryCount; ++i)
      if (sees(i))
        addValues(weights[i], values, count, a.value.sizes[3], decays[i],
                  partials[i].sums, fetcher);
  }
}

/// Returns false, and writes nothing, if keys that were skipped would count.
static bool finish(const AttentionArguments &a, const Query &query,
                   Partial &partial, bool hasSkipped) {
  float decay = partial.raise(query.sink);
  if (hasSkipped && !a.outweighsHidden(partial.peak))
    return false;
  float total =
      partial.total + expNonPositive(query.sink - getShift(partial.peak))[0];
  bool isZero = givesZeros(a, total);
  for (int64_t i = 0; i < a.value.sizes[3]; ++i)
    query.result[i] = isZero ? 0 : partial.sums[i] * (decay / total);
  return true;
}

void mlir::weft::runtime::attendToAll(const AttentionArguments &a,
                                      const Head &head, const Query &query) {
  Partial partial;
  partial.start(a.value.sizes[3]);
  BlockFetcher fetcher;
  attendToStretch(a, head, &query, 1, 0, a.getKeyCount(), /*skips=*/false,
                  /*joins=*/false, &partial, fetcher);
  finish(a, query, partial, /*hasSkipped=*/false);
}

void mlir::weft::runtime::attendSingly(const AttentionArguments &a,
                                       int64_t firstRow, int64_t rows,
                                       Worker &worker) {
  int64_t heads = rows * a.key.sizes[1], count = a.getQueryCount(),
          size = a.value.sizes[3];
  // Keys before every window need no visit, unless they are to be written.
  int64_t lowest = a.maySkip() && !a.joins && heads * count > 0
                       ? std::min(Query(a, 0, 0, 0).begin, a.getKeyCount())
                       : 0;
  int64_t length = std::max<int64_t>(a.getKeyCount() - lowest, 1);
  auto getStart = [&](int64_t index) {
    return heads * length * index / worker.most;
  };
  auto getSpace = [&](int64_t index) -> Workspace & {
    return *reinterpret_cast<Workspace *>(weftGetScratch(&worker, index));
  };

  Query queries[mostSingleQueries];
  Head head = {0, 0, a.format, getSpace(worker.index).widened};
  auto turnTo = [&](int64_t position) {
    head.batch = firstRow + position / length / a.key.sizes[1];
    head.index = position / length % a.key.sizes[1];
    for (int64_t i = 0; i < count; ++i)
      queries[i] = Query(a, head.batch, head.index, i);
  };
  auto finishHead = [&](Partial *partials) {
    for (int64_t i = 0; i < count; ++i) {
      if (finish(a, queries[i], partials[i], a.maySkip()))
        continue;
      orderStores();
      attendToAll(a, head, queries[i]);
    }
  };
  BlockFetcher fetcher;
  Share stretches(worker.most, worker);
  for (int64_t stretch = stretches.begin; stretch < stretches.end; ++stretch) {
    Workspace &own = getSpace(stretch);
    own.unfinished = nullptr;
    int64_t begin = getStart(stretch), end = getStart(stretch + 1);
    for (int64_t next = begin; next < end;
         next = (next / length + 1) * length) {
      turnTo(next);
      Partial *partials = next == begin ? own.first : own.later;
      for (int64_t i = 0; i < count; ++i)
        partials[i].start(size);
      int64_t from = next % length, to = std::min(length, from + end - next);
      attendToStretch(a, head, queries, count, lowest + from,
                      std::min(lowest + to, a.getKeyCount()), a.maySkip(),
                      a.joins, partials, fetcher);
      if (from == 0 && to == length)
        finishHead(partials);
      else if (from == 0)
        own.unfinished = partials;
    }
  }
  orderStores();
  weftBarrier(&worker);

  for (int64_t stretch = stretches.begin; stretch < stretches.end; ++stretch) {
    Partial *unfinished = getSpace(stretch).unfinished;
    if (!unfinished)
      continue;
    int64_t end = getStart(stretch + 1);
    for (int64_t other = stretch + 1;
         getStart(other) < (end / length + 1) * length; ++other)
      for (int64_t i = 0; getStart(other) < getStart(other + 1) && i < count;
           ++i)
        unfinished[i].merge(getSpace(other).first[i], size);
    turnTo(end);
    finishHead(unfinished);
  }
}
