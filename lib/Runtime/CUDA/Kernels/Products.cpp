//===- Products.cpp - Kernels that read weights ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Column.h"

using namespace mlir::weft::runtime::cuda;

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
    products[i] = toBits(multiply(a.products[i], column, rows,
                                  [&](int row) { return firstRow + row; }),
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
