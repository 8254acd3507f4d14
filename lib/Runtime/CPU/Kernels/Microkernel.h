//===- Microkernel.h - The register-blocked product -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_MICROKERNEL_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_MICROKERNEL_H

#include "DotProducts.h"
#include <type_traits>

namespace mlir::weft::runtime {

/// How many bytes ahead weights are fetched that come from memory.
inline constexpr int64_t streamDistance = 12288;
/// The same for each of several streams that are read side by side.
inline constexpr int64_t sideBySideDistance = 512;
/// Memory serves so many streams faster than one.
inline constexpr int memoryStreams = 8;

/// The columns of a [depth, columns] matrix from `firstColumn` on.
struct Weight {
  WeightFormat format;
  /// Only a strided matrix has meaningful strides.
  View<const float, 2> matrix;
  int64_t firstColumn;
  QuantizedLayout layout;
};

struct FloatSums {
  static Floats add(Floats first, Floats second) { return first + second; }
  static Floats multiplyAdd(Floats sum, Floats left, Floats weights) {
    return sum + left * weights;
  }
};

/// Readers of one row of a panel, as f32 vectors.
struct F32Panel : FloatSums {
  static constexpr int64_t rowBytes = panelWidth * 4;
  static void read(const char *row, Floats *vectors) {
    for (int v = 0; v < panelVectors; ++v)
      vectors[v] = load(row + v * sizeof(Floats));
  }
};

/// For a left matrix whose blocks are [depth, rows].
struct InterleavedLeftPanel : F32Panel {};

struct F16Panel : FloatSums {
  static constexpr int64_t rowBytes = panelWidth * 2;
  static void read(const char *row, Floats *vectors) {
    using Halves = _Float16 __attribute__((ext_vector_type(lanes)));
    for (int v = 0; v < panelVectors; ++v)
      vectors[v] = __builtin_convertvector(
          load<Halves>(row + v * sizeof(Halves)), Floats);
  }
};

struct BF16Panel : FloatSums {
  static constexpr int64_t rowBytes = panelWidth * 2;
  static void read(const char *row, Floats *vectors) {
    for (int v = 0; v < panelVectors; v += 2) {
      Ints pairs = load<Ints>(row + v / 2 * sizeof(Ints));
      vectors[v] = __builtin_bit_cast(Floats, pairs << 16);
      vectors[v + 1] = __builtin_bit_cast(Floats, pairs & ~0xffff);
    }
  }
};

struct BF16PairPanel : F32Panel {
#if WEFT_LANES == 16
  // The compiler picks this format only for a CPU that has the instruction.
  static Floats multiplyAdd(Floats sum, Floats left, Floats weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(weights));
    return sum;
  }
#endif
};

/// Each word has two depths in 16-bit integers, and each sum is an i32.
template <Dot Kind>
struct I16PairPanel : F32Panel {
  static Ints getBits(Floats words) { return __builtin_bit_cast(Ints, words); }
  static Floats add(Floats first, Floats second) {
    return __builtin_bit_cast(Floats, getBits(first) + getBits(second));
  }
  static Floats multiplyAdd(Floats sum, Floats left, Floats weights) {
    return __builtin_bit_cast(
        Floats,
        addShortProducts<Kind>(getBits(sum), getBits(left), getBits(weights)));
  }
};

/// Scattered lines of memory. Asking for them all at once would stall, so a
/// product asks for one at each of its steps.
struct Lines {
  void fetchOne() {
    if (next != end)
      __builtin_prefetch(*next++, /*rw=*/1, /*locality=*/2);
  }
  void fetchAllBut(int64_t count) {
    while (end - next > count)
      fetchOne();
  }
  const char *const *next = nullptr, *const *end = nullptr;
};

/// What will be needed next. Each depth fetches `step` bytes of the weights.
struct Ahead {
  const char *next = nullptr;
  int64_t step = 0;
  Lines lines = {};
};

/// What is fetched ahead: the next weights, those being read, or both.
enum class Fetch { Nothing, Next, Own, Both };

/// The operands of `result (+)= left · panel`.
struct PanelProduct {
  const float *left;
  int64_t rowStride, depthStride, depth;
  const void *panel;
  float *result;
  int64_t resultStride;
  bool accumulates;
  Ahead ahead = {};
  /// With several streams, each has `depth` depths, and starts so many after
  /// the last.
  int64_t streamStride = 0;
};

/// Multiplies `Rows` rows with `Panels` panels that lie `panelBytes` apart.
/// Each is read in `Streams` parts of its depth at once. Of a single panel,
/// only the first `Vectors` may be wanted.
template <int Rows, typename Panel, Fetch Fetches, int Panels = 1,
          int Streams = 1, int Vectors = Panels * panelVectors>
__attribute__((always_inline)) inline void
multiplyBlock(const PanelProduct &p, int64_t panelBytes = 0) {
  // Few rows give too few independent sums to hide an FMA's latency.
  constexpr int chains = std::max<int>(8 / (Rows * Vectors), 1);
  constexpr int unroll = 4;
  constexpr bool fetchesNext = Fetches == Fetch::Next || Fetches == Fetch::Both,
                 isInterleaved = std::is_same_v<Panel, InterleavedLeftPanel>;
  Floats sums[chains][Rows][Vectors] = {};
  const float *left[Rows];
  for (int row = 0; row < Rows; ++row) {
    left[row] = p.left + row * (isInterleaved ? 1 : p.rowStride);
    // Otherwise each address is computed from the last, in one slow chain.
    if (!isInterleaved && !__builtin_constant_p(p.rowStride))
      asm("" : "+r"(left[row]));
  }
  int64_t offset = 0;
  const auto *panel = static_cast<const char *>(p.panel);
  auto step = [&](int chain) __attribute__((always_inline)) {
    Floats weights[Panels * panelVectors];
#pragma unroll
    for (int i = 0; i < Panels; ++i)
      Panel::read(panel + i * panelBytes, weights + i * panelVectors);
#pragma unroll
    for (int row = 0; row < Rows; ++row)
#pragma unroll
      for (int v = 0; v < Vectors; ++v)
        sums[chain][row][v] = Panel::multiplyAdd(sums[chain][row][v],
                                                 left[row][offset], weights[v]);
    offset += isInterleaved               ? blockRows
              : Fetches == Fetch::Nothing ? p.depthStride
                                          : 1;
    panel += Panel::rowBytes;
  };

  for (int64_t first = 0; Streams > 1 && first < p.depth; ++first) {
    // With more rows, unrolling would spill the sums.
#pragma unroll(Rows <= 2 ? Streams : 1)
    for (int stream = 0; stream < Streams; ++stream) {
      offset = first + stream * p.streamStride;
      panel = static_cast<const char *>(p.panel) + offset * Panel::rowBytes;
      for (int line = 0; Fetches == Fetch::Own && line < Panel::rowBytes;
           line += 64)
        __builtin_prefetch(panel + line + sideBySideDistance);
      step(Rows <= 2 ? stream % chains : 0);
    }
  }

  const char *next = p.ahead.next;
  Lines lines = p.ahead.lines;
  int64_t nextStep = p.ahead.step * std::min<int64_t>(64 / panelWidth, unroll);
  int64_t remaining = Streams > 1 ? 0 : p.depth;
  for (; remaining >= unroll; remaining -= unroll) {
    for (int line = 0;
         Fetches == Fetch::Both && line < unroll * Panel::rowBytes; line += 64)
      __builtin_prefetch(panel + line + streamDistance, /*rw=*/0,
                         /*locality=*/2);
    for (int i = 0; Fetches == Fetch::Own && i < Panels; ++i)
      for (int line = 0; line < unroll * Panel::rowBytes; line += 64)
        __builtin_prefetch(panel + i * panelBytes + line + sideBySideDistance);
    for (int i = 0; fetchesNext && Rows > 1 &&
                    i < unroll * panelWidth / 64 + (panelWidth < 16);
         ++i, next += nextStep)
      __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
    if (fetchesNext)
      lines.fetchOne();
#pragma unroll
    for (int i = 0; i < unroll; ++i)
      step(i % chains);
  }
#pragma nounroll
  for (; remaining > 0; --remaining)
    step(0);

  float *result = p.result;
  int64_t resultStride = p.resultStride;
  bool accumulates = p.accumulates;
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      float *address = result + row * resultStride + v * lanes;
      Floats total = sums[0][row][v];
      for (int chain = 1; chain < chains; ++chain)
        total = Panel::add(total, sums[chain][row][v]);
      store(address, accumulates ? Panel::add(total, load(address)) : total);
    }
  }
}

/// Multiplies up to a block of rows. Only with nothing to fetch may the left
/// matrix have a stride along its depth.
template <typename Panel, Fetch Fetches>
void multiplyFewRows(const PanelProduct &p, int64_t rows) {
  switch (rows) {
  case 1:
    return multiplyBlock<1, Panel, Fetches>(p);
  case 2:
    return multiplyBlock<2, Panel, Fetches>(p);
  case 3:
    return multiplyBlock<3, Panel, Fetches>(p);
  case 4:
    return multiplyBlock<4, Panel, Fetches>(p);
  case 5:
    return multiplyBlock<5, Panel, Fetches>(p);
  case blockRows:
    return multiplyBlock<blockRows, Panel, Fetches>(p);
  }
}

/// Multiplies a whole block of rows with the first `columns` of a panel.
/// Returns false, having done nothing, unless that spares a vector.
template <typename Panel, Fetch Fetches, int Vectors = 1>
bool multiplyPartOfPanel(const PanelProduct &p, int64_t rows, int64_t columns) {
  if (rows != blockRows || columns > panelWidth - lanes)
    return false;
  if constexpr (Vectors + 1 < panelVectors)
    if (columns > Vectors * lanes)
      return multiplyPartOfPanel<Panel, Fetches, Vectors + 1>(p, rows, columns);
  multiplyBlock<blockRows, Panel, Fetches, /*Panels=*/1, /*Streams=*/1,
                Vectors>(p);
  return true;
}

/// Multiplies any number of rows, calling `betweenBlocks` before each whole
/// block.
template <typename Panel = F32Panel, typename Callback>
__attribute__((always_inline)) inline void
multiplyRows(PanelProduct p, int64_t rows, Callback betweenBlocks) {
  for (; rows >= blockRows; rows -= blockRows) {
    betweenBlocks();
    multiplyBlock<blockRows, Panel, Fetch::Nothing>(p);
    p.left += blockRows * p.rowStride;
    p.result += blockRows * p.resultStride;
  }
  multiplyFewRows<Panel, Fetch::Nothing>(p, rows);
}

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_MICROKERNEL_H
