//===- LinearAttention.cpp - Linear attention in chunks -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A chunk of positions reads the state once, to recall what it holds for their
// keys and queries, and updates it once. What the positions add for each other
// is worked out in between. Decays are only ever multiplied, so none overflows.
//
//===----------------------------------------------------------------------===//

#include "Microkernel.h"

using namespace mlir::weft::runtime;

static constexpr int64_t longestChunk = blockRows;

namespace {
/// The last axis of each is dense.
struct Arguments {
  View<const float, 4> query, key, value, decay;
  View<const float, 3> rate;
  View<float, 4> state, result;
  double scale;
};

/// One head, in a worker's scratch memory.
class Head {
public:
  Head(const Arguments &a, int64_t batch, int64_t index);
  void run();

private:
  template <bool IsLoad>
  void copyState();
  void decayChunk(int64_t position, int64_t step);
  void prepare(int64_t first, int64_t count);
  void solve(int64_t first, int64_t count, int64_t column);
  template <int Count>
  void update(float *panel);

  const Arguments &a;
  int64_t batch, index, depth, width, group;
  /// The rows of `probes` for each position: its queries, and perhaps its key.
  int64_t probeCount;

  static constexpr int64_t mostProbes = longestChunk * (largestQueryGroup + 1);
  /// The state, as [panels][depth][panel width].
  alignas(64) float panels[largestStateSize * largestStateSize];
  /// The decay since the chunk began, and each key as decayed since its
  /// position.
  alignas(64) float decay[largestStateSize],
      keys[longestChunk * largestStateSize];
  /// Queries and keys times that decay, and what they recall of one panel.
  alignas(64) float probes[mostProbes * largestStateSize],
      recalled[mostProbes][panelWidth];
  /// Each probe's products with the keys of the chunk.
  float overlaps[mostProbes][longestChunk];
  Floats updates[longestChunk][panelVectors];
};
static_assert(sizeof(Head) <= scratchFloats * sizeof(float));
} // namespace

Head::Head(const Arguments &a, int64_t batch, int64_t index)
    : a(a), batch(batch), index(index), depth(a.state.sizes[2]),
      width(a.state.sizes[3]), group(a.result.sizes[2] / a.state.sizes[1]),
      probeCount(group + (a.rate.data != nullptr)) {}

static float dot(const float *lhs, const float *rhs, int64_t size) {
#pragma clang fp reassociate(on)
  float total = 0;
  for (int64_t i = 0; i < size; ++i)
    total += lhs[i] * rhs[i];
  return total;
}

template <bool IsLoad>
void Head::copyState() {
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = 0; column < width; column += panelWidth) {
      float *stored = a.state.at(batch, index, row, column);
      float *held = panels + column * depth + row * panelWidth;
      int64_t count = std::min(panelWidth, width - column);
      if (IsLoad)
        fetchRow(stored + streamDistance / floatBytes, count);
      if (count == panelWidth) {
        std::memcpy(IsLoad ? held : stored, IsLoad ? stored : held,
                    sizeof(float[panelWidth]));
        continue;
      }
      std::copy_n(IsLoad ? stored : held, count, IsLoad ? held : stored);
      std::fill(held + count, held + panelWidth, 0);
    }
  }
}

/// Applies the decay of `position`, which is that `step` of its chunk.
void Head::decayChunk(int64_t position, int64_t step) {
  const float *logs = a.decay.at(batch, position, index);
  float factors[largestStateSize];
  if (a.decay.sizes[3] == 1)
    std::fill_n(factors, depth, std::exp(*logs));
  else
    std::transform(logs, logs + depth, factors,
                   [](float x) { return std::exp(x); });
  // Subnormal factors would slow every product down.
  auto multiply = [&](float *__restrict vector) {
    for (int64_t i = 0; i < depth; ++i) {
      float product = vector[i] * factors[i];
      vector[i] = std::abs(product) < 0x1p-100f ? 0 : product;
    }
  };
  multiply(decay);
  for (int64_t earlier = 0; earlier < step; ++earlier)
    multiply(keys + earlier * depth);
}

void Head::prepare(int64_t first, int64_t count) {
  int64_t heads = a.state.sizes[1];
  std::fill_n(decay, depth, 1);
  for (int64_t step = 0; step < count; ++step) {
    if (a.decay.data)
      decayChunk(first + step, step);
    int64_t keyHead = index * a.key.sizes[2] / heads;
    const float *key = a.key.at(batch, first + step, keyHead);
    std::copy_n(key, depth, keys + step * depth);
    fetchRow(a.value.at(batch, first + step + longestChunk, index), width);
    for (int64_t member = 0; member < probeCount; ++member) {
      int64_t queryHead =
          (index * group + member) * a.query.sizes[2] / a.result.sizes[2];
      const float *probe =
          member < group ? a.query.at(batch, first + step, queryHead) : key;
      fetchRow(probe +
                   longestChunk * (member < group ? a.query : a.key).strides[1],
               depth);
      int64_t row = step * probeCount + member;
      for (int64_t i = 0; i < depth; ++i)
        probes[row * depth + i] = probe[i] * decay[i];
      // A query sees its own position, and a key only earlier ones.
      for (int64_t other = 0; other < step + (member < group); ++other)
        overlaps[row][other] = dot(probe, keys + other * depth, depth);
    }
  }
}

/// Finds what each position adds to one panel, and its outputs there.
void Head::solve(int64_t first, int64_t count, int64_t column) {
  int64_t columns = std::min(panelWidth, width - column);
  auto recall = [&](int64_t row, int64_t steps, int v) {
    Floats sum = load(recalled[row] + v * lanes);
    for (int64_t other = 0; other < steps; ++other)
      sum += overlaps[row][other] * updates[other][v];
    return sum;
  };
  for (int64_t step = 0; step < count; ++step) {
    float numbers[panelWidth] = {};
    std::copy_n(a.value.at(batch, first + step, index, column), columns,
                numbers);
    for (int v = 0; v < panelVectors; ++v) {
      Floats value = load(numbers + v * lanes);
      updates[step][v] =
          a.rate.data ? (value - recall(step * probeCount + group, step, v)) *
                            *a.rate.at(batch, first + step, index)
                      : value;
    }
    for (int64_t member = 0; member < group; ++member) {
      for (int v = 0; v < panelVectors; ++v)
        store(numbers + v * lanes,
              recall(step * probeCount + member, step + 1, v) *
                  static_cast<float>(a.scale));
      std::copy_n(
          numbers, columns,
          a.result.at(batch, first + step, index * group + member, column));
    }
  }
}

template <int Count>
void Head::update(float *panel) {
  Floats terms[Count][panelVectors];
  std::memcpy(terms, updates, sizeof(terms));
  for (int64_t row = 0, rows = depth; row < rows; ++row, panel += panelWidth) {
    Floats sums[panelVectors];
#pragma unroll
    for (int v = 0; v < panelVectors; ++v)
      sums[v] = load(panel + v * lanes) * decay[row];
#pragma unroll
    for (int step = 0; step < Count; ++step)
#pragma unroll
      for (int v = 0; v < panelVectors; ++v)
        sums[v] += keys[step * rows + row] * terms[step][v];
#pragma unroll
    for (int v = 0; v < panelVectors; ++v)
      store(panel + v * lanes, sums[v]);
  }
}

void Head::run() {
  copyState</*IsLoad=*/true>();
  int64_t length = a.query.sizes[1];
  for (int64_t first = 0, count = 0; first < length; first += count) {
    count = length - first < longestChunk ? 1 : longestChunk;
    prepare(first, count);
    for (int64_t column = 0; column < width; column += panelWidth) {
      float *panel = panels + column * depth;
      multiplyRows(
          {probes, depth, 1, depth, panel, recalled[0], panelWidth, false},
          count * probeCount, [] {});
      solve(first, count, column);
      count == 1 ? update<1>(panel) : update<longestChunk>(panel);
    }
  }
  copyState</*IsLoad=*/false>();
}

extern "C" void weftLinearAttention(const Arguments *arguments,
                                    Worker *worker) {
  int64_t heads = arguments->state.sizes[1];
  for (Tasks tasks(*worker, arguments->state.sizes[0] * heads); tasks.take();)
    (new (worker->scratch)
         Head(*arguments, tasks.current / heads, tasks.current % heads))
        ->run();
}
