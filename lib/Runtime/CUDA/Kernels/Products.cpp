//===- Products.cpp - Kernels that read weights ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Elements.h"

using namespace mlir::weft::runtime::cuda;

/// Elements are handled so many at a time, or 4 if they are f32 weights. They
/// share a scale.
static constexpr int longestPiece = 8;
using Piece = float[longestPiece];

namespace {
/// One column of a packed weight.
struct Column {
  Column(const Packed<Word> &weight, int64_t number)
      : weight(weight),
        record(weight.records.data + number * weight.recordBytes),
        perLoad(8 * loadBytes / weight.bits),
        perPiece(perLoad < longestPiece ? perLoad : longestPiece) {}

  Quad load(int64_t depth) const {
    return streamQuad(record +
                      static_cast<uint64_t>(depth) / perLoad * loadBytes);
  }

  /// Returns how many elements of the piece at `depth` exist.
  int count(int64_t depth) const {
    return weight.depth % perPiece == 0 || depth + perPiece <= weight.depth
               ? perPiece
               : weight.depth - depth;
  }

  /// Reads the piece at `first` in what was loaded, which is at `depth` in the
  /// column, and returns its scale.
  float decode(Quad loaded, int first, int64_t depth, Piece &values) const;

  const Packed<Word> &weight;
  const char *record;
  int perLoad, perPiece;
};
} // namespace

float Column::decode(Quad loaded, int first, int64_t depth,
                     Piece &values) const {
  int64_t group =
      weight.block == 0 || weight.block >= weight.depth
          ? 0
          : static_cast<uint32_t>(depth) / static_cast<uint32_t>(weight.block);
  float zero =
      weight.zerosAt == 0
          ? 0
          : loadFloat(record + weight.zerosAt + group * 4, Element::F32);
  WEFT_UNROLL
  for (int i = 0; i < perPiece; ++i) {
    uint32_t field = getField(loaded, first + i, weight.bits);
    if (weight.type == Element::Integer) {
      // As the mantissa of 2^23 an integer needs no conversion, which is slow.
      field = (field & ((1 << weight.bits) - 1)) | 0x4b000000;
      values[i] = toFloat(field, Element::F32) - (0x1p23F + weight.zero) - zero;
    } else {
      values[i] = toFloat(field, weight.type);
    }
    values[i] = i < count(depth) ? values[i] : 0;
  }
  return weight.block == 0 ? 1
                           : loadFloat(record + weight.scalesAt +
                                           group * getBytes(weight.scaleType),
                                       weight.scaleType);
}

/// Reads `count` of `length` elements, and zeros for the others.
static void loadPiece(const char *address, Element type, int length, int count,
                      bool isAligned, Piece &values) {
  int bytes = getBytes(type), perLoad = loadBytes / bytes;
  if (!isAligned || count < length || length < perLoad) {
    WEFT_UNROLL
    for (int i = 0; i < length; ++i)
      values[i] = i < count ? loadFloat(address + i * bytes, type) : 0;
    return;
  }
  WEFT_UNROLL
  for (int first = 0; first < length; first += perLoad) {
    Quad loaded = loadQuad(address + first * bytes);
    WEFT_UNROLL
    for (int i = 0; i < perLoad; ++i)
      values[first + i] = toFloat(getField(loaded, i, 8 * bytes), type);
  }
}

using Product = LinearArguments<Word>::Product;

static void addPiece(const Product &product, const Column &column, Quad loaded,
                     int first, int64_t depth, int64_t firstRow, int rows,
                     float (&sums)[productRows]) {
  Piece weights;
  float scale = column.decode(loaded, first, depth, weights);
  WEFT_UNROLL
  for (int row = 0; row < productRows; ++row) {
    if (row > 0 && row >= rows)
      continue;
    Piece inputs;
    loadPiece(locate(product.input, firstRow + row) +
                  depth * product.input.bytes,
              product.input.type, column.perPiece, column.count(depth),
              product.isAligned, inputs);
    float sum = weights[0] * inputs[0];
    WEFT_UNROLL
    for (int i = 1; i < column.perPiece; ++i)
      sum += weights[i] * inputs[i];
    sums[row] += sum * scale;
  }
}

/// Returns to lane i the product of row `firstRow + i`.
static float multiply(const Product &product, int64_t number, int64_t firstRow,
                      int rows) {
  // So many loads of each lane are under way at a time.
  constexpr int mostLoads = 4;
  Column column(product.weight, number);
  int loads = column.perLoad > 16 ? 2 : mostLoads;
  int64_t depth = product.weight.depth, step = warpSize * column.perLoad;
  float sums[productRows] = {};
  WEFT_UNROLL_BY(1)
  for (int64_t start = getLane() * column.perLoad; start < depth;
       start += loads * step) {
    Quad loaded[mostLoads] = {};
    WEFT_UNROLL
    for (int i = 0; i < loads; ++i)
      if (start + i * step < depth)
        loaded[i] = column.load(start + i * step);
    WEFT_UNROLL
    for (int i = 0; i < loads; ++i) {
      WEFT_UNROLL
      for (int first = 0; first < column.perLoad; first += column.perPiece)
        if (int64_t at = start + i * step + first; at < depth)
          addPiece(product, column, loaded[i], first, at, firstRow, rows, sums);
    }
  }

  float own = 0;
  WEFT_UNROLL
  for (int row = 0; row < productRows; ++row) {
    float sum = row < rows ? sumOverLanes(sums[row], warpSize) : 0;
    own = row == getLane() ? sum : own;
  }
  return own;
}

/// A warp streams one column of each weight past a few rows.
WEFT_KERNEL(weftLinear, LinearArguments<Word>) {
  uint32_t groups = (a.rows + productRows - 1) / productRows, number = block;
  int64_t column =
      static_cast<int64_t>(number / groups) * blockWarps + getWarp();
  int64_t firstRow = number % groups * productRows;
  int rows = a.rows - firstRow < productRows ? a.rows - firstRow : productRows;
  if (column >= a.columns)
    return;

  uint32_t products[mostProducts];
  void *addresses[mostProducts + mostOperands];
  repeat<mostProducts>([&](int i) {
    if (i >= a.productCount)
      return;
    products[i] = toBits(multiply(a.products[i], column, firstRow, rows),
                         a.products[i].type);
    addresses[i] = &products[i];
  });
  if (getLane() >= rows)
    return;
  repeat<mostOperands>([&](int i) {
    if (i < a.operandCount)
      addresses[a.productCount + i] =
          locate(a.operands[i], firstRow + getLane(), column);
  });
  a.epilogue(addresses);
}

/// A thread widens one load of a weight. The result is dense.
WEFT_KERNEL(weftUnpack, UnpackArguments<Word>) {
  int64_t depth = a.weight.depth, perLoad = 8 * loadBytes / a.weight.bits;
  uint64_t loads = (depth + perLoad - 1) / perLoad, item = getItem(block);
  int64_t row = item / loads, start = item % loads * perLoad;
  if (row >= a.result.sizes[0])
    return;
  int64_t number = a.ids.bytes ? loadBits(locate(a.ids, row), 8) : row;
  Column column(a.weight, number < 0 ? number + a.columns : number);
  Quad loaded = column.load(start);
  int bytes = a.result.bytes, perStore = loadBytes / bytes;

  WEFT_UNROLL
  for (int first = 0; first < column.perLoad; first += column.perPiece) {
    if (start + first >= depth)
      continue;
    Piece values;
    float scale = column.decode(loaded, first, start + first, values);
    char *target = locate(a.result, row, start + first);
    bool isAligned =
        depth % column.perPiece == 0 && column.perPiece >= perStore;
    Quad words = {};
    WEFT_UNROLL
    for (int i = 0; i < column.perPiece; ++i) {
      uint32_t bits = toBits(values[i] * scale, a.result.type);
      words[i % perStore * bytes / 4] |= bits << i * bytes % 4 * 8;
      if (!isAligned && i < column.count(start + first))
        storeBits(target + i * bytes, bytes, bits);
      if (isAligned && (i + 1) % perStore == 0) {
        storeQuad(target + i / perStore * loadBytes, words);
        words = Quad{};
      }
    }
  }
}

template <typename Sum, typename Read>
static Sum sumProducts(const MatmulArguments<Word> &a, int64_t batch,
                       int64_t row, int64_t column, Read read) {
  Sum sum = 0;
  for (int64_t k = 0; k < a.lhs.sizes[2]; ++k)
    sum += read(locate(a.lhs, batch, row, k)) *
           read(locate(a.rhs, batch, k, column));
  return sum;
}

/// For integers, and for what is too small for cuBLASLt.
WEFT_KERNEL(weftMatmul, MatmulArguments<Word>) {
  uint64_t item = getItem(block), rows = a.result.sizes[1],
           columns = a.result.sizes[2];
  int64_t column = item % columns, row = item / columns % rows,
          batch = item / columns / rows;
  if (batch >= a.result.sizes[0])
    return;
  char *target = locate(a.result, batch, row, column);
  if (a.lhs.type == Element::Integer)
    storeBits(
        target, a.result.bytes,
        sumProducts<uint64_t>(a, batch, row, column, [&](const char *address) {
          return loadBits(address, a.lhs.bytes);
        }));
  else if (a.lhs.type == Element::F64)
    *reinterpret_cast<double *>(target) =
        sumProducts<double>(a, batch, row, column, [](const char *address) {
          return *reinterpret_cast<const double *>(address);
        });
  else
    storeFloat(
        target, a.result.type,
        sumProducts<float>(a, batch, row, column, [&](const char *address) {
          return loadFloat(address, a.lhs.type);
        }));
}
