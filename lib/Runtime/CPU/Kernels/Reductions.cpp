//===- Reductions.cpp - Sums, maxima and ranks of dense rows --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vector.h"

#include <algorithm>
#include <cmath>

using namespace mlir::weft::runtime;

namespace {
struct ReduceArguments {
  View<const float, 2> input;
  float *result;
  /// 0 for sums, 1 for maxima and -1 for minima.
  int64_t sign;
};

template <typename Number>
struct TopKArguments {
  View<const Number, 2> input;
  View<int64_t, 2> result;
  int64_t smallest;
};
} // namespace

/// Returns NaN if the row holds one.
template <int Sign>
static float findExtreme(const float *row, int64_t size) {
  Floats peaks = -HUGE_VALF;
  Ints nans = 0;
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    Floats next = load(row + i) * Sign;
    peaks = next > peaks ? next : peaks;
    nans |= next != next;
  }
  float peak = __builtin_reduce_or(nans) ? NAN : __builtin_reduce_max(peaks);
  for (; i < size; ++i)
    peak = row[i] * Sign > peak || std::isnan(row[i]) ? row[i] * Sign : peak;
  return peak * Sign;
}

extern "C" void weftReduceRows(const ReduceArguments *arguments,
                               Worker *worker) {
  const auto &[input, result, sign] = *arguments;
  Share rows(input.sizes[0], *worker);
  for (int64_t row = rows.begin; row < rows.end; ++row)
    result[row] = (sign == 0  ? sum
                   : sign > 0 ? findExtreme<1>
                              : findExtreme<-1>)(input.at(row), input.sizes[1]);
}

/// Keeps the best `count` places in a heap, whose top is the worst of them.
template <bool Smallest, typename Number>
static void rankRow(const Number *row, int64_t size, int64_t *places,
                    int64_t count) {
  using Numbers = Number __attribute__((ext_vector_type(lanes)));
  auto precedes = [row](int64_t lhs, int64_t rhs) {
    Number high = row[Smallest ? rhs : lhs], low = row[Smallest ? lhs : rhs];
    if (std::isnan(high) != std::isnan(low))
      return std::isnan(high);
    return high > low || (!(high < low) && lhs < rhs);
  };
  for (int64_t i = 0; i < count; ++i)
    places[i] = i;
  std::make_heap(places, places + count, precedes);
  for (int64_t first = count; first < size; first += lanes) {
    int64_t end = std::min(first + lanes, size);
    if (end == first + lanes) {
      Numbers next;
      std::memcpy(&next, row + first, sizeof(next));
      if (__builtin_reduce_and(Smallest ? next >= row[*places]
                                        : next <= row[*places]))
        continue;
    }
    for (int64_t i = first; i < end; ++i) {
      if (!precedes(i, *places))
        continue;
      std::pop_heap(places, places + count, precedes);
      places[count - 1] = i;
      std::push_heap(places, places + count, precedes);
    }
  }
  std::sort_heap(places, places + count, precedes);
}

template <typename Number>
static void rankRows(const TopKArguments<Number> &arguments, Worker &worker) {
  const auto &[input, result, smallest] = arguments;
  Share rows(result.sizes[1] > 0 ? input.sizes[0] : 0, worker);
  for (int64_t row = rows.begin; row < rows.end; ++row)
    (smallest ? rankRow<true, Number>
              : rankRow<false, Number>)(input.at(row), input.sizes[1],
                                        result.at(row), result.sizes[1]);
}

extern "C" void weftTopKF32(const TopKArguments<float> *arguments,
                            Worker *worker) {
  rankRows(*arguments, *worker);
}

extern "C" void weftTopKF64(const TopKArguments<double> *arguments,
                            Worker *worker) {
  rankRows(*arguments, *worker);
}

extern "C" void weftTopKI64(const TopKArguments<int64_t> *arguments,
                            Worker *worker) {
  rankRows(*arguments, *worker);
}
