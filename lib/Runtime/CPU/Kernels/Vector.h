//===- Vector.h - Portable vectors for the kernels ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The kernels are compiled once for each family of CPUs, which sets
// WEFT_LANES and WEFT_REGISTERS.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_VECTOR_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_VECTOR_H

#include "weft/Runtime/CPU.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace mlir::weft::runtime {

inline constexpr int64_t lanes = WEFT_LANES;
inline constexpr int64_t panelWidth = getPanelWidth(lanes, WEFT_REGISTERS);
inline constexpr int64_t panelVectors = panelWidth / lanes;
/// Then a last panel that is partly empty is worth kernels of its own.
inline constexpr bool hasWidePanels = panelWidth > 16;
inline constexpr int64_t floatBytes = sizeof(float);
/// How many fit in a line of the cache.
inline constexpr int64_t lineFloats = 16;

using Floats = float __attribute__((ext_vector_type(lanes)));
using Ints = int32_t __attribute__((ext_vector_type(lanes)));

/// A tensor among a kernel's arguments.
template <typename Element, int Rank>
struct View {
  Element *data;
  int64_t sizes[Rank], strides[Rank];

  /// Indices may be left out at the end.
  template <typename... Indices>
  Element *at(Indices... indices) const {
    int axis = 0;
    int64_t offset = 0;
    ((offset += indices * strides[axis++]), ...);
    return data + offset;
  }
};

template <typename Vector = Floats>
inline Vector load(const void *address) {
  Vector vector;
  std::memcpy(&vector, address, sizeof(vector));
  return vector;
}

inline void store(float *address, Floats vector) {
  std::memcpy(address, &vector, sizeof(vector));
}

inline void fetchRow(const float *row, int64_t size) {
  for (int64_t i = 0; i < size; i += lineFloats)
    __builtin_prefetch(row + i, /*rw=*/0, /*locality=*/2);
}

/// Copies without reading the target's lines first, where they are whole. Other
/// threads see the copy only after `orderStores`.
inline void copyPastCache(const float *source, int64_t size, float *target) {
  if ((reinterpret_cast<uintptr_t>(target) | size * sizeof(float)) % 64 != 0) {
    std::copy_n(source, size, target);
    return;
  }
  for (int64_t i = 0; i < size; i += lanes)
    __builtin_nontemporal_store(load(source + i),
                                reinterpret_cast<Floats *>(target + i));
}

inline void orderStores() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

inline bool areAllTrue(const bool *flags, int64_t count, int64_t stride) {
  if (stride == 1)
    return !std::memchr(flags, 0, count);
  bool all = true;
  for (int64_t i = 0; i < count; ++i)
    all &= flags[i * stride];
  return all;
}

inline int64_t getBytes(WeightFormat narrow) {
  return narrow == WeightFormat::E4M3 ? 1 : 2;
}

inline float widenE4M3(uint32_t code) {
  float size = __builtin_bit_cast(float, ((code & 0x7f) << 20) + (120 << 23));
  // A subnormal has no leading 1.
  size = (code & 0x7f) == 0x7f ? NAN : std::min(size, size * 2 - 0x1p-6f);
  return code & 0x80 ? -size : size;
}

/// Converts floats of 8 or 16 bits to f32.
inline void widen(WeightFormat format, const void *source,
                  float *__restrict target, int64_t count) {
  const auto *halves = static_cast<const uint16_t *>(source);
  if (format == WeightFormat::F16)
    for (int64_t i = 0; i < count; ++i)
      target[i] = __builtin_bit_cast(_Float16, halves[i]);
  else if (format == WeightFormat::E4M3)
    for (int64_t i = 0; i < count; ++i)
      target[i] = widenE4M3(uint32_t(static_cast<const uint8_t *>(source)[i]));
  else
    for (int64_t i = 0; i < count; ++i)
      target[i] = __builtin_bit_cast(float, uint32_t(halves[i]) << 16);
}

inline int64_t divideUp(int64_t count, int64_t step) {
  return (count + step - 1) / step;
}

/// A worker's even part of `count` things.
struct Share {
  Share(int64_t count, const Worker &worker)
      : begin(count * worker.index / worker.count),
        end(count * (worker.index + 1) / worker.count) {}
  int64_t begin, end;
};

/// Gives a worker its own share of the tasks in order, and then what is left of
/// the others'. A kernel may have only one.
class Tasks {
public:
  Tasks(Worker &worker, int64_t count) : worker(worker), count(count) {}

  bool take() {
    if (worker.count == 1)
      return ++current < count;
    for (; visited < worker.count; ++visited) {
      int64_t owner = (worker.index + visited) % worker.count;
      current = count * owner / worker.count + weftCountTask(&worker, owner);
      if (current < count * (owner + 1) / worker.count)
        return true;
    }
    return false;
  }

  int64_t current = -1;

private:
  Worker &worker;
  int64_t count, visited = 0;
};

/// Returns e^x for x <= 0, with a relative error below 3e-7. Results that would
/// be subnormal are 0, and NaN stays NaN.
inline Floats expNonPositive(Floats x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  constexpr float shifter = 0x1.8p23f;
  Floats shifted = x * 1.44269504f + shifter, twos = shifted - shifter;
  Floats rest = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  Floats series = 1.f / 720;
  for (float coefficient : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f})
    series = series * rest + coefficient;
  Ints power = (__builtin_bit_cast(Ints, shifted) + 127) << 23;
  return x < -87.f ? Floats(0) : series * __builtin_bit_cast(Floats, power);
}

inline float sumLanes(Floats vector) {
#pragma clang fp reassociate(on)
  float sum = vector[0];
  for (int lane = 1; lane < lanes; ++lane)
    sum += vector[lane];
  return sum;
}

inline float sum(const float *row, int64_t size) {
#pragma clang fp reassociate(on)
  float total = 0;
  for (int64_t i = 0; i < size; ++i)
    total += row[i];
  return total;
}

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_VECTOR_H
