//===- Rounding.cpp - Activations as 8-bit integers -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vector.h"
#include <utility>

using namespace mlir::weft::runtime;

namespace {
struct Arguments {
  /// Its rows are dense.
  View<const float, 2> input;
  Rounding *result;
  int64_t block;
  /// Infinite if there are no outliers.
  double threshold;
  /// The numbers are small integers already, and need no scale.
  int64_t isWhole;
  int64_t hasResidues;
};

/// The columns of one row that share a scale. `end` may lie in the padding.
struct Block {
  const float *row;
  int64_t begin, end, depth;
  /// For each column, all ones if it is known to be an outlier.
  int32_t *flags;
  int8_t *integers;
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

/// Calls `visit(first, numbers)` for each vector of a block, with zeros for the
/// outliers.
template <typename Visitor>
__attribute__((always_inline)) static inline void
forEachVector(const Block &block, Visitor visit) {
  auto leaveOut = [&](int64_t first, Floats numbers) {
    visit(first,
          __builtin_bit_cast(Floats, __builtin_bit_cast(Ints, numbers) &
                                         ~load<Ints>(block.flags + first)));
  };
  int64_t first = block.begin;
  for (int64_t end = std::min(block.end, block.depth); first + lanes <= end;
       first += lanes)
    leaveOut(first, load(block.row + first));
  for (; first < block.end; first += lanes)
    leaveOut(first, loadWithin(block.row, first, block.depth));
}

static float findPeak(const Block &block) {
  // As integers, magnitudes keep their order, and NaN is the largest.
  Ints peaks = 0;
  forEachVector(block, [&](int64_t, Floats numbers) {
    peaks = __builtin_elementwise_max(peaks, __builtin_bit_cast(Ints, numbers) &
                                                 INT32_MAX);
  });
  return __builtin_bit_cast(float, __builtin_reduce_max(peaks));
}

static void markOutliers(const Block &block, float threshold) {
  forEachVector(block, [&](int64_t first, Floats numbers) {
    Ints isNew = __builtin_elementwise_abs(numbers) > threshold;
    for (int lane = 0; __builtin_reduce_or(isNew) && lane < lanes; ++lane)
      if (isNew[lane])
        __atomic_store_n(block.flags + first + lane, -1, __ATOMIC_RELAXED);
  });
}

/// Stores what `round` makes of each vector, and returns the sum of that.
template <typename Rounder>
static int32_t storeIntegers(const Block block, Rounder round) {
  Ints sums = 0;
  forEachVector(block, [&](int64_t first, Floats numbers) {
    // That is where the next row usually is.
    __builtin_prefetch(block.row + block.depth + first);
    Ints steps = round(numbers);
    sums += steps;
    Bytes bytes = __builtin_convertvector(steps, Bytes);
    std::memcpy(block.integers + first, &bytes, lanes);
  });
  return __builtin_reduce_add(sums);
}

static Ints roundToEven(Floats numbers) {
  constexpr float shifter = 0x1.8p23f;
  return __builtin_bit_cast(Ints, numbers + shifter) -
         __builtin_bit_cast(int32_t, shifter);
}

static RoundedBlock roundBlock(const Block &block, float peak) {
  float scale = peak / 127;
#if defined(__FMA__) || defined(__aarch64__)
  // One correction makes this the rounded quotient, at a fraction of its cost.
  if (float inverse = 1 / scale; scale > 1e-30f && scale < 1e30f)
    return {scale, storeIntegers(block, [=](Floats numbers) {
              Floats guess = numbers * inverse, rest = numbers - guess * scale;
              return roundToEven(guess + rest * inverse);
            })};
#endif
  float divisor = scale == 0 ? 1 : scale;
  return {std::isfinite(scale) ? scale : NAN,
          storeIntegers(block, [=](Floats numbers) {
            return __builtin_elementwise_min(
                __builtin_elementwise_max(roundToEven(numbers / divisor),
                                          Ints(-127)),
                Ints(127));
          })};
}

/// Takes out a column that became an outlier after the block was rounded.
static void removeColumn(const Block &block, int64_t column,
                         RoundedBlock &rounded) {
  if (std::abs(block.row[column]) / 127 == rounded.scale ||
      std::isnan(rounded.scale))
    rounded = roundBlock(block, findPeak(block));
  else
    rounded.sum -= std::exchange(block.integers[column], 0);
}

static RoundedBlock roundOrMark(const Block &block, float threshold) {
  float peak = findPeak(block);
  if (threshold < HUGE_VALF && !(peak <= threshold)) {
    markOutliers(block, threshold);
    peak = findPeak(block);
  }
  return roundBlock(block, peak);
}

static RoundedBlock narrowBlock(const Block &block) {
  return {1, storeIntegers(block, [](Floats numbers) {
            return __builtin_convertvector(numbers, Ints);
          })};
}

template <typename Element>
using Unit = Element __attribute__((ext_vector_type(depthUnit)));

/// Returns as much of `numbers` as fits bytes whose pairs sum to at most 128 in
/// magnitude, and leaves the remainder.
static Unit<int8_t> takeSmallPairs(Unit<int16_t> &numbers) {
  using Shorts = Unit<int16_t>;
  using Pairs = uint32_t __attribute__((ext_vector_type(depthUnit / 2)));
  Shorts part = __builtin_elementwise_min(
      __builtin_elementwise_max(numbers, Shorts(INT8_MIN)), Shorts(INT8_MAX));
  // This is zero for the first of a pair.
  auto before =
      __builtin_bit_cast(Shorts, __builtin_bit_cast(Pairs, part) << 16);
  part = __builtin_elementwise_min(
      __builtin_elementwise_max(part, -128 - before), 128 - before);
  numbers -= part;
  return __builtin_convertvector(part, Unit<int8_t>);
}

/// Writes a row's integers anew, from `numbers`, and then its residues.
template <typename Number>
static void splitPairs(const Number *numbers, const Block &row,
                       Residue *residue) {
  using Words = int32_t __attribute__((ext_vector_type(depthUnit / 4)));
  for (int64_t first = 0; first < row.depth; first += depthUnit) {
    Unit<Number> given = 0;
    if (first + depthUnit <= row.depth)
      std::memcpy(&given, numbers + first, sizeof(given));
    else
      std::memcpy(&given, numbers + first,
                  (row.depth - first) * sizeof(Number));
    auto rest = __builtin_convertvector(given, Unit<int16_t>);
    Unit<int8_t> bytes = takeSmallPairs(rest);
    std::memcpy(row.integers + first, &bytes, sizeof(bytes));
    while (__builtin_reduce_or(rest)) {
      auto words = __builtin_bit_cast(Words, takeSmallPairs(rest));
      for (int word = 0; word < depthUnit / 4; ++word) {
        *residue = {static_cast<int32_t>(first + 4 * word), words[word]};
        residue += words[word] != 0;
      }
    }
  }
  residue->depth = -1;
}

static void listOutliers(Rounding &result, int64_t padded) {
  const int32_t *flags = result.getFlags();
  for (int64_t first = 0; first < padded; first += lanes)
    if (__builtin_reduce_or(load<Ints>(flags + first)))
      for (int64_t column = first; column < first + lanes; ++column)
        if (flags[column])
          result.outliers[result.outlierCount++] = column;
}

// Each row is read once, and rounded without the outliers that are known by
// then. Those that turn up later rarely change its scale.
extern "C" void weftRoundRows(const Arguments *arguments, Worker *worker) {
  const auto &[input, result, size, threshold, isWhole, hasResidues] =
      *arguments;
  int64_t depth = input.sizes[1], padded = padDepth(depth);
  int32_t *flags = result->getFlags();
  bool hasOutliers = threshold < HUGE_VAL;
  RoundedRow layout(depth, size, hasOutliers,
                    hasResidues ? getMostResidues(isWhole) : 0);
  if (worker->index == 0) {
    *result = {size, 0, flags + padded, layout.outliers,
               hasResidues ? layout.residues : 0};
    std::fill_n(flags, padded, 0);
  }
  weftBarrier(worker);

  auto *start = reinterpret_cast<int8_t *>(result) + Rounding::getBytes(depth);
  auto getBlock = [&](int64_t row, int64_t number) {
    int64_t length = arguments->block;
    return Block{arguments->input.at(row),
                 number * length,
                 std::min((number + 1) * length, padded),
                 depth,
                 flags,
                 start + row * layout.bytes};
  };
  auto getRounded = [&](int64_t row) {
    return reinterpret_cast<RoundedBlock *>(start + row * layout.bytes +
                                            layout.blocks);
  };
  Share rows(input.sizes[0], *worker);
  for (int64_t row = rows.begin; row < rows.end; ++row)
    for (int64_t number = 0; number * size < padded; ++number)
      getRounded(row)[number] =
          isWhole ? narrowBlock(getBlock(row, number))
                  : roundOrMark(getBlock(row, number), threshold);

  if (hasOutliers) {
    weftBarrier(worker);
    if (worker->index == 0)
      listOutliers(*result, padded);
    weftBarrier(worker);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    auto *outliers =
        reinterpret_cast<float *>(start + row * layout.bytes + layout.outliers);
    for (int64_t i = 0; i < result->outlierCount; ++i) {
      int64_t column = result->outliers[i],
              number = size < padded ? column / size : 0;
      outliers[i] = input.at(row)[column];
      removeColumn(getBlock(row, number), column, getRounded(row)[number]);
    }
    if (!hasResidues)
      continue;
    Block block = getBlock(row, 0);
    auto *residues =
        reinterpret_cast<Residue *>(block.integers + layout.residues);
    if (isWhole)
      splitPairs(block.row, block, residues);
    else
      splitPairs(block.integers, block, residues);
  }
}
