//===- Rows.cpp - Norms and rotations, a row at a time --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vector.h"

using namespace mlir::weft::runtime;

// In all views here the last axis is dense.
namespace {
struct NormArguments {
  View<const float, 2> input;
  View<float, 2> result;
  const float *scale, *bias;
  double epsilon;
  int64_t subtractsMean;
};

struct RopeArguments {
  View<const float, 4> input, cos, sin;
  View<float, 4> result;
  int64_t width, isInterleaved, isReversed;
};
} // namespace

static float sumSquares(const float *row, float mean, int64_t size) {
#pragma clang fp reassociate(on)
  float total = 0;
  for (int64_t i = 0; i < size; ++i)
    total += (row[i] - mean) * (row[i] - mean);
  return total;
}

extern "C" void weftNorm(const NormArguments *arguments, Worker *worker) {
  const NormArguments a = *arguments;
  int64_t size = a.input.sizes[1];
  Share rows(a.input.sizes[0], *worker);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float *x = a.input.at(row);
    float *__restrict y = a.result.at(row);
    float mean = a.subtractsMean ? sum(x, size) / size : 0;
    float inverse = 1 / std::sqrt(sumSquares(x, mean, size) / size +
                                  static_cast<float>(a.epsilon));
    fetchRow(a.input.at(row + 2), size);
    for (int64_t i = 0; i < size; ++i)
      y[i] = (x[i] - mean) * inverse * (a.scale ? a.scale[i] : 1) +
             (a.bias ? a.bias[i] : 0);
  }
}

template <bool IsInterleaved, bool HasPairTables>
static void rotate(const float *x, const float *cos, const float *sin,
                   float *__restrict y, int64_t pairs, float direction) {
  for (int64_t pair = 0; pair < pairs; ++pair) {
    int64_t first = IsInterleaved ? 2 * pair : pair;
    int64_t second = first + (IsInterleaved ? 1 : pairs);
    int64_t i = HasPairTables ? pair : first, j = HasPairTables ? pair : second;
    y[first] = x[first] * cos[i] - x[second] * direction * sin[i];
    y[second] = x[second] * cos[j] + x[first] * direction * sin[j];
  }
}

extern "C" void weftRope(const RopeArguments *arguments, Worker *worker) {
  const RopeArguments &a = *arguments;
  const int64_t *sizes = a.input.sizes;
  bool hasPairTables = a.cos.sizes[3] != a.width;
  auto *rotateRow =
      a.isInterleaved
          ? (hasPairTables ? rotate<true, true> : rotate<true, false>)
          : (hasPairTables ? rotate<false, true> : rotate<false, false>);
  Share planes(sizes[0] * sizes[1], *worker);
  for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
    for (int64_t i = plane / sizes[1], j = plane % sizes[1], k = 0;
         k < sizes[2]; ++k) {
      const float *x = a.input.at(i, j, k);
      float *y = a.result.at(i, j, k);
      rotateRow(x, a.cos.at(i, j, k), a.sin.at(i, j, k), y, a.width / 2,
                a.isReversed ? -1 : 1);
      std::copy(x + a.width, x + sizes[3], y + a.width);
    }
  }
}
