//===- Tile.cpp - A worker's piece of a product ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tile.h"
#include "Transpose.h"
#include <array>

using namespace mlir::weft::runtime;

/// With fewer rows, widening weights for each block costs less than storing
/// them.
static constexpr int64_t fewestBufferedRows = 8 * blockRows;

static int64_t getRowBytes(const Weight &weight) {
  if (weight.format == WeightFormat::Quantized)
    return weight.layout.getBlockBytes() * panelWidth / weight.layout.block;
  return weight.format == WeightFormat::F16 ||
                 weight.format == WeightFormat::BF16
             ? panelWidth * 2
             : panelWidth * 4;
}

const char *TileProduct::findWeights(int64_t panel, int64_t first) const {
  const Weight &weight = product->right;
  int64_t all = weight.matrix.sizes[0];
  int64_t panelBytes = weight.format == WeightFormat::Quantized
                           ? weight.layout.getColumnBytes(all) * panelWidth
                           : all * getRowBytes(weight);
  return reinterpret_cast<const char *>(weight.matrix.data) +
         (firstPanel + panel) * panelBytes + first * getRowBytes(weight);
}

void TileProduct::start(const Product &given, const Tile &piece, float *memory,
                        const Patches *windows) {
  product = &given;
  patches = windows;
  tile = piece;
  sums = memory;
  buffer = memory + tileRows * tileStride;
  WeightFormat format = given.right.format;
  int64_t column = tile.column + given.right.firstColumn;
  firstPanel = column / panelWidth;
  lead = column % panelWidth;
  panels = divideUp(lead + tile.columns, panelWidth);
  depth = given.rounding ? given.rounding->outlierCount : given.left.sizes[1];

  if (format == WeightFormat::Quantized)
    isBuffered = given.rounding || tile.rows > 1 || depth % depthUnit != 0;
  else
    isBuffered = format == WeightFormat::Strided ||
                 (getRowBytes(given.right) < panelWidth * 4 &&
                  tile.rows >= fewestBufferedRows);
  // A single block reads each weight once, in one stream.
  int64_t blocks = divideUp(tile.rows, blockRows);
  int64_t slices = blocks == 1 && !isBuffered
                       ? 1
                       : std::max<int64_t>(divideUp(depth, sliceDepth), 1);
  step = padDepth(divideUp(depth, slices));
  aheadStep = blocks == 1 && !isBuffered
                  ? 0
                  : std::min<int64_t>(
                        divideUp(getRowBytes(given.right), blocks), panelWidth);

  for (int64_t slice = 0; load(slice), begin + count < depth; ++slice)
    for (int64_t row = 0; row < tile.rows; row += blockRows)
      multiply(row);
}

template <typename Panel>
static void widenSlice(const char *weights, int64_t count, float *target) {
  for (int64_t k = 0; k < count; ++k, weights += Panel::rowBytes) {
    __builtin_prefetch(weights + streamDistance);
    Panel::read(weights, reinterpret_cast<Floats *>(target + k * panelWidth));
  }
}

/// `source` has `columns` columns from its start on, which may be fewer than a
/// panel's.
static void packSlice(const View<const float, 2> &source, int64_t count,
                      int64_t columns, float *target) {
  int64_t k = 0;
  if (columns >= panelWidth && source.strides[1] == 1) {
    constexpr int64_t rowsAhead = 12, lineFloats = 16;
    for (; k < count; ++k) {
      for (int64_t i = 0; i <= panelWidth; i += lineFloats)
        __builtin_prefetch(source.at(k + rowsAhead) + i);
      std::memcpy(target + k * panelWidth, source.at(k),
                  panelWidth * sizeof(float));
    }
  } else if (source.strides[0] == 1) {
    k = count / lanes * lanes;
    for (int64_t column = 0; column < panelWidth; column += lanes)
      for (int64_t first = 0; first < k; first += lanes)
        transposeSquare(
            [&](int i) {
              const float *start =
                  source.at(first, std::min(column + i, columns - 1));
              __builtin_prefetch(start + 64);
              return load(start);
            },
            [&](int i, Floats row) {
              store(target + (first + i) * panelWidth + column, row);
            });
  }
  for (; k < count; ++k) {
    float *row = target + k * panelWidth;
    std::fill_n(row, panelWidth, 0);
    for (int64_t i = 0; i < std::min(columns, panelWidth); ++i)
      row[i] = *source.at(k, i);
  }
}

void TileProduct::loadPanel(int64_t panel, float *target) {
  const Weight &weight = product->right;
  if (product->rounding)
    return unpackDepths(weight, firstPanel + panel,
                        product->rounding->outliers + begin, count, target);
  if (weight.format == WeightFormat::Quantized)
    return unpackSlice(weight, firstPanel + panel, begin, count, target);
  if (weight.format != WeightFormat::Strided)
    return (weight.format == WeightFormat::F16
                ? widenSlice<F16Panel>
                : widenSlice<BF16Panel>)(findWeights(panel, begin), count,
                                         target);
  if (patches)
    return patches->pack(begin, count, (firstPanel + panel) * panelWidth,
                         target);
  View<const float, 2> source = weight.matrix;
  int64_t column = (firstPanel + panel) * panelWidth;
  source.data = source.at(begin, column);
  packSlice(source, count, source.sizes[1] - column, target);
}

void TileProduct::load(int64_t slice) {
  begin = slice * step;
  count = std::min(step, depth - begin);
  for (int64_t panel = 0; isBuffered && panel < panels; ++panel)
    loadPanel(panel, buffer + panel * step * panelWidth);
}

template <typename Panel>
static void multiplyFloats(const PanelProduct &block, int64_t rows,
                           bool isCold) {
  if (block.depthStride != 1)
    return multiplyFewRows<F32Panel, Fetch::Nothing>(block, rows);
  if (isCold)
    multiplyFewRows<Panel, Fetch::Both>(block, rows);
  else
    multiplyFewRows<Panel, Fetch::Next>(block, rows);
}

/// How many of a tile's panels the registers hold sums for, with up to three
/// rows.
static constexpr int countSideBySide(int64_t rows) {
  return std::min<int64_t>(rows == 1 ? 4 : 2, tileColumns / panelWidth);
}

template <int Rows, typename Panel>
static int64_t multiplySideBySide(PanelProduct block, int64_t panelBytes) {
  constexpr int count = countSideBySide(Rows);
  block.depthStride = 1;
  multiplyBlock<Rows, Panel, Fetch::Own, count>(block, panelBytes);
  return count;
}

template <int Rows, typename Panel>
static void multiplyInStreams(PanelProduct block) {
  constexpr int streams = 8;
  block.depthStride = 1;
  multiplyBlock<Rows, Panel, Fetch::Nothing, /*Panels=*/1, streams>(block);
}

template <typename Panel>
int64_t TileProduct::multiplyInPlace(const PanelProduct &block, int64_t row,
                                     int64_t available) {
  // Few rows wait for memory, which serves several streams faster than one.
  if constexpr (countSideBySide(1) > 1) {
    if (tile.rows <= 3 && block.depthStride == 1 &&
        countSideBySide(tile.rows) <= available) {
      static constexpr std::array kernels = {multiplySideBySide<1, Panel>,
                                             multiplySideBySide<2, Panel>,
                                             multiplySideBySide<3, Panel>};
      return kernels[tile.rows - 1](block,
                                    findWeights(1, 0) - findWeights(0, 0));
    }
  } else if (tile.rows <= blockRows && block.depthStride == 1) {
    static constexpr std::array kernels = {
        multiplyInStreams<1, Panel>, multiplyInStreams<2, Panel>,
        multiplyInStreams<3, Panel>, multiplyInStreams<4, Panel>,
        multiplyInStreams<5, Panel>, multiplyInStreams<blockRows, Panel>};
    kernels[tile.rows - 1](block);
    return 1;
  }
  multiplyFloats<Panel>(block, std::min(blockRows, tile.rows - row),
                        /*isCold=*/row == 0);
  return 1;
}

float *TileProduct::multiply(int64_t row) {
  const Weight &weight = product->right;
  const View<const float, 2> &left = product->left;
  int64_t rows = std::min(blockRows, tile.rows - row);
  // Only sums that a later slice adds to need places of their own.
  float *result = sums + (step < depth ? row * tileStride : 0);
  bool isLast = begin + count >= depth;
  for (int64_t panel = 0, taken = 1; panel < panels; panel += taken) {
    bool goesOn = !isLast && !product->rounding;
    Ahead ahead = {weight.format == WeightFormat::Strided
                       ? nullptr
                       : findWeights(goesOn ? panel : panel + panels,
                                     goesOn ? begin + count : 0),
                   weight.format == WeightFormat::Strided ? 0 : aheadStep};
    ahead.next += row / blockRows *
                  (product->rounding ? left.sizes[1] : count) * ahead.step;
    PanelProduct block = {left.at(tile.row + row, begin),
                          left.strides[0],
                          left.sizes[1] > 1 ? left.strides[1] : 1,
                          count,
                          buffer + panel * step * panelWidth,
                          result + panel * panelWidth,
                          tileStride,
                          begin > 0,
                          ahead};
    if (product->rounding) {
      if (begin == 0)
        multiplyIntegers(*product, firstPanel + panel, tile.row + row, rows,
                         block.result, ahead);
      if (count == 0)
        continue;
      block.rowStride /= floatBytes;
      block.left =
          left.data + (tile.row + row) * block.rowStride + begin +
          RoundedRow(left.sizes[1], product->rounding->block, true).outliers /
              floatBytes;
      block.accumulates = true;
      block.ahead.step = 0;
    }
    if (!ahead.next)
      block.ahead.next = static_cast<const char *>(block.panel);
    if (isBuffered) {
      multiplyFloats<F32Panel>(block, rows, /*isCold=*/false);
      continue;
    }
    block.panel = findWeights(panel, begin);
    switch (weight.format) {
    case WeightFormat::Quantized:
      multiplyNarrowRow(weight, firstPanel + panel, block.left, block.result);
      break;
    case WeightFormat::F16:
      taken = multiplyInPlace<F16Panel>(block, row, panels - panel);
      break;
    case WeightFormat::BF16:
      taken = multiplyInPlace<BF16Panel>(block, row, panels - panel);
      break;
    case WeightFormat::BF16Pairs:
      taken = multiplyInPlace<BF16PairPanel>(block, row, panels - panel);
      break;
    default:
      taken = multiplyInPlace<F32Panel>(block, row, panels - panel);
    }
  }
  return result;
}
