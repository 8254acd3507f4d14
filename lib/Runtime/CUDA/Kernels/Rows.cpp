//===- Rows.cpp - Norms, rotations and writes to caches -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Elements.h"

using namespace mlir::weft::runtime::cuda;

static float sumOverRow(float value, int lanes) {
  value = sumOverLanes(value, warpSize);
  if (lanes == warpSize)
    return value;
  auto *sums = reinterpret_cast<float *>(getShared());
  if (getLane() == 0)
    sums[getWarp()] = value;
  syncBlock();
  value = 0;
  for (int warp = 0; warp < blockWarps; ++warp)
    value += sums[warp];
  syncBlock();
  return value;
}

WEFT_KERNEL(weftNorm, NormArguments<Word>) {
  int64_t row = getItem(block) / a.lanes, first = getItem(block) % a.lanes;
  int64_t width = a.input.sizes[1];
  if (row >= a.input.sizes[0])
    return;
  auto average = [&](auto getTerm) {
    float sum = 0;
    WEFT_UNROLL_BY(8)
    for (int64_t i = first; i < width; i += a.lanes)
      sum += getTerm(read(a.input, row, i));
    return sumOverRow(sum, a.lanes) / width;
  };
  float mean = a.isCentered ? average([](float x) { return x; }) : 0;
  float power = average([&](float x) { return (x - mean) * (x - mean); });
  float factor = 1 / __builtin_sqrtf(power + static_cast<float>(a.epsilon));

  // Loads cannot pass stores, so several elements are read first.
  constexpr int batch = 8;
  for (int64_t start = first; start < width; start += batch * a.lanes) {
    float values[batch] = {};
    WEFT_UNROLL
    for (int i = 0; i < batch; ++i) {
      int64_t column = start + i * a.lanes;
      if (column >= width)
        continue;
      values[i] = (read(a.input, row, column) - mean) * factor;
      if (a.scale.bytes)
        values[i] *= read(a.scale, column);
      if (a.bias.bytes)
        values[i] += read(a.bias, column);
    }
    WEFT_UNROLL
    for (int i = 0; i < batch; ++i)
      if (int64_t column = start + i * a.lanes; column < width)
        storeFloat(locate(a.result, row, column), a.result.type, values[i]);
  }
}

WEFT_KERNEL(weftRope, RopeArguments<Word>) {
  uint64_t rest = getItem(block);
  auto take = [&](uint64_t size) -> int64_t {
    uint64_t position = rest % size;
    rest /= size;
    return position;
  };
  int64_t lane = take(a.result.sizes[3]), k = take(a.result.sizes[2]),
          j = take(a.result.sizes[1]), i = rest;
  if (i >= a.result.sizes[0])
    return;

  float x = read(a.input, i, j, k, lane);
  if (lane < a.width) {
    int64_t half = a.width / 2;
    bool isFirst = a.isInterleaved ? lane % 2 == 0 : lane < half;
    int64_t distance = a.isInterleaved ? 1 : half;
    float turned =
        read(a.input, i, j, k, isFirst ? lane + distance : lane - distance);
    int64_t entry = a.cos.sizes[3] == a.width ? lane
                    : a.isInterleaved         ? lane / 2
                                              : lane - (isFirst ? 0 : half);
    x = x * read(a.cos, i, j, k, entry) +
        (isFirst == (a.isReversed != 0) ? turned : -turned) *
            read(a.sin, i, j, k, entry);
    // The rotation has its input's type, whatever it is then cast to.
    x = toFloat(toBits(x, a.input.type), a.input.type);
  }
  storeFloat(locate(a.result, i, j, k, lane), a.result.type, x);
}
