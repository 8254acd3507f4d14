//===- Quantized.cpp - Products with narrow weights -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DotProducts.h"
#include "QuantizedPanel.h"
#include "Tile.h"
#include <array>
#include <numeric>

using namespace mlir::weft::runtime;

/// A row of values has one word for each column.
static constexpr int64_t wordRowBytes = panelWidth * 4;

//===----------------------------------------------------------------------===//
// Integer activations
//===----------------------------------------------------------------------===//

/// Returns the bytes for four depths. A row of values has `8 / Bits` fields.
template <int Bits>
static Ints readField(const char *values, int field, int vector) {
  constexpr auto mask = static_cast<int32_t>(0x01010101u * ((1 << Bits) - 1));
  return load<Ints>(values + vector * sizeof(Ints)) >> field * Bits & mask;
}

template <int Rows, int Bits, Dot Kind, int Vectors = panelVectors>
static void multiplyIntegerBlock(const Product &product, const char *rows,
                                 const QuantizedBlock &first, float *result,
                                 const Ahead &given) {
  using Multiplier = DotProduct<Bits, Kind>;
  Ahead ahead = given;
  QuantizedBlock block = first;
  int64_t depth = padDepth(product.left.sizes[1]),
          stride = product.left.strides[0];
  int64_t step = product.rounding->block;
  const auto *rounded = reinterpret_cast<const RoundedBlock *>(rows + depth);
  auto getRounded = [&](int row) {
    return reinterpret_cast<const RoundedBlock *>(
        reinterpret_cast<const char *>(rounded) + row * stride);
  };
  // A zero point that all share is taken off as an integer, which is exact.
  int32_t offset =
      Multiplier::bias - (block.layout.hasZeroPoints ? 0 : block.layout.zero);

  const char *values = block.getValues();
  for (int64_t k = 0, blockEnd = block.layout.block; k < depth; ++rounded) {
    if (k == blockEnd) {
      block.advance();
      values = block.getValues();
      blockEnd += block.layout.block;
      block.fetchAhead(block.header);
    }
    bool accumulates = k > 0;
    Ints sums[Rows][Vectors];
#pragma unroll
    for (int row = 0; row < Rows; ++row)
#pragma unroll
      for (int v = 0; v < Vectors; ++v)
        sums[row][v] = offset * getRounded(row)->sum;

#pragma nounroll
    for (int64_t end = std::min(k + step, depth); k < end;
         k += 32 / Bits, values += wordRowBytes) {
      if (Rows < blockRows)
        block.fetchAhead(values);
      if (Rows > 1)
        __builtin_prefetch(ahead.next += ahead.step * (32 / Bits), /*rw=*/0,
                           /*locality=*/2);
#pragma unroll
      for (int field = 0; field < 8 / Bits; ++field) {
        if (Rows > 1)
          ahead.lines.fetchOne();
        Ints weights[Vectors];
#pragma unroll
        for (int v = 0; v < Vectors; ++v)
          weights[v] = readField<Bits>(values, field, v);
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
          Ints inputs = load<int32_t>(rows + row * stride + k + 4 * field);
#pragma unroll
          for (int v = 0; v < Vectors; ++v)
            sums[row][v] = Multiplier::add(sums[row][v], weights[v], inputs);
        }
      }
    }

    if (int64_t list = product.rounding->residueOffset;
        Kind == Dot::SmallPairs && list) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
#pragma nounroll
        for (const auto *residue =
                 reinterpret_cast<const Residue *>(rows + row * stride + list);
             residue->depth >= 0; ++residue) {
          uint32_t word = residue->depth / 4u;
#pragma unroll
          for (int v = 0; v < Vectors; ++v)
            sums[row][v] = Multiplier::add(
                sums[row][v],
                readField<Bits>(block.getValues() +
                                    word / (8 / Bits) * wordRowBytes,
                                word % (8 / Bits), v),
                Ints(residue->bytes));
        }
      }
    }

#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      Floats scales = block.getScales(v);
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        float *address = result + row * tileStride + v * lanes;
        Floats sum = __builtin_convertvector(sums[row][v], Floats);
        if (block.layout.hasZeroPoints)
          sum -=
              block.getZeroPoints(v) * static_cast<float>(getRounded(row)->sum);
        Floats factor = scales * getRounded(row)->scale;
        store(address,
              accumulates ? sum * factor + load(address) : sum * factor);
      }
    }
  }
}

template <int Bits, Dot Kind>
static void multiplyIntegerRows(const Product &product, const char *rows,
                                int64_t count, int64_t columns,
                                const QuantizedBlock &block, float *result,
                                const Ahead &ahead) {
  static constexpr std::array kernels = {
      multiplyIntegerBlock<1, Bits, Kind>,
      multiplyIntegerBlock<2, Bits, Kind>,
      multiplyIntegerBlock<3, Bits, Kind>,
      multiplyIntegerBlock<4, Bits, Kind>,
      multiplyIntegerBlock<5, Bits, Kind>,
      multiplyIntegerBlock<blockRows, Bits, Kind>};
  if constexpr (hasWidePanels) {
    static constexpr std::array parts = {
        multiplyIntegerBlock<blockRows, Bits, Kind, 1>,
        multiplyIntegerBlock<blockRows, Bits, Kind, 2>};
    if (count == blockRows && columns <= 2 * lanes)
      return parts[columns > lanes](product, rows, block, result, ahead);
  }
  // Without the instruction, more registers are needed for each product.
  bool allFit = Kind == Dot::Native ||
                (Kind == Dot::SmallPairs && Bits == 8 && lanes > 4);
  int64_t most = allFit || count <= 4 ? blockRows : blockRows / 2;
  for (int64_t row = 0; row < count; row += most)
    kernels[std::min(most, count - row) - 1](
        product, rows + row * product.left.strides[0], block,
        result + row * tileStride, ahead);
}

void mlir::weft::runtime::multiplyIntegers(const Product &product,
                                           int64_t panel, int64_t row,
                                           int64_t rows, int64_t columns,
                                           float *result, const Ahead &ahead) {
  const QuantizedLayout &layout = product.right.layout;
  auto *multiply =
      layout.hasDotProduct
          ? (layout.bits == 8   ? multiplyIntegerRows<8, Dot::Native>
             : layout.bits == 4 ? multiplyIntegerRows<4, Dot::Native>
                                : multiplyIntegerRows<2, Dot::Native>)
      : layout.bits == 4 ? multiplyIntegerRows<4, Dot::SmallPairs>
      : layout.bits == 2 ? multiplyIntegerRows<2, Dot::SmallPairs>
      : product.rounding->residueOffset
          ? multiplyIntegerRows<8, Dot::SmallPairs>
          : multiplyIntegerRows<8, Dot::General>;
  multiply(product,
           reinterpret_cast<const char *>(product.left.data) +
               row * product.left.strides[0],
           rows, columns, QuantizedBlock(product.right, panel, 0), result,
           ahead);
}

void mlir::weft::runtime::unpackDepths(const Weight &weight, int64_t panel,
                                       const int32_t *depths, int64_t count,
                                       float *target) {
  QuantizedBlock block(weight, panel, 0);
  for (int64_t i = 0, start = 0; i < count; ++i) {
    for (; depths[i] >= start + weight.layout.block;
         start += weight.layout.block)
      block.advance();
    for (int v = 0; v < panelVectors; ++v)
      store(target + i * panelWidth + v * lanes,
            block.read(depths[i] - start, v));
  }
}

//===----------------------------------------------------------------------===//
// Float activations
//===----------------------------------------------------------------------===//

/// Returns the codes that start at bit `shift`, less `zero`. They stay where
/// they are, in the fraction of a float whose exponent makes them whole, which
/// spares a shift and a conversion.
template <int Bits>
static Floats readCentered(Ints words, int shift, float zero) {
  constexpr int half = 16, fractionBits = 23, exponentBias = 127;
  Ints ready = (shift < half ? words : words >> half) | (0xff << fractionBits);
#if WEFT_LANES == 8
  // Otherwise each code sets its exponent with an instruction of its own.
  asm("" : "+x"(ready));
#endif
  shift %= half;
  int32_t power = (exponentBias + fractionBits - shift) << fractionBits;
  return __builtin_bit_cast(Floats,
                            ready & (power | ((1 << Bits) - 1) << shift)) -
         (__builtin_bit_cast(float, power) + zero);
}

/// Calls `visit(depth of a word, place in it, vector, weights)` for whole words
/// in a block, with the weights before they are scaled.
template <int Bits, bool SharesZero, typename Visitor>
__attribute__((always_inline)) static inline void
unpack(const QuantizedBlock &block, int64_t begin, int64_t end, Visitor visit) {
  constexpr int bits = Bits == floatBits ? 8 : Bits;
  Floats zeros[panelVectors];
  for (int v = 0; v < panelVectors; ++v)
    zeros[v] = block.getZeroPoints(v);
  const char *values = block.getValues() + begin * bits / 32 * wordRowBytes;
  for (int64_t k = begin; k < end; k += 32 / bits, values += wordRowBytes) {
    // Two vectors take too few steps to repay finding their stream.
    if (hasWidePanels)
      block.fetchAhead(values);
    else
      __builtin_prefetch(values + streamDistance, /*rw=*/0, /*locality=*/2);
#pragma unroll
    for (int place = 0; place < 32 / bits; ++place) {
#pragma unroll
      for (int v = 0; v < panelVectors; ++v) {
        auto words = load<Ints>(values + v * sizeof(Ints));
        int shift = place % 4 * 8 + place / 4 * bits;
        Ints code = words >> shift & ((1 << bits) - 1);
        visit(k, place, v,
              Bits == floatBits ? widenE4M3(code)
              : SharesZero ? readCentered<bits>(words, shift, block.layout.zero)
                           : __builtin_convertvector(code, Floats) - zeros[v]);
      }
    }
  }
}

/// One row is multiplied with the weights as they are unpacked.
template <int Bits, bool SharesZero = false>
static void multiplyOneRow(const float *row, int64_t depth,
                           QuantizedBlock block, float *result) {
  Floats totals[panelVectors] = {};
  for (int64_t start = 0; start < depth;
       start += block.layout.block, block.advance()) {
    // With fewer sums, each product would wait for the one before it.
    constexpr int chains = std::max<int>(4 / panelVectors, 1);
    Floats sums[panelVectors][chains] = {};
    unpack<Bits, SharesZero>(
        block, 0, std::min<int64_t>(block.layout.block, depth - start),
        [&](int64_t k, int place, int v, Floats weights) {
          sums[v][place % chains] += row[start + k + place] * weights;
        });
    for (int v = 0; v < panelVectors; ++v)
      totals[v] += std::accumulate(sums[v] + 1, sums[v] + chains, sums[v][0]) *
                   block.getScales(v);
  }
  for (int v = 0; v < panelVectors; ++v)
    store(result + v * lanes, totals[v]);
}

template <int Bits>
static void unpackFloats(const Weight &weight, int64_t panel, int64_t begin,
                         int64_t count, float *target) {
  int64_t size = weight.layout.block, end = begin + padDepth(count);
  for (int64_t first = begin / size * size; first < end; first += size) {
    QuantizedBlock block(weight, panel, first / size);
    Floats scales[panelVectors];
    for (int v = 0; v < panelVectors; ++v)
      scales[v] = block.getScales(v);
    unpack<Bits, /*SharesZero=*/false>(
        block, std::max<int64_t>(begin - first, 0), std::min(size, end - first),
        [&](int64_t k, int place, int v, Floats weights) {
          store(target + (first + k + place - begin) * panelWidth + v * lanes,
                weights * scales[v]);
        });
  }
}

void mlir::weft::runtime::unpackSlice(const Weight &weight, int64_t panel,
                                      int64_t begin, int64_t count,
                                      float *target) {
  const QuantizedLayout &layout = weight.layout;
  (layout.isFloat     ? unpackFloats<floatBits>
   : layout.bits == 8 ? unpackFloats<8>
   : layout.bits == 4 ? unpackFloats<4>
                      : unpackFloats<2>)(weight, panel, begin, count, target);
}

void mlir::weft::runtime::multiplyNarrowRow(const Weight &weight, int64_t panel,
                                            const float *row, float *result) {
  const QuantizedLayout &layout = weight.layout;
  (layout.isFloat ? multiplyOneRow<floatBits>
   : layout.bits == 8
       ? (layout.hasZeroPoints ? multiplyOneRow<8> : multiplyOneRow<8, true>)
   : layout.bits == 4
       ? (layout.hasZeroPoints ? multiplyOneRow<4> : multiplyOneRow<4, true>)
       : multiplyOneRow<2>)(row, weight.matrix.sizes[0],
                            QuantizedBlock(weight, panel, 0), result);
}
