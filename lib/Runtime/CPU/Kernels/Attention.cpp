//===- Attention.cpp - Attention with an online softmax -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Many queries are processed as a panel, one in each lane. Scores and results
// are then transposed, so the softmax needs no sum across lanes, and keys and
// values are read where they lie. Decode.cpp takes few queries.
//
// Keys that no query sees are skipped. That is exact unless a query sees so
// little that hidden keys count too, and such a query is computed again.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "Transpose.h"
#include <optional>

using namespace mlir::weft::runtime;

using Arguments = AttentionArguments;

/// Narrow panels take turns at each block of keys, while it is in the cache.
static constexpr int64_t largestGroup = 64 / panelWidth;

/// Scratch memory holds each panel's matrices, and then a block of widened
/// rows.
static constexpr int64_t panelFloats =
    (2 * largestHeadSize + keyBlock) * panelWidth;
static_assert(largestGroup * panelFloats + keyBlock * largestHeadSize <=
              scratchFloats);

namespace {
/// Asks for some more rows of the keys or values at each call. They lie too far
/// apart for the hardware to do so.
struct RowFetcher {
  RowFetcher(const View<const float, 4> &view, const Head &head, int64_t first,
             int64_t count)
      : next(view.at(head.batch, head.index, first)), view(view),
        count(head.format == WeightFormat::F32 ? count : 0) {}
  void operator()() {
    for (int64_t i = 0; i < count; ++i, next += view.strides[2])
      fetchRow(next, view.sizes[3]);
  }
  const float *next;
  const View<const float, 4> &view;
  int64_t count;
};

class QueryPanel {
public:
  QueryPanel(const Arguments &a, const Head &head, const Query *queries,
             float *scratch);
  /// Takes a block of keys, or returns false if none is left. It `isCold`
  /// unless another panel has just read it.
  bool attendToNext(bool isCold);
  void finishAll(int64_t count);

private:
  bool seesAny(int64_t first, int64_t count) const;
  void score(int64_t first, int64_t count, bool isCold);
  void hide(int64_t first, int64_t count);
  void addBias(int64_t first, int64_t count);
  void exponentiate(int64_t count);
  void weighValues(int64_t first, int64_t count, bool isCold);

  const Arguments &a;
  const Head &head;
  /// One for each lane; spare lanes repeat the last query.
  const Query *queries;
  /// Matrices with a column for each query.
  float *transposed, *sums, *scores;
  Floats peaks[panelVectors], totals[panelVectors];
  int64_t nextKey;
  bool sharesMask, sharesBias, hasKeys = false;
};
} // namespace

/// Rounds the rows of a panel to bf16, and packs each two into one.
static void pairRows(float *panel, int64_t rows) {
  using Bits = uint32_t __attribute__((ext_vector_type(lanes)));
  for (int64_t pair = 0; pair < rows / 2; ++pair) {
    for (int64_t lane = 0; lane < panelWidth; lane += lanes) {
      const float *even = panel + 2 * pair * panelWidth + lane;
      Bits both = (load<Bits>(even) + 0x8000) >> 16 |
                  ((load<Bits>(even + panelWidth) + 0x8000) & 0xffff0000);
      store(panel + pair * panelWidth + lane, __builtin_bit_cast(Floats, both));
    }
  }
}

QueryPanel::QueryPanel(const Arguments &a, const Head &head,
                       const Query *queries, float *scratch)
    : a(a), head(head), queries(queries), transposed(scratch),
      sums(transposed + a.key.sizes[3] * panelWidth),
      scores(sums + a.value.sizes[3] * panelWidth),
      nextKey(a.maySkip() ? queries->begin : 0), sharesMask(true),
      sharesBias(true) {
  float scale = a.multipliesPairs ? 1 : a.scale;
  int64_t size = a.key.sizes[3];
  for (int64_t lane = 0; lane < panelWidth; lane += lanes)
    for (int64_t first = 0; first + lanes <= size; first += lanes)
      transposeSquare(
          [&](int i) { return load(queries[lane + i].data + first) * scale; },
          [&](int i, Floats row) {
            store(transposed + (first + i) * panelWidth + lane, row);
          });
  for (int64_t lane = 0; lane < panelWidth; ++lane) {
    const Query &query = queries[lane];
    for (int64_t i = size / lanes * lanes; i < size; ++i)
      transposed[i * panelWidth + lane] = query.data[i] * scale;
    peaks[lane / lanes][lane % lanes] = query.sink;
    totals[lane / lanes][lane % lanes] = a.sinks.data != nullptr;
    sharesMask &= query.mask == queries->mask;
    sharesBias &= query.bias == queries->bias;
  }
  std::fill_n(sums, a.value.sizes[3] * panelWidth, 0);
  if (a.multipliesPairs)
    pairRows(transposed, size);
}

void QueryPanel::score(int64_t first, int64_t count, bool isCold) {
  RowFetcher fetchValues(a.value, head, first, isCold ? blockRows : 0);
  if (!a.multipliesPairs) {
    Rows keys = head.read(a.key, first, count);
    return multiplyRows({keys.data, keys.stride, 1, a.key.sizes[3], transposed,
                         scores, panelWidth, false},
                        count, fetchValues);
  }
  const float *pairs =
      a.key.data + (a.key.at(head.batch, head.index, first) - a.key.data) / 2;
  multiplyRows<BF16PairPanel>({pairs, a.key.strides[2] / 2, 1,
                               a.key.sizes[3] / 2, transposed, scores,
                               panelWidth, false},
                              count, fetchValues);
  float scale = a.scale;
  for (int64_t i = 0; i < count * panelWidth; i += lanes)
    store(scores + i, load(scores + i) * scale);
}

bool QueryPanel::seesAny(int64_t first, int64_t count) const {
  if (!a.mask.data)
    return true;
  for (int64_t lane = 0; lane < (sharesMask ? 1 : panelWidth); ++lane)
    for (int64_t key = first; key < first + count; ++key)
      if (queries[lane].mask[key * a.mask.strides[3]])
        return true;
  return false;
}

void QueryPanel::hide(int64_t first, int64_t count) {
  float fill = a.fill;
  int64_t maskStride = a.mask.strides[3];
  // Later queries have later bounds.
  if (queries[panelWidth - 1].begin > first || queries->end < first + count) {
    for (int v = 0; v < panelVectors; ++v) {
      Ints begins, ends;
      for (int lane = 0; lane < lanes; ++lane) {
        begins[lane] = std::clamp<int64_t>(
            queries[v * lanes + lane].begin - first, 0, count);
        ends[lane] = std::clamp<int64_t>(queries[v * lanes + lane].end - first,
                                         0, count);
      }
      for (int j = 0; j < count; ++j) {
        float *row = scores + j * panelWidth + v * lanes;
        store(row, begins <= j && j < ends ? load(row) : Floats(fill));
      }
    }
  }
  for (int64_t lane = 0; !sharesMask && lane < panelWidth; ++lane) {
    const bool *mask = queries[lane].mask + first * maskStride;
    for (int64_t j = areAllTrue(mask, count, maskStride) ? count : 0; j < count;
         ++j)
      if (!mask[j * maskStride])
        scores[j * panelWidth + lane] = fill;
  }
  if (!a.mask.data || !sharesMask ||
      areAllTrue(queries->mask + first * maskStride, count, maskStride))
    return;
  for (int64_t j = 0; j < count; ++j)
    if (!queries->mask[(first + j) * maskStride])
      std::fill_n(scores + j * panelWidth, panelWidth, fill);
}

void QueryPanel::addBias(int64_t first, int64_t count) {
  int64_t biasStride = a.bias.strides[3];
  for (int64_t j = 0; a.bias.data && sharesBias && j < count; ++j) {
    float bias = queries->bias[(first + j) * biasStride];
    for (int64_t i = j * panelWidth; i < (j + 1) * panelWidth; i += lanes)
      store(scores + i, load(scores + i) + bias);
  }
  for (int64_t lane = 0; !sharesBias && lane < panelWidth; ++lane)
    for (int64_t j = 0; j < count; ++j)
      scores[j * panelWidth + lane] +=
          queries[lane].bias[(first + j) * biasStride];
}

void QueryPanel::exponentiate(int64_t count) {
  int64_t size = a.value.sizes[3];
  Floats peak[panelVectors], shift[panelVectors], total[panelVectors];
  std::copy_n(peaks, panelVectors, peak);
  for (int64_t j = 0; j < count; ++j) {
#pragma unroll
    for (int v = 0; v < panelVectors; ++v) {
      Floats score = load(scores + j * panelWidth + v * lanes);
      peak[v] = score > peak[v] ? score : peak[v];
    }
  }
  for (int v = 0; v < panelVectors; ++v) {
    shift[v] = getShift(peak[v]);
    Floats decay = expNonPositive(peaks[v] - shift[v]);
    total[v] = totals[v] * decay;
    if (hasKeys && !__builtin_reduce_and(decay == 1))
      for (int64_t i = v * lanes; i < size * panelWidth; i += panelWidth)
        store(sums + i, load(sums + i) * decay);
  }
  for (float *row = scores, *end = row + count * panelWidth; row != end;
       row += panelWidth) {
#pragma unroll
    for (int v = 0; v < panelVectors; ++v) {
      Floats weight = expNonPositive(load(row + v * lanes) - shift[v]);
      store(row + v * lanes, weight);
      total[v] += weight;
    }
  }
  std::copy_n(peak, panelVectors, peaks);
  std::copy_n(total, panelVectors, totals);
}

void QueryPanel::weighValues(int64_t first, int64_t count, bool isCold) {
  int64_t size = a.value.sizes[3];
  RowFetcher fetchKeys(
      a.key, head, first + count,
      isCold ? divideUp(keyBlock * blockRows, std::max<int64_t>(size, 1)) : 0);
  if (!a.multipliesPairs || count % 2 != 0) {
    Rows values = head.read(a.value, first, count);
    return multiplyRows(
        {values.data, 1, values.stride, count, scores, sums, panelWidth, true},
        size, fetchKeys);
  }
  pairRows(scores, count);
  multiplyRows<BF16PairPanel>({head.readPairs(a.value, first, count), 1, size,
                               count / 2, scores, sums, panelWidth, true},
                              size, fetchKeys);
}

bool QueryPanel::attendToNext(bool isCold) {
  bool skips = a.maySkip();
  int64_t end = skips ? queries[panelWidth - 1].end : a.getKeyCount();
  int64_t first = nextKey, count = std::min(keyBlock, end - first);
  if (count <= 0)
    return false;
  nextKey += count;
  if (skips && !seesAny(first, count))
    return true;
  score(first, count, isCold);
  for (int64_t i = 0; a.softcap > 0 && i < count * panelWidth; i += lanes)
    store(scores + i, cap(load(scores + i), a.softcap));
  if (a.hidesAfterBias())
    addBias(first, count);
  hide(first, count);
  if (!a.hidesAfterBias())
    addBias(first, count);
  exponentiate(count);
  weighValues(first, count, isCold);
  hasKeys = true;
  return true;
}

void QueryPanel::finishAll(int64_t count) {
  int64_t size = a.value.sizes[3];
  for (int64_t lane = 0; lane < count; lane += lanes) {
    Floats inverse = 1 / totals[lane / lanes];
    for (int64_t first = 0; first + lanes <= size; first += lanes)
      transposeSquare(
          [&](int i) {
            return load(sums + (first + i) * panelWidth + lane) * inverse;
          },
          [&](int i, Floats row) {
            store(queries[lane + i].result + first, row);
          });
  }
  for (int64_t lane = 0; lane < count; ++lane) {
    float total = totals[lane / lanes][lane % lanes];
    if (a.maySkip() && !a.outweighsHidden(peaks[lane / lanes][lane % lanes]))
      attendToAll(a, head, queries[lane]);
    else if (givesZeros(a, total))
      std::fill_n(queries[lane].result, size, 0);
    else
      for (int64_t i = size / lanes * lanes; i < size; ++i)
        queries[lane].result[i] = sums[i * panelWidth + lane] / total;
  }
}

/// A panel's queries and results lie far apart, so they are asked for at once.
static void fetchRows(const Arguments &a, const Query *queries) {
  for (int64_t lane = 0; lane < panelWidth; ++lane)
    for (int64_t i = 0; i < a.query.sizes[3]; i += lineFloats)
      __builtin_prefetch(queries[lane].data + i);
  for (int64_t lane = 0; lane < panelWidth; ++lane)
    for (int64_t i = 0; i < a.result.sizes[3]; i += lineFloats)
      __builtin_prefetch(queries[lane].result + i, /*rw=*/1, /*locality=*/2);
}

static void joinParts(const Arguments &a, Worker &worker) {
  int64_t keys = a.getKeyCount(), heads = a.key.sizes[1];
  Share rows(a.key.sizes[0] * heads * keys, worker);
  for (bool isValue : {false, true}) {
    const View<const float, 4> &whole = isValue ? a.value : a.key;
    const auto &[past, added] = a.getParts()[isValue];
    for (int64_t row = rows.begin; row < rows.end;) {
      int64_t batch = row / keys / heads, head = row / keys % heads;
      for (int64_t key = row % keys; key < keys && row < rows.end;
           ++key, ++row) {
        bool isPast = key < past.sizes[2];
        const View<const float, 4> &part = isPast ? past : added;
        const float *source =
            part.at(batch, head, isPast ? key : key - past.sizes[2]);
        auto *target = const_cast<float *>(whole.at(batch, head, key));
        constexpr int64_t rowsAhead = 8;
        fetchRow(source + rowsAhead * part.strides[2], whole.sizes[3]);
        fetchRow(target + rowsAhead * whole.strides[2], whole.sizes[3]);
        std::copy_n(source, whole.sizes[3], target);
      }
    }
  }
  weftBarrier(&worker);
}

/// Computes `count` queries of a head, from `first` on.
static void attendInPanels(const Arguments &a, const Head &head, int64_t first,
                           int64_t count, float *scratch) {
  Query queries[largestGroup][panelWidth];
  std::optional<QueryPanel> panels[largestGroup];
  int64_t group = divideUp(count, panelWidth);
  for (int64_t i = 0; i < group; ++i) {
    for (int64_t lane = 0; lane < panelWidth; ++lane)
      queries[i][lane] =
          Query(a, head.batch, head.index,
                first + std::min(i * panelWidth + lane, count - 1));
    fetchRows(a, queries[i]);
  }
  int64_t floats = (a.key.sizes[3] + a.value.sizes[3] + keyBlock) * panelWidth;
  for (int64_t i = 0; i < group; ++i)
    panels[i].emplace(a, head, queries[i], scratch + i * floats);
  for (bool goesOn = true; goesOn;) {
    goesOn = false;
    for (int64_t i = 0; i < group; ++i)
      goesOn |= panels[i]->attendToNext(/*isCold=*/!goesOn);
  }
  for (int64_t i = 0; i < group; ++i)
    panels[i]->finishAll(std::min(panelWidth, count - i * panelWidth));
}

extern "C" void weftAttention(const Arguments *arguments, Worker *worker) {
  const Arguments &a = *arguments;
  int64_t keyHeads = a.key.sizes[1];
  if (keyHeads == 0)
    return;
  int64_t rows = a.getQueryCount(), heads = a.key.sizes[0] * keyHeads;
  if (rows <= mostSingleQueries && !a.lengths.data)
    return attendSingly(a, 0, a.key.sizes[0], *worker);
  if (rows <= mostSingleQueries) {
    for (int64_t batch = 0; batch < a.key.sizes[0]; ++batch) {
      // Until then, a worker may still read another's partial sums.
      if (batch > 0)
        weftBarrier(worker);
      attendSingly(a.forRow(batch), batch, 1, *worker);
    }
    return;
  }
  if (a.joins)
    joinParts(a, *worker);
  // Groups shrink where too few would be left to share out evenly.
  constexpr int64_t tasksPerWorker = 8;
  int64_t width =
      panelWidth *
      std::clamp<int64_t>(heads * rows /
                              (panelWidth * tasksPerWorker * worker->most),
                          1, largestGroup);
  int64_t blocks = divideUp(rows, width);
  for (Tasks tasks(*worker, heads * blocks); tasks.take();) {
    int64_t batch = tasks.current / blocks / keyHeads,
            keyHead = tasks.current / blocks % keyHeads;
    // Later queries see more keys, so they go first.
    int64_t first = (blocks - 1 - tasks.current % blocks) * width;
    Head head = {batch, keyHead, a.format,
                 worker->scratch + largestGroup * panelFloats};
    attendInPanels(a.forRow(batch), head, first, std::min(width, rows - first),
                   worker->scratch);
  }
}
