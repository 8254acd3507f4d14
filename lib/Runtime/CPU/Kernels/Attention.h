//===- Attention.h - What attention kernels share -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_ATTENTION_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_ATTENTION_H

#include "Microkernel.h"

namespace mlir::weft::runtime {

inline constexpr int64_t keyBlock = 16 * blockRows;
static_assert(keyBlock % lanes == 0);

/// The two tensors that the keys or the values are still to be joined from.
struct Parts {
  View<const float, 4> past, added;
};

/// The last axis of the query, key, value and result is dense.
struct AttentionArguments {
  View<const float, 4> query, key, value;
  /// What the keys and values really hold.
  WeightFormat format;
  View<const bool, 4> mask;
  View<const float, 4> bias;
  View<const float, 1> sinks;
  View<const int64_t, 1> lengths;
  View<float, 4> result;
  double scale, softcap, fill;
  /// A query sees the keys from `behind` before it to `ahead` after it.
  int64_t behind, ahead;
  int64_t hasNanGuard;
  /// The operands are bf16, which the CPU multiplies in pairs.
  int64_t multipliesPairs;
  /// With this the kernel writes the keys and the values first. The parts
  /// follow.
  int64_t joins;

  const Parts *getParts() const {
    return reinterpret_cast<const Parts *>(this + 1);
  }
  /// Returns the arguments with only the keys that one row of the batch has.
  AttentionArguments forRow(int64_t batch) const {
    AttentionArguments row = *this;
    if (lengths.data)
      row.key.sizes[2] =
          std::clamp<int64_t>(*lengths.at(batch), 0, key.sizes[2]);
    return row;
  }
  int64_t getKeyCount() const { return key.sizes[2]; }
  int64_t getGroup() const { return query.sizes[1] / key.sizes[1]; }
  /// The heads that share keys are treated as one, with more queries.
  int64_t getQueryCount() const { return query.sizes[2] * getGroup(); }
  /// A bias could lift a hidden score that is only moderately low.
  bool maySkip() const { return fill < (bias.data ? -1e30 : 0); }
  /// Nothing lifts a score of -inf, not even a bias that is not finite.
  bool hidesAfterBias() const { return fill == -HUGE_VAL; }
  bool outweighsHidden(float peak) const {
    return fill == -HUGE_VAL || peak > fill / 2 + 100;
  }
};

struct Query {
  Query() = default;
  Query(const AttentionArguments &a, int64_t batch, int64_t keyHead,
        int64_t row) {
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
    const char *source = reinterpret_cast<const char *>(view.data) +
                         (start - view.data) * getBytes(format);
    for (int64_t row = 0, size = view.sizes[3]; row < count; ++row)
      widen(format, source + row * view.strides[2] * getBytes(format),
            widened + row * size, size);
    return {widened, view.sizes[3]};
  }

  /// Returns an even block of bf16, with each two rows interleaved.
  const float *readPairs(const View<const float, 4> &view, int64_t first,
                         int64_t count) const {
    const auto *even = reinterpret_cast<const uint16_t *>(view.data) +
                       (view.at(batch, index, first) - view.data);
    int64_t size = view.sizes[3], stride = view.strides[2];
    for (int64_t pair = 0; pair < count / 2; ++pair, even += 2 * stride)
      for (int64_t i = 0; i < size; ++i)
        widened[pair * size + i] = __builtin_bit_cast(
            float, even[i] | uint32_t(even[stride + i]) << 16);
    return widened;
  }

  Head getNext(int64_t heads) const {
    return {batch + (index + 1) / heads, (index + 1) % heads, format, widened};
  }

  int64_t batch, index;
  WeightFormat format;
  /// Room for a block.
  float *widened;
};

inline Floats cap(Floats scores, float limit) {
  Floats ratio = __builtin_elementwise_abs(scores) / limit;
  Floats decay = expNonPositive(ratio * -2);
  Floats far =
      __builtin_elementwise_copysign((1 - decay) / (1 + decay) * limit, scores);
  // Near 0 that difference cancels, and the series of tanh takes over.
  Floats series = 62.f / 2835;
  for (float coefficient : {-17.f / 315, 2.f / 15, -1.f / 3, 1.f})
    series = series * (ratio * ratio) + coefficient;
  return ratio < 0.3f ? scores * series : far;
}

/// What scores are shifted by. While all are -inf, any finite number will do.
inline Floats getShift(Floats peak) {
  return peak == -HUGE_VALF ? Floats(0) : peak;
}

/// Returns true if a query whose weights sum to `total` gives zeros.
inline bool givesZeros(const AttentionArguments &a, float total) {
  return !(total > 0) && (a.hasNanGuard || a.getKeyCount() == 0);
}

/// Up to so many queries of a head are not worth a panel.
inline constexpr int64_t mostSingleQueries =
    std::max<int64_t>(panelWidth / 4, 4);

/// The whole kernel, for few queries, on `rows` of the batch from `firstRow`
/// on.
void attendSingly(const AttentionArguments &a, int64_t firstRow, int64_t rows,
                  Worker &worker);
/// Computes one query, with no key skipped.
void attendToAll(const AttentionArguments &a, const Head &head,
                 const Query &query);

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_ATTENTION_H
