//===- CPU.h - What the compiler knows of the CPU's kernels -----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUNTIME_CPU_H
#define WEFT_RUNTIME_CPU_H

#include "weft/Runtime/ABI.h"
#include "weft/Runtime/Quantized.h"

namespace mlir::weft::runtime {

class ThreadPool;

/// One of the threads that run a kernel together.
struct Worker {
  int64_t index, count;
  /// How many there are on an idle machine. Only this may bear on the order of
  /// a sum, so that results do not depend on the load.
  int64_t most;
  float *scratch;
  ThreadPool *pool;
};

using Kernel = void (*)(const int64_t *arguments, Worker *worker);

/// The limits that each worker's scratch memory sets.
inline constexpr int64_t scratchFloats = 1 << 19;
inline constexpr int64_t largestHeadSize = 1024;
inline constexpr int64_t largestStateSize = 512, largestQueryGroup = 32;
inline constexpr int64_t longestConvHistory = 1024;
inline constexpr int64_t mostFusedProducts = 3;
inline constexpr int64_t mostEpilogueOperands = 16;

/// Returns the words that say where each of a layer's slots goes.
template <typename Size>
Size countRoutingWords(const Size &slots, int64_t experts) {
  return slots * 4 + (experts + 1);
}

/// How many rows a product computes at once. With a panel's width this fills
/// the registers: 12 of 16, or 24 of 32.
inline constexpr int64_t blockRows = 6;

/// Returns how many columns of a weight are packed side by side.
constexpr int64_t getPanelWidth(int64_t lanes, int64_t registers) {
  return lanes * (registers >= 32 ? 4 : 2);
}

/// Packed weights are [panels][depth][panel width], padded with zeros.
enum class WeightFormat : int64_t {
  F32,
  F16,
  /// Lane i of two adjacent vectors shares a 32-bit word, the first vector's in
  /// its low half, so that a shift and a mask widen them.
  BF16,
  /// Two adjacent depths share a 32-bit word, as in the left matrix, which is
  /// bf16
  /// too. Both are given in words, for the CPU's own dot products.
  BF16Pairs,
  /// An unpacked f32 matrix that is only known at run time.
  Strided,
  /// As a `QuantizedLayout` says.
  Quantized,
  /// Only for a cache.
  E4M3,
};

} // namespace mlir::weft::runtime

extern "C" {
/// Waits for the other workers of the launch.
void weftBarrier(mlir::weft::runtime::Worker *worker);
/// Returns how often it has been called for `owner` in this launch.
int64_t weftCountTask(mlir::weft::runtime::Worker *worker, int64_t owner);
float *weftGetScratch(mlir::weft::runtime::Worker *worker, int64_t owner);
}

#endif // WEFT_RUNTIME_CPU_H
