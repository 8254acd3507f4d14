//===- Tile.h - A worker's piece of a product -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_KERNELS_TILE_H
#define WEFT_LIB_RUNTIME_KERNELS_TILE_H

#include "Microkernel.h"

namespace mlir::weft::runtime {

/// A tile's rows of the left matrix stay in L2, and its slice of a panel in L1.
inline constexpr int64_t tileRows = 32 * blockRows, tileColumns = 128;
inline constexpr int64_t sliceDepth = panelWidth <= 16 ? 256 : 128;
/// A tile that starts within a panel gets the columns before it too.
inline constexpr int64_t tileStride = tileColumns + panelWidth,
                         tileFloats = tileRows * tileStride;

struct Product {
  /// With `rounding`, each row is a `RoundedRow`, and its stride counts bytes.
  View<const float, 2> left;
  Weight right;
  const Rounding *rounding;
};

struct EpilogueOperand {
  View<char, 2> view;
  int64_t elementBytes;
};

struct Tile {
  int64_t row, rows, column, columns;
  /// What the epilogue will touch, to be fetched while the product is computed.
  const EpilogueOperand *operands = nullptr;
  int64_t operandCount = 0;
};

/// Writes rows that are `tileStride` apart. `buffer` has room for a slice.
void multiplyQuantized(const Product &product, const Tile &tile, float *result,
                       float *buffer);

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_KERNELS_TILE_H
