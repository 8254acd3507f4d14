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

/// With more rows, arithmetic takes longer than reading the weights.
static constexpr int64_t mostStreamedRows = 2 * blockRows;

static int64_t getRowBytes(const Weight &weight) {
  if (weight.format == WeightFormat::Quantized)
    return weight.layout.getBlockBytes() * panelWidth / weight.layout.block;
  return weight.format == WeightFormat::F16 ||
                 weight.format == WeightFormat::BF16
             ? panelWidth * 2
             : panelWidth * 4;
}

/// Calls `visit` with the reader of a packed weight that is not quantised.
template <typename Visitor>
static void withPanel(WeightFormat format, Visitor visit) {
  switch (format) {
  case WeightFormat::F16:
    return visit(F16Panel());
  case WeightFormat::BF16:
    return visit(BF16Panel());
  case WeightFormat::BF16Pairs:
    return visit(BF16PairPanel());
  default:
    return visit(F32Panel());
  }
}

void TileProduct::start(const Product &given, const Tile &piece,
                        float *memory) {
  product = &given;
  tile = piece;
  sums = memory;
  buffer = memory + tileRows * tileStride;
  WeightFormat format = given.right.format;
  int64_t column = tile.column + given.right.firstColumn;
  firstPanel = column / panelWidth;
  lead = column % panelWidth;
  panels = divideUp(lead + tile.columns, panelWidth);
  rowBytes = getRowBytes(given.right);
  int64_t all = given.right.matrix.sizes[0];
  panelBytes = format == WeightFormat::Quantized
                   ? given.right.layout.getColumnBytes(all) * panelWidth
                   : all * rowBytes;
  depth = given.rounding ? given.rounding->outlierCount : given.left.sizes[1];

  isStreamed = tile.rows <= mostStreamedRows &&
               format != WeightFormat::Quantized &&
               format != WeightFormat::Strided &&
               (depth <= 1 || given.left.strides[1] == 1);
  if (isStreamed)
    return withPanel(format,
                     [&](auto panel) { multiplyStreamed<decltype(panel)>(); });

  if (format == WeightFormat::Quantized)
    isBuffered = given.rounding || tile.rows > 1 || depth % depthUnit != 0;
  else
    isBuffered = format == WeightFormat::Strided ||
                 (rowBytes < panelWidth * 4 && tile.rows >= fewestBufferedRows);
  // A single block reads each weight once, in one stream.
  int64_t blocks = divideUp(tile.rows, blockRows);
  int64_t slices = blocks == 1 && !isBuffered
                       ? 1
                       : std::max<int64_t>(divideUp(depth, sliceDepth), 1);
  step = padDepth(divideUp(depth, slices));
  aheadStep = (blocks == 1 && !isBuffered) || format == WeightFormat::Strided
                  ? 0
                  : std::min<int64_t>(divideUp(rowBytes, blocks), panelWidth);

  for (int64_t slice = 0; load(slice), begin + count < depth; ++slice)
    for (int64_t row = 0; row < tile.rows; row += blockRows)
      multiply(row, {});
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
    constexpr int64_t rowsAhead = 12;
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

/// `columns` of the panel are wanted, or all.
template <typename Panel>
static void multiplyFloats(const PanelProduct &block, int64_t rows,
                           int64_t columns, bool isCold) {
  if (block.depthStride != 1)
    return multiplyFewRows<F32Panel, Fetch::Nothing>(block, rows);
  if constexpr (hasWidePanels && std::is_same_v<Panel, F32Panel>)
    if (multiplyPartOfPanel<Panel, Fetch::Next>(block, rows, columns))
      return;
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
static void multiplySideBySide(const PanelProduct &block, int64_t panelBytes) {
  multiplyBlock<Rows, Panel, Fetch::Own, countSideBySide(Rows)>(block,
                                                                panelBytes);
}

template <int Rows, typename Panel, Fetch Fetches>
static void multiplyRound(const PanelProduct &block) {
  multiplyBlock<Rows, Panel, Fetches, /*Panels=*/1, memoryStreams>(block);
}

template <typename Panel, Fetch Fetches>
static constexpr std::array roundKernels = {
    multiplyRound<1, Panel, Fetches>, multiplyRound<2, Panel, Fetches>,
    multiplyRound<3, Panel, Fetches>, multiplyRound<4, Panel, Fetches>,
    multiplyRound<5, Panel, Fetches>, multiplyRound<blockRows, Panel, Fetches>};

/// Reads one panel as several streams. Two blocks of rows take turns at a short
/// piece of each, so that memory is never idle for long.
template <typename Panel>
static void multiplyInStreams(const PanelProduct &whole, int64_t rows) {
  auto select = [&](int64_t row, int64_t first, int64_t depth) {
    PanelProduct part = whole;
    part.left += row * whole.rowStride + first;
    part.panel =
        static_cast<const char *>(whole.panel) + first * Panel::rowBytes;
    part.result += row * whole.resultStride;
    part.accumulates = first > 0;
    part.depth = depth;
    part.streamStride = whole.depth / memoryStreams;
    return part;
  };
  constexpr int64_t pieceBytes = 1024;
  int64_t length = whole.depth / memoryStreams,
          piece = rows > blockRows ? pieceBytes / Panel::rowBytes : length;
  for (int64_t first = 0; first < length; first += piece) {
    int64_t depth = std::min(piece, length - first);
    roundKernels<Panel, Fetch::Own>[std::min(rows, blockRows) - 1](
        select(0, first, depth));
    if (rows > blockRows)
      roundKernels<Panel, Fetch::Nothing>[rows - blockRows - 1](
          select(blockRows, first, depth));
  }
  int64_t done = length * memoryStreams;
  for (int64_t row = 0; (done == 0 || done < whole.depth) && row < rows;
       row += blockRows)
    multiplyFewRows<Panel, Fetch::Next>(select(row, done, whole.depth - done),
                                        std::min(blockRows, rows - row));
}

template <typename Panel>
void TileProduct::multiplyStreamed() {
  for (int64_t panel = 0; panel < panels;) {
    PanelProduct block = {product->left.at(tile.row),
                          product->left.strides[0],
                          1,
                          depth,
                          findWeights(panel, 0),
                          sums + panel * panelWidth,
                          tileStride,
                          false,
                          {findWeights(panel, 0), 0}};
    // Narrow panels are streams enough by themselves.
    if constexpr (countSideBySide(1) > 1) {
      static constexpr std::array kernels = {multiplySideBySide<1, Panel>,
                                             multiplySideBySide<2, Panel>,
                                             multiplySideBySide<3, Panel>};
      if (tile.rows <= 3 && panel + countSideBySide(tile.rows) <= panels) {
        kernels[tile.rows - 1](block, panelBytes);
        panel += countSideBySide(tile.rows);
        continue;
      }
    }
    multiplyInStreams<Panel>(block, tile.rows);
    ++panel;
  }
}

float *TileProduct::multiply(int64_t row, Lines lines) {
  const Weight &weight = product->right;
  const View<const float, 2> &left = product->left;
  int64_t rows = std::min(blockRows, tile.rows - row);
  // Only sums that a later slice adds to need places of their own.
  float *result = sums + (step < depth ? row * tileStride : 0);
  bool isLast = begin + count >= depth;
  // A step of any product takes at most this many depths.
  constexpr int64_t stepDepths = 4;
  lines.fetchAllBut((product->rounding ? left.sizes[1] : count) / stepDepths);
  for (int64_t panel = 0; panel < panels; ++panel, lines = {}) {
    int64_t columns = lead + tile.columns - panel * panelWidth;
    bool goesOn = !isLast && !product->rounding;
    const float *buffered = buffer + panel * step * panelWidth;
    const char *next = weight.format == WeightFormat::Strided
                           ? reinterpret_cast<const char *>(buffered)
                           : findWeights(goesOn ? panel : panel + panels,
                                         goesOn ? begin + count : 0);
    next += row / blockRows * (product->rounding ? left.sizes[1] : count) *
            aheadStep;
    PanelProduct block = {left.at(tile.row + row, begin),
                          left.strides[0],
                          left.sizes[1] > 1 ? left.strides[1] : 1,
                          count,
                          buffered,
                          result + panel * panelWidth,
                          tileStride,
                          begin > 0,
                          {next, aheadStep, lines}};
    if (product->rounding) {
      if (begin == 0)
        multiplyIntegers(*product, firstPanel + panel, tile.row + row, rows,
                         columns, block.result, block.ahead);
      if (count == 0)
        continue;
      block.rowStride /= floatBytes;
      block.left = left.data + (tile.row + row) * block.rowStride + begin +
                   product->rounding->outlierOffset / floatBytes;
      block.accumulates = true;
      block.ahead.step = 0;
      block.ahead.lines = {};
    }
    if (isBuffered) {
      multiplyFloats<F32Panel>(block, rows, columns, /*isCold=*/false);
      continue;
    }
    block.panel = findWeights(panel, begin);
    if (weight.format == WeightFormat::Quantized)
      multiplyNarrowRow(weight, firstPanel + panel, block.left, block.result);
    else
      withPanel(weight.format, [&](auto reader) {
        multiplyFloats<decltype(reader)>(block, rows, columns,
                                         /*isCold=*/row == 0);
      });
  }
  return result;
}
