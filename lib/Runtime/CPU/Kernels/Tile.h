//===- Tile.h - A worker's piece of a product -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tile's weights stay in L2 while its rows pass by in blocks. Each block is
// finished at once, so that its stores drain while the next one is computed.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_TILE_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_TILE_H

#include "Microkernel.h"

namespace mlir::weft::runtime {

inline constexpr int64_t tileRows = 43 * blockRows, tileColumns = 64;
inline constexpr int64_t sliceDepth = 768;
/// A tile that starts within a panel gets the columns before it too.
inline constexpr int64_t tileStride = tileColumns + panelWidth;

struct Product {
  /// With `rounding`, each row is a `RoundedRow`, and its stride counts bytes.
  View<const float, 2> left;
  Weight right;
  const Rounding *rounding;
};

struct Tile {
  /// Returns the block that starts at `first` of the tile's rows.
  Tile getBlock(int64_t first) const {
    return {row + first, std::min(blockRows, rows - first), column, columns};
  }

  int64_t row, rows, column, columns;
};

/// Numbers the tiles so that a worker's share is a band of rows if there are
/// many, and so keeps to the rows that it had in the kernel before.
struct Tiling {
  /// Only a product of one slice may have more than `tileRows` in a tile.
  Tiling(int64_t rows, int64_t columns, int64_t workers,
         int64_t mostRows = tileRows)
      : rows(rows), columns(columns), across(divideUp(columns, tileColumns)),
        down(divideUp(rows, mostRows)) {
    if (int64_t even = divideUp(down, workers) * workers;
        down > 1 && rows >= even * mostRows / 2)
      down = even;
    // A narrow product must still give each worker something.
    while (down > 0 && across * down < workers && rows / down > 2 * blockRows)
      ++down;
  }

  int64_t getCount() const { return across * down; }
  Tile getTile(int64_t index) const {
    int64_t band = index / across, row = rows * band / down,
            column = index % across * tileColumns;
    return {row, rows * (band + 1) / down - row, column,
            std::min(tileColumns, columns - column)};
  }

  /// The same in whole blocks of rows, with the columns shared out evenly too.
  /// That needs a right matrix that is not packed in advance.
  Tile getEvenTile(int64_t index) const {
    auto findCut = [](int64_t size, int64_t unit, int64_t part, int64_t parts) {
      return std::min(divideUp(size, unit) * part / parts * unit, size);
    };
    int64_t band = index / across, place = index % across,
            row = findCut(rows, blockRows, band, down),
            column = findCut(columns, lineFloats, place, across);
    return {row, findCut(rows, blockRows, band + 1, down) - row, column,
            findCut(columns, lineFloats, place + 1, across) - column};
  }

  int64_t rows, columns, across, down;
};

/// Computes one product for one tile, in slices of its depth.
class TileProduct {
public:
  static constexpr int64_t memoryFloats = (tileRows + sliceDepth) * tileStride;

  /// Computes all slices but the last.
  void start(const Product &product, const Tile &tile, float *memory);
  /// Returns the sums of the block that starts at `row` of the tile. Its rows
  /// are `tileStride` apart. `lines` are fetched meanwhile.
  float *finish(int64_t row, Lines lines = {}) {
    return (isStreamed ? sums + row * tileStride : multiply(row, lines)) + lead;
  }

private:
  void load(int64_t slice);
  void loadPanel(int64_t panel, float *target);
  float *multiply(int64_t row, Lines lines);
  template <typename Panel>
  void multiplyStreamed();
  const char *findWeights(int64_t panel, int64_t first) const {
    return reinterpret_cast<const char *>(product->right.matrix.data) +
           (firstPanel + panel) * panelBytes + first * rowBytes;
  }

  const Product *product;
  Tile tile;
  float *sums, *buffer;
  /// The tile's panels, and the columns of the first that precede it.
  int64_t firstPanel, panels, lead;
  /// Of the packed weight.
  int64_t panelBytes, rowBytes;
  /// The depths that are multiplied as floats, and the present slice of them.
  int64_t depth, step, begin, count;
  /// Whether the slice is converted into the buffer, or read where it is.
  bool isBuffered;
  /// Few rows only wait for memory, and are all computed at the start.
  bool isStreamed;
  /// How much of the next slice each depth of a block fetches.
  int64_t aheadStep;
};

// These work on one panel of narrow weights.
void unpackSlice(const Weight &weight, int64_t panel, int64_t begin,
                 int64_t count, float *target);
void unpackDepths(const Weight &weight, int64_t panel, const int32_t *depths,
                  int64_t count, float *target);
void multiplyNarrowRow(const Weight &weight, int64_t panel, const float *row,
                       float *result);
void multiplyIntegers(const Product &product, int64_t panel, int64_t row,
                      int64_t rows, int64_t columns, float *result,
                      const Ahead &ahead);

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_TILE_H
