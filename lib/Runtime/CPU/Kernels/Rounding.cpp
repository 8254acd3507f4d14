//===- Rounding.cpp - Activations as 8-bit integers -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vector.h"

using namespace mlir::weft::runtime;

namespace {
struct Arguments {
  /// Its rows are dense.
  View<const float, 2> input;
  Rounding *result;
  int64_t block;
  /// Infinite if there are no outliers.
  double threshold;
  /// The numbers are bytes already, and need no scale.
  int64_t isWhole;
};
} // namespace

static_assert(depthUnit % lanes == 0);
using Bytes = int8_t __attribute__((ext_vector_type(lanes)));

/// Reads zeros beyond the end of a row.
static Floats loadWithin(const float *row, int64_t first, int64_t depth) {
  if (first + lanes <= depth)
    return load(row + first);
  Floats rest = 0;
  for (int64_t i = first; i < depth; ++i)
    rest[i - first] = row[i];
  return rest;
}

static void markOutliers(const float *row, int64_t depth, float threshold,
                         int32_t *flags) {
  // Most rows add none to those of the rows before.
  Ints any = 0;
  int64_t whole = depth / lanes * lanes;
  for (int64_t first = 0; first < whole; first += lanes)
    any |= (__builtin_elementwise_abs(load(row + first)) > threshold) &
           ~load<Ints>(flags + first);
  for (int64_t first = __builtin_reduce_or(any) ? 0 : whole; first < depth;
       first += lanes) {
    Ints isNew =
        (__builtin_elementwise_abs(loadWithin(row, first, depth)) > threshold) &
        ~load<Ints>(flags + first);
    for (int lane = 0; __builtin_reduce_or(isNew) && lane < lanes; ++lane)
      if (isNew[lane])
        __atomic_store_n(flags + first + lane, -1, __ATOMIC_RELAXED);
  }
}

static RoundedBlock roundBlock(const float *row, int64_t begin, int64_t end,
                               int64_t depth, const int32_t *flags,
                               char *integers) {
  auto read = [&](int64_t first) {
    return __builtin_bit_cast(Ints, loadWithin(row, first, depth)) &
           ~load<Ints>(flags + first);
  };
  // As integers, magnitudes keep their order, and NaN is the largest.
  Ints peaks = 0, sums = 0;
  for (int64_t first = begin; first < end; first += lanes)
    peaks = __builtin_elementwise_max(peaks, read(first) & INT32_MAX);
  float scale = __builtin_bit_cast(float, __builtin_reduce_max(peaks)) / 127;
  float divisor = scale == 0 ? 1 : scale;
  for (int64_t first = begin; first < end; first += lanes) {
    constexpr float shifter = 0x1.8p23f;
    Ints steps =
        __builtin_bit_cast(
            Ints, __builtin_bit_cast(Floats, read(first)) / divisor + shifter) -
        __builtin_bit_cast(int32_t, shifter);
    steps = __builtin_elementwise_min(
        __builtin_elementwise_max(steps, Ints(-127)), Ints(127));
    sums += steps;

    Bytes bytes = __builtin_convertvector(steps, Bytes);
    std::memcpy(integers + first, &bytes, lanes);
  }
  return {std::isfinite(scale) ? scale : NAN, __builtin_reduce_add(sums)};
}

static RoundedBlock narrowBlock(const float *row, int64_t begin, int64_t end,
                                int64_t depth, const int32_t *,
                                char *integers) {
  Ints sums = 0;
  for (int64_t first = begin; first < end; first += lanes) {
    Ints steps = __builtin_convertvector(loadWithin(row, first, depth), Ints);
    sums += steps;
    Bytes bytes = __builtin_convertvector(steps, Bytes);
    std::memcpy(integers + first, &bytes, lanes);
  }
  return {1, __builtin_reduce_add(sums)};
}

extern "C" void weftRoundRows(const Arguments *arguments, Worker *worker) {
  const auto &[input, result, block, threshold, isWhole] = *arguments;
  int64_t depth = input.sizes[1], padded = padDepth(depth);
  int32_t *flags = result->getFlags();
  Share rows(input.sizes[0], *worker);
  if (worker->index == 0) {
    *result = {block, 0, flags + padded};
    std::fill_n(flags, padded, 0);
  }
  weftBarrier(worker);
  bool hasOutliers = threshold < HUGE_VAL;
  if (hasOutliers) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      markOutliers(input.at(row), depth, threshold, flags);
    weftBarrier(worker);
    for (int64_t first = 0; worker->index == 0 && first < padded;
         first += lanes)
      if (__builtin_reduce_or(load<Ints>(flags + first)))
        for (int64_t column = first; column < first + lanes; ++column)
          if (flags[column])
            result->outliers[result->outlierCount++] = column;
    weftBarrier(worker);
  }

  RoundedRow layout(depth, block, hasOutliers);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float *x = input.at(row);
    char *bytes = reinterpret_cast<char *>(result) + Rounding::getBytes(depth) +
                  row * layout.bytes;
    auto *blocks = reinterpret_cast<RoundedBlock *>(bytes + layout.blocks);
    for (int64_t first = 0; first < padded; first += block)
      *blocks++ = (isWhole ? narrowBlock : roundBlock)(
          x, first, std::min(first + block, padded), depth, flags, bytes);
    auto *outliers = reinterpret_cast<float *>(bytes + layout.outliers);
    for (int64_t i = 0; i < result->outlierCount; ++i)
      outliers[i] = x[result->outliers[i]];
  }
}
