//===- Column.h - A few rows times one packed column ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_KERNELS_COLUMN_H
#define WEFT_LIB_RUNTIME_CUDA_KERNELS_COLUMN_H

#include "Elements.h"

namespace mlir::weft::runtime::cuda {

/// Elements are handled so many at a time, or 4 if they are f32 weights. They
/// share a scale.
inline constexpr int longestPiece = 8;
using Piece = float[longestPiece];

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

inline float Column::decode(Quad loaded, int first, int64_t depth,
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
inline void loadPiece(const char *address, Element type, int length, int count,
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

template <typename FindRow>
void addPiece(const Product &product, const Column &column, Quad loaded,
              int first, int64_t depth, int rows, FindRow findRow,
              float (&sums)[productRows]) {
  Piece weights;
  float scale = column.decode(loaded, first, depth, weights);
  WEFT_UNROLL
  for (int row = 0; row < productRows; ++row) {
    if (row > 0 && row >= rows)
      continue;
    Piece inputs;
    loadPiece(locate(product.input, findRow(row)) + depth * product.input.bytes,
              product.input.type, column.perPiece, column.count(depth),
              product.isAligned, inputs);
    float sum = weights[0] * inputs[0];
    WEFT_UNROLL
    for (int i = 1; i < column.perPiece; ++i)
      sum += weights[i] * inputs[i];
    sums[row] += sum * scale;
  }
}

/// Returns to lane i the product of row `findRow(i)`.
template <typename FindRow>
float multiply(const Product &product, int64_t number, int rows,
               FindRow findRow) {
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
          addPiece(product, column, loaded[i], first, at, rows, findRow, sums);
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

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_KERNELS_COLUMN_H
