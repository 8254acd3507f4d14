//===- Attention.cpp - Attention with an online softmax -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Many queries are processed as a panel, one in each lane. Scores and results
// are then transposed, so the softmax needs no sum across lanes, and keys and
// values are read where they lie. Few queries are processed one at a time.
//
// Keys that no query sees are skipped. That is exact unless a query sees so
// little that hidden keys count too, and such a query is computed again.
//
//===----------------------------------------------------------------------===//

#include "Microkernel.h"

using namespace mlir::weft::runtime;

static constexpr int64_t keyBlock = 16 * blockRows;
/// Scratch memory holds a panel's matrices, and then a block of widened rows.
static constexpr int64_t panelFloats =
    (2 * largestHeadSize + keyBlock) * panelWidth + largestHeadSize;
static_assert(panelFloats + keyBlock * largestHeadSize <= scratchFloats);
static_assert(keyBlock % lanes == 0);

namespace {
/// The last axis of the query, key, value and result is dense.
struct Arguments {
  View<const float, 4> query, key, value;
  /// What the keys and values really hold.
  WeightFormat format;
  View<const bool, 4> mask;
  View<const float, 4> bias;
  View<const float, 1> sinks;
  View<float, 4> result;
  double scale, softcap, fill;
  /// A query sees the keys from `behind` before it to `ahead` after it.
  int64_t behind, ahead;
  int64_t hasNanGuard;

  int64_t getKeyCount() const { return key.sizes[2]; }
  int64_t getGroup() const { return query.sizes[1] / key.sizes[1]; }
  /// A bias could lift a hidden score that is only moderately low.
  bool maySkip() const { return fill < (bias.data ? -1e30 : 0); }
  bool outweighsHidden(float peak) const {
    return fill == -HUGE_VAL || peak > fill / 2 + 100;
  }
};

struct Query {
  Query() = default;
  Query(const Arguments &a, int64_t batch, int64_t keyHead, int64_t row) {
    int64_t head = keyHead * a.getGroup() + row % a.getGroup(),
            index = row / a.getGroup();
    int64_t position = index + a.getKeyCount() - a.query.sizes[2];
    data = a.query.at(batch, head, index);
    result = a.result.at(batch, head, index);
    mask = a.mask.data ? a.mask.at(batch, head, index) : nullptr;
    bias = a.bias.data ? a.bias.at(batch, head, index) : nullptr;
    sink = a.sinks.data ? *a.sinks.at(head) : -HUGE_VALF;
    begin = std::max<int64_t>(position - a.behind, 0);
    end = std::clamp<int64_t>(position + a.ahead + 1, 0, a.getKeyCount());
  }

  const float *data, *bias;
  const bool *mask;
  float *result;
  float sink;
  int64_t begin, end;
};

struct Rows {
  const float *data;
  int64_t stride;
};

/// The keys and values of one head.
struct Head {
  /// Returns a block of either in f32. It is valid until the next call.
  Rows read(const View<const float, 4> &view, int64_t first,
            int64_t count) const {
    const float *start = view.at(batch, index, first);
    if (format == WeightFormat::F32)
      return {start, view.strides[2]};
    const auto *source =
        reinterpret_cast<const uint16_t *>(view.data) + (start - view.data);
    for (int64_t row = 0, size = view.sizes[3]; row < count; ++row)
      widen(format, source + row * view.strides[2], widened + row * size, size);
    return {widened, view.sizes[3]};
  }

  int64_t batch, index;
  WeightFormat format;
  float *widened;
};
} // namespace

static Floats cap(Floats scores, float limit) {
  Floats decay =
      expNonPositive(__builtin_elementwise_abs(scores) * (-2 / limit));
  return __builtin_elementwise_copysign((1 - decay) / (1 + decay) * limit,
                                        scores);
}

/// What scores are shifted by. While all are -inf, any finite number will do.
static Floats getShift(Floats peak) {
  return peak == -HUGE_VALF ? Floats(0) : peak;
}

/// Writes `sums / total`, reading the sums `stride` apart.
static void finish(const Arguments &a, const Query &query, const float *sums,
                   int64_t stride, float total) {
  int64_t size = a.value.sizes[3];
  if (!(total > 0) && (a.hasNanGuard || a.getKeyCount() == 0)) {
    std::fill_n(query.result, size, 0);
    return;
  }
  float inverse = 1 / total;
  for (int64_t i = 0; i < size; ++i)
    query.result[i] = sums[i * stride] * inverse;
}

//===----------------------------------------------------------------------===//
// One query
//===----------------------------------------------------------------------===//

static void attendOne(const Arguments &a, const Head &head, const Query &query,
                      bool skips, float *__restrict sums) {
  int64_t size = a.value.sizes[3];
  std::fill_n(sums, size, 0);
  float peak = query.sink, total = 1;
  int64_t end = skips ? query.end : a.getKeyCount();
  bool hasKeys = false;
  for (int64_t first = skips ? query.begin : 0; first < end;
       first += keyBlock) {
    int64_t count = std::min(keyBlock, end - first);
    float scores[keyBlock] = {};
    Rows keys = head.read(a.key, first, count);
    for (int64_t j = 0; j < count; ++j)
      scores[j] = dot(query.data, keys.data + j * keys.stride, a.key.sizes[3]) *
                  static_cast<float>(a.scale);
    for (int64_t j = 0; a.softcap > 0 && j < count; j += lanes)
      store(scores + j, cap(load(scores + j), a.softcap));
    float before = peak;
    for (int64_t j = 0, key = first; j < count; ++j, ++key) {
      if (key < query.begin || key >= query.end ||
          (query.mask && !query.mask[key * a.mask.strides[3]]))
        scores[j] = a.fill;
      if (query.bias)
        scores[j] += query.bias[key * a.bias.strides[3]];
      peak = std::max(peak, scores[j]);
    }

    Floats shift = getShift(peak);
    for (int64_t j = 0; j < count; j += lanes)
      store(scores + j, expNonPositive(load(scores + j) - shift));
    float decay = expNonPositive(before - shift)[0];
    total *= decay;
    for (int64_t j = 0; j < count; ++j)
      total += scores[j];
    auto [values, stride] = head.read(a.value, first, count);
    int64_t i = 0;
    for (; i + panelWidth <= size; i += panelWidth) {
      Floats parts[panelVectors] = {};
      for (int64_t j = 0; j < count; ++j)
        for (int v = 0; v < panelVectors; ++v)
          parts[v] += scores[j] * load(values + j * stride + i + v * lanes);
      for (int v = 0; v < panelVectors; ++v)
        store(sums + i + v * lanes,
              load(sums + i + v * lanes) * decay + parts[v]);
    }
    for (int64_t rest = i; rest < size; ++rest)
      sums[rest] *= decay;
    for (int64_t j = 0; i < size && j < count; ++j)
      for (int64_t rest = i; rest < size; ++rest)
        sums[rest] += scores[j] * values[j * stride + rest];
    hasKeys = true;
  }
  if (skips && !a.outweighsHidden(peak))
    return attendOne(a, head, query, /*skips=*/false, sums);
  finish(a, query, sums, 1, hasKeys || a.sinks.data ? total : 0);
}

//===----------------------------------------------------------------------===//
// A panel of queries
//===----------------------------------------------------------------------===//

namespace {
class QueryPanel {
public:
  QueryPanel(const Arguments &a, const Head &head, const Query *queries,
             float *scratch);
  void attend();
  void finishAll(int64_t count);

private:
  bool seesAny(int64_t first, int64_t count) const;
  void hideAndBias(int64_t first, int64_t count);
  void accumulate(int64_t first, int64_t count);

  const Arguments &a;
  const Head &head;
  /// One for each lane; spare lanes repeat the last query.
  const Query *queries;
  /// Matrices with a column for each query.
  float *transposed, *sums, *scores;
  Floats peaks[panelVectors], totals[panelVectors];
  bool sharesMask, sharesBias, hasKeys = false;
};
} // namespace

QueryPanel::QueryPanel(const Arguments &a, const Head &head,
                       const Query *queries, float *scratch)
    : a(a), head(head), queries(queries), transposed(scratch),
      sums(transposed + a.key.sizes[3] * panelWidth),
      scores(sums + a.value.sizes[3] * panelWidth), sharesMask(true),
      sharesBias(true) {
  float scale = a.scale;
  for (int64_t lane = 0; lane < panelWidth; ++lane) {
    const Query &query = queries[lane];
    for (int64_t i = 0, size = a.key.sizes[3]; i < size; ++i)
      transposed[i * panelWidth + lane] = query.data[i] * scale;
    peaks[lane / lanes][lane % lanes] = query.sink;
    totals[lane / lanes][lane % lanes] = a.sinks.data != nullptr;
    sharesMask &= query.mask == queries->mask;
    sharesBias &= query.bias == queries->bias;
  }
  std::fill_n(sums, a.value.sizes[3] * panelWidth, 0);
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

void QueryPanel::hideAndBias(int64_t first, int64_t count) {
  float fill = a.fill;
  int64_t maskStride = a.mask.strides[3], biasStride = a.bias.strides[3];
  for (int64_t lane = 0; lane < panelWidth; ++lane) {
    const Query &query = queries[lane];
    float *column = scores + lane;
    for (int64_t j = 0; j < std::min(query.begin - first, count); ++j)
      column[j * panelWidth] = fill;
    for (int64_t j = std::max<int64_t>(query.end - first, 0); j < count; ++j)
      column[j * panelWidth] = fill;
    for (int64_t j = 0; !sharesMask && j < count; ++j)
      if (!query.mask[(first + j) * maskStride])
        column[j * panelWidth] = fill;
  }
  for (int64_t j = 0; a.mask.data && sharesMask && j < count; ++j)
    if (!queries->mask[(first + j) * maskStride])
      std::fill_n(scores + j * panelWidth, panelWidth, fill);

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

void QueryPanel::accumulate(int64_t first, int64_t count) {
  int64_t size = a.value.sizes[3];
  for (int v = 0; v < panelVectors; ++v) {
    float *column = scores + v * lanes;
    Floats peak = peaks[v];
    for (int64_t j = 0; j < count; ++j) {
      Floats score = load(column + j * panelWidth);
      peak = score > peak ? score : peak;
    }
    Floats shift = getShift(peak), decay = expNonPositive(peaks[v] - shift);
    Floats total = totals[v] * decay;
    for (int64_t j = 0; j < count; ++j) {
      Floats weight = expNonPositive(load(column + j * panelWidth) - shift);
      store(column + j * panelWidth, weight);
      total += weight;
    }
    for (int64_t i = v * lanes; hasKeys && i < size * panelWidth;
         i += panelWidth)
      store(sums + i, load(sums + i) * decay);
    peaks[v] = peak;
    totals[v] = total;
  }
  Rows values = head.read(a.value, first, count);
  multiplyRows<F32Panel>(
      {values.data, 1, values.stride, count, scores, sums, panelWidth, true},
      size);
  hasKeys = true;
}

void QueryPanel::attend() {
  bool skips = a.maySkip();
  int64_t end = skips ? queries[panelWidth - 1].end : a.getKeyCount();
  for (int64_t first = skips ? queries->begin : 0; first < end;
       first += keyBlock) {
    int64_t count = std::min(keyBlock, end - first);
    if (skips && !seesAny(first, count))
      continue;
    Rows keys = head.read(a.key, first, count);
    multiplyRows<F32Panel>({keys.data, keys.stride, 1, a.key.sizes[3],
                            transposed, scores, panelWidth, false},
                           count);
    for (int64_t i = 0; a.softcap > 0 && i < count * panelWidth; i += lanes)
      store(scores + i, cap(load(scores + i), a.softcap));
    hideAndBias(first, count);
    accumulate(first, count);
  }
}

void QueryPanel::finishAll(int64_t count) {
  for (int64_t lane = 0; lane < count; ++lane) {
    if (a.maySkip() && !a.outweighsHidden(peaks[lane / lanes][lane % lanes]))
      attendOne(a, head, queries[lane], /*skips=*/false,
                scores + keyBlock * panelWidth);
    else
      finish(a, queries[lane], sums + lane, panelWidth,
             totals[lane / lanes][lane % lanes]);
  }
}

/// A panel's queries and results lie far apart, so they are asked for at once.
static void fetchRows(const Arguments &a, const Query *queries) {
  constexpr int64_t lineFloats = 16;
  for (int64_t lane = 0; lane < panelWidth; ++lane)
    for (int64_t i = 0; i < a.query.sizes[3]; i += lineFloats)
      __builtin_prefetch(queries[lane].data + i);
  for (int64_t lane = 0; lane < panelWidth; ++lane)
    for (int64_t i = 0; i < a.result.sizes[3]; i += lineFloats)
      __builtin_prefetch(queries[lane].result + i, /*rw=*/1, /*locality=*/2);
}

extern "C" void weftAttention(const Arguments *arguments, Worker *worker) {
  const Arguments &a = *arguments;
  int64_t keyHeads = a.key.sizes[1];
  if (keyHeads == 0)
    return;
  // The heads that share keys share a panel too.
  int64_t rows = a.query.sizes[2] * a.getGroup();
  int64_t step = rows * 4 <= panelWidth ? 1 : panelWidth,
          blocks = divideUp(rows, step);
  for (int64_t task;
       (task = worker->takeTask()) < a.key.sizes[0] * keyHeads * blocks;) {
    int64_t batch = task / blocks / keyHeads,
            keyHead = task / blocks % keyHeads;
    // Later queries see more keys, so they go first.
    int64_t first = (blocks - 1 - task % blocks) * step;
    Head head = {batch, keyHead, a.format, worker->scratch + panelFloats};
    if (step == 1) {
      attendOne(a, head, Query(a, batch, keyHead, first), a.maySkip(),
                worker->scratch);
      continue;
    }
    Query queries[panelWidth];
    for (int64_t lane = 0; lane < panelWidth; ++lane)
      queries[lane] =
          Query(a, batch, keyHead, std::min(first + lane, rows - 1));
    fetchRows(a, queries);
    QueryPanel panel(a, head, queries, worker->scratch);
    panel.attend();
    panel.finishAll(std::min(panelWidth, rows - first));
  }
}
