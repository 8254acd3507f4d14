//===- State.cpp - Convolutions and writes in place -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vector.h"

using namespace mlir::weft::runtime;

/// How many channels a task convolves.
static constexpr int64_t taskChannels = 128;
static_assert(2 * (longestConvHistory + 1) * taskChannels <= scratchFloats);

namespace {
/// The channels of the input and the result are dense.
struct ConvArguments {
  View<const float, 3> input;
  View<const float, 2> filter;
  View<const float, 1> bias;
  View<float, 3> state, result;
  int64_t dilation, hasSilu;
};

/// The last axis is dense, and the strides count elements of `bytes`.
struct RowWriteArguments {
  View<char, 4> cache;
  View<const char, 4> part;
  View<const int64_t, 2> starts;
  int64_t bytes;
};
} // namespace

static Floats applySilu(Floats x) {
  Floats decay = expNonPositive(-__builtin_elementwise_abs(x));
  return x * (x < 0 ? decay : Floats(1)) / (1 + decay);
}

static void convolve(const ConvArguments &a, int64_t batch, int64_t first,
                     float *scratch) {
  using Row = float[taskChannels];
  int64_t count = std::min(taskChannels, a.input.sizes[2] - first);
  int64_t taps = a.filter.sizes[1], history = a.state.sizes[2],
          length = a.input.sizes[1];
  // Both have a row for each position. The latest inputs form a ring.
  auto *filter = reinterpret_cast<Row *>(scratch), *ring = filter + taps;
  Row bias = {}, outputs;
  if (count < taskChannels)
    std::fill_n(scratch, (taps + history + 1) * taskChannels, 0);
  for (int64_t i = 0; i < count; ++i) {
    bias[i] = a.bias.data ? *a.bias.at(first + i) : 0;
    for (int64_t tap = 0; tap < taps; ++tap)
      filter[tap][i] = *a.filter.at(first + i, tap);
    for (int64_t place = 0; place < history; ++place)
      ring[place][i] = *a.state.at(batch, first + i, place);
  }
  int64_t oldest = 0;
  auto getRow = [&](int64_t later) {
    int64_t place = oldest + later;
    return ring[place > history ? place - history - 1 : place];
  };
  for (int64_t at = 0; at < length; ++at) {
    constexpr int64_t rowsAhead = 8;
    fetchRow(a.input.at(batch, at + rowsAhead, first), count);
    fetchRow(a.result.at(batch, at + rowsAhead, first), count);
    std::copy_n(a.input.at(batch, at, first), count, getRow(history));
    for (int64_t i = 0; i < count; i += lanes) {
      Floats sum = load(bias + i);
      for (int64_t tap = 0; tap < taps; ++tap)
        sum += load(filter[tap] + i) * load(getRow(tap * a.dilation) + i);
      store(outputs + i, a.hasSilu ? applySilu(sum) : sum);
    }
    std::copy_n(outputs, count, a.result.at(batch, at, first));
    oldest = oldest == history ? 0 : oldest + 1;
  }
  for (int64_t place = 0; place < history; ++place)
    for (int64_t i = 0; i < count; ++i)
      *a.state.at(batch, first + i, place) = getRow(place)[i];
}

extern "C" void weftCausalConv(const ConvArguments *arguments, Worker *worker) {
  const ConvArguments &a = *arguments;
  int64_t across = divideUp(a.input.sizes[2], taskChannels);
  for (Tasks tasks(*worker, a.input.sizes[0] * across); tasks.take();)
    convolve(a, tasks.current / across, tasks.current % across * taskChannels,
             worker->scratch);
}

extern "C" void weftWriteRows(const RowWriteArguments *arguments,
                              Worker *worker) {
  const auto &[cache, part, starts, bytes] = *arguments;
  Share rows(part.sizes[0] * part.sizes[1], *worker);
  for (int64_t number = rows.begin; number < rows.end; ++number) {
    int64_t outer = number / part.sizes[1], row = number % part.sizes[1];
    int64_t start =
        std::clamp(*starts.at(outer, row), -part.sizes[2], cache.sizes[2]);
    int64_t end = std::min(part.sizes[2], cache.sizes[2] - start);
    for (int64_t at = std::max<int64_t>(-start, 0); at < end; ++at)
      std::memcpy(cache.at(outer * bytes, row * bytes, (start + at) * bytes),
                  part.at(outer * bytes, row * bytes, at * bytes),
                  part.sizes[3] * bytes);
  }
}
