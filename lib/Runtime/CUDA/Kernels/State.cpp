//===- State.cpp - Kernels that update state in place ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Elements.h"

using namespace mlir::weft::runtime::cuda;

static float exponentiate(float x) {
  constexpr float log2e = 1.44269504F;
  return powerOfTwo(x * log2e);
}

WEFT_KERNEL(weftWriteRows, RowWriteArguments<Word>) {
  uint64_t rest = getItem(block);
  auto take = [&](uint64_t size) -> int64_t {
    uint64_t position = rest % size;
    rest /= size;
    return position;
  };
  int64_t lane = take(a.part.sizes[3]), position = take(a.part.sizes[2]),
          row = take(a.part.sizes[1]), outer = rest;
  if (outer >= a.part.sizes[0])
    return;
  int64_t place = loadIndex(locate(a.starts, outer, row)) + position;
  if (place >= 0 && place < a.cache.sizes[2])
    storeBits(
        locate(a.cache, outer, row, place, lane), a.part.bytes,
        loadBits(locate(a.part, outer, row, position, lane), a.part.bytes));
}

/// A block keeps some columns of one head's state in registers. For each chunk
/// of positions it first brings what all columns need into shared memory: the
/// key, the decay and the queries.
WEFT_KERNEL(weftLinearAttention, LinearAttentionArguments<Word>) {
  int heads = a.state.sizes[1], depth = a.state.sizes[2],
      width = a.state.sizes[3];
  int group = a.result.sizes[2] / heads, pitch = (2 + group) * depth;
  uint32_t strips = (width * columnLanes + blockSize - 1) / blockSize,
           number = block;
  int64_t head = number / strips % heads, batch = number / strips / heads;
  int column = (number % strips * blockSize + getThread()) / columnLanes;
  int part = getThread() % columnLanes;
  // Spare threads repeat the last column, as they take part in the barriers.
  bool isReal = column < width;
  column = isReal ? column : width - 1;
  auto forOwnRows = [&](auto visit) {
    WEFT_UNROLL
    for (int i = 0; i < (depth + columnLanes - 1) / columnLanes; ++i)
      if (int row = i * columnLanes + part; row < depth)
        visit(i, row);
  };
  float state[largestHeadSize / columnLanes];
  forOwnRows([&](int i, int row) {
    state[i] = read(a.state, batch, head, row, column);
  });

  auto *shared = reinterpret_cast<float *>(getShared());
  for (int64_t first = 0; first < a.query.sizes[1]; first += recurrenceChunk) {
    int64_t left = a.query.sizes[1] - first;
    int count = left < recurrenceChunk ? left : recurrenceChunk;
    syncBlock();
    for (int i = getThread(); i < count * pitch; i += blockSize) {
      int64_t position = first + i / pitch;
      int role = i % pitch / depth, row = i % depth;
      if (role == 0)
        shared[i] =
            read(a.key, batch, position, head * a.key.sizes[2] / heads, row);
      else if (role == 1)
        shared[i] =
            a.decay.bytes
                ? exponentiate(read(a.decay, batch, position, head, row))
                : 1;
      else
        shared[i] = read(a.query, batch, position,
                         (head * group + role - 2) * a.query.sizes[2] /
                             a.result.sizes[2],
                         row);
    }
    syncBlock();

    for (int step = 0; step < count; ++step) {
      const float *key = shared + step * pitch, *decay = key + depth;
      float recalled = 0,
            update = read(a.value, batch, first + step, head, column);
      forOwnRows([&](int i, int row) {
        recalled += key[row] * (state[i] *= decay[row]);
      });
      if (a.rate.bytes)
        update = read(a.rate, batch, first + step, head) *
                 (update - sumOverLanes(recalled, columnLanes));
      forOwnRows([&](int i, int row) { state[i] += key[row] * update; });
      for (int member = 0; member < group; ++member) {
        const float *query = key + (2 + member) * depth;
        float sum = 0;
        forOwnRows([&](int i, int row) { sum += query[row] * state[i]; });
        sum = sumOverLanes(sum, columnLanes) * static_cast<float>(a.scale);
        if (isReal && part == 0)
          storeFloat(locate(a.result, batch, first + step,
                            head * group + member, column),
                     a.result.type, sum);
      }
    }
  }
  syncBlock();
  forOwnRows([&](int i, int row) {
    if (isReal)
      storeFloat(locate(a.state, batch, head, row, column), a.state.type,
                 state[i]);
  });
}

/// A thread takes a chunk of one channel's positions.
WEFT_KERNEL(weftCausalConv, CausalConvArguments<Word>) {
  int64_t length = a.input.sizes[1], history = a.state.sizes[2];
  uint64_t channels = a.input.sizes[2],
           chunks = (length + a.chunk - 1) / a.chunk;
  uint64_t item = getItem(block);
  int64_t channel = item % channels, first = item / channels % chunks * a.chunk,
          batch = item / channels / chunks;
  if (batch >= a.input.sizes[0])
    return;
  // The state comes before the input.
  auto readAt = [&](int64_t place) {
    return place < history ? read(a.state, batch, channel, place)
                           : read(a.input, batch, place - history, channel);
  };
  for (int64_t at = first; at < first + a.chunk && at < length; ++at) {
    float sum = a.bias.bytes ? read(a.bias, channel) : 0;
    for (int64_t tap = 0; tap < a.filter.sizes[1]; ++tap)
      sum += read(a.filter, channel, tap) * readAt(at + tap * a.dilation);
    storeFloat(locate(a.result, batch, at, channel), a.result.type,
               a.hasSilu ? sum / (1 + exponentiate(-sum)) : sum);
  }
  for (int64_t place = 0; first == 0 && place < history; ++place)
    storeFloat(locate(a.state, batch, channel, place), a.state.type,
               readAt(length + place));
}
