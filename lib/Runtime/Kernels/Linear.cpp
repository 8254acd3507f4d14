//===- Linear.cpp - Matrix products with fused epilogues ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A worker computes a tile of each product into its scratch memory. While the
// tiles are still in its cache, generated code turns them into the result.
//
//===----------------------------------------------------------------------===//

#include "Tile.h"

#include <utility>

using namespace mlir::weft::runtime;

static_assert(mostFusedProducts * tileFloats + sliceDepth * panelWidth <=
              scratchFloats);

namespace {
/// The products follow, then the epilogue's other operands and its result.
struct LinearArguments {
  Kernel epilogue;
  int64_t productCount, operandCount;
};

} // namespace

static float *getSliceBuffer(const Worker &worker) {
  return worker.scratch + mostFusedProducts * tileFloats;
}

/// The rows of a tile are too short for the hardware to fetch them ahead.
static void fetchOperands(const Tile &tile, int64_t row, int64_t column) {
  for (int64_t i = 0; i < tile.operandCount; ++i) {
    const auto &[view, bytes] = tile.operands[i];
    if (view.strides[0] == 0 || view.strides[1] != 1)
      continue;
    const char *start =
        view.at((tile.row + row) * bytes, (tile.column + column) * bytes);
    for (int64_t r = 0; r < blockRows; ++r, start += view.strides[0] * bytes)
      for (int64_t line = 0; line < F32Panel::rowBytes; line += 64)
        __builtin_prefetch(start + line, /*rw=*/0, /*locality=*/2);
  }
}

template <typename Panel>
static void multiplyPacked(const Product &product, const Tile &tile,
                           float *result, float *widened) {
  int64_t depth = product.left.sizes[1], rowStride = product.left.strides[0];
  int64_t panels = divideUp(tile.columns, panelWidth);
  auto getSlice = [&](int64_t panel, int64_t start) {
    return reinterpret_cast<const char *>(product.right.matrix.data) +
           ((tile.column / panelWidth + panel) * depth + start) *
               Panel::rowBytes;
  };

  // With few rows the weights are the bottleneck, and are read in one stream.
  if (tile.rows <= 2 * blockRows || depth == 0) {
    for (int64_t panel = 0; panel < panels; ++panel)
      multiplyRows<Panel, /*Streams=*/true>(
          {product.left.at(tile.row), rowStride, 1, depth, getSlice(panel, 0),
           result + panel * panelWidth, tileStride, false},
          tile.rows);
    return;
  }

  constexpr bool isReady = std::is_base_of_v<F32Panel, Panel>;
  using Slice = std::conditional_t<isReady, Panel, F32Panel>;
  int64_t step = divideUp(depth, divideUp(depth, sliceDepth));
  int64_t linesPerBlock =
      divideUp(step * Panel::rowBytes / 64, tile.rows / blockRows);
  for (int64_t start = 0; start < depth; start += step) {
    int64_t count = std::min(step, depth - start);
    for (int64_t panel = 0; panel < panels; ++panel) {
      const void *slice = getSlice(panel, start);
      if constexpr (!isReady) {
        for (int64_t k = 0; k < count; ++k)
          Panel::read(getSlice(panel, start + k),
                      reinterpret_cast<Floats *>(widened + k * panelWidth));
        slice = widened;
      }
      const char *next = panel + 1 < panels     ? getSlice(panel + 1, start)
                         : start + step < depth ? getSlice(0, start + step)
                                                : getSlice(panels, 0);
      int64_t row = 0;
      auto fetchAhead = [&] {
        if (start + step >= depth)
          fetchOperands(tile, std::exchange(row, row + blockRows),
                        panel * panelWidth);
        for (int64_t line = 0; line < linesPerBlock; ++line, next += 64)
          __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
      };
      multiplyRows<Slice>({product.left.at(tile.row, start), rowStride, 1,
                           count, slice, result + panel * panelWidth,
                           tileStride, start > 0},
                          tile.rows, fetchAhead);
    }
  }
}

static void multiplyStrided(const Product &product, const Tile &tile,
                            float *result, float *packed) {
  const View<const float, 2> &left = product.left,
                             &right = product.right.matrix;
  int64_t depth = left.sizes[1];
  for (int64_t start = 0; start == 0 || start < depth; start += sliceDepth) {
    int64_t count = std::min(sliceDepth, depth - start);
    for (int64_t column = 0; column < tile.columns; column += panelWidth) {
      int64_t width = std::min(panelWidth, tile.columns - column);
      for (int64_t k = 0; k < count; ++k) {
        const float *source = right.at(start + k, tile.column + column);
        float *row = packed + k * panelWidth;
        if (width == panelWidth && right.strides[1] == 1)
          std::memcpy(row, source, F32Panel::rowBytes);
        else
          for (int64_t i = 0; i < panelWidth; ++i)
            row[i] = i < width ? source[i * right.strides[1]] : 0;
      }
      multiplyRows<F32Panel>({left.at(tile.row, start), left.strides[0],
                              left.strides[1], count, packed, result + column,
                              tileStride, start > 0},
                             tile.rows);
    }
  }
}

static void multiplyTile(const Product &product, const Tile &tile,
                         float *result, float *buffer) {
  switch (product.right.format) {
  case WeightFormat::F32:
    return multiplyPacked<F32Panel>(product, tile, result, buffer);
  case WeightFormat::F16:
    return multiplyPacked<F16Panel>(product, tile, result, buffer);
  case WeightFormat::BF16:
    return multiplyPacked<BF16Panel>(product, tile, result, buffer);
  case WeightFormat::BF16Pairs:
    return multiplyPacked<BF16PairPanel>(product, tile, result, buffer);
  case WeightFormat::Strided:
    return multiplyStrided(product, tile, result, buffer);
  case WeightFormat::Quantized:
    return multiplyQuantized(product, tile, result, buffer);
  }
}

/// Calls `visit` for this worker's tiles of `batch` matrices.
template <typename Visitor>
static void forEachTile(int64_t batch, int64_t rows, int64_t columns,
                        Worker &worker, Visitor visit) {
  if (rows == 0 || columns == 0)
    return;
  if (batch == 1 && rows <= 2 * blockRows) {
    Share panels(divideUp(columns, panelWidth), worker);
    int64_t end = std::min(panels.end * panelWidth, columns);
    for (int64_t column = panels.begin * panelWidth; column < end;
         column += tileColumns)
      visit(0, Tile{0, rows, column, std::min(tileColumns, end - column)});
    return;
  }

  int64_t down = divideUp(rows, tileRows);
  int64_t height = divideUp(divideUp(rows, down), blockRows) * blockRows;
  down = divideUp(rows, height);
  // Narrower tiles keep all workers busy to the end of a small product.
  int64_t width = tileColumns;
  while (width > panelWidth && worker.count > 1 &&
         batch * down * divideUp(columns, width) < 12 * worker.count)
    width /= 2;
  int64_t across = divideUp(columns, width);
  for (int64_t task; (task = worker.takeTask()) < batch * down * across;) {
    int64_t row = task / across % down * height, column = task % across * width;
    visit(task / across / down, Tile{row, std::min(height, rows - row), column,
                                     std::min(width, columns - column)});
  }
}

extern "C" void weftLinear(const LinearArguments *arguments, Worker *worker) {
  const auto *products = reinterpret_cast<const Product *>(arguments + 1);
  const auto *operands = reinterpret_cast<const EpilogueOperand *>(
      products + arguments->productCount);
  auto compute = [&](int64_t, Tile tile) {
    tile.operands = operands;
    tile.operandCount = arguments->operandCount;
    View<char, 2> views[mostFusedProducts + mostEpilogueOperands];
    View<char, 2> *view = views;
    for (int64_t i = 0; i < arguments->productCount; ++i) {
      float *result = worker->scratch + i * tileFloats;
      Tile aligned = tile;
      aligned.column += products[i].right.firstColumn;
      int64_t lead = products[i].right.format == WeightFormat::Strided
                         ? 0
                         : aligned.column % panelWidth;
      aligned.column -= lead;
      aligned.columns += lead;
      if (aligned.column != tile.column)
        aligned.operandCount = 0;
      multiplyTile(products[i], aligned, result, getSliceBuffer(*worker));
      *view++ = {reinterpret_cast<char *>(result + lead),
                 {tile.rows, tile.columns},
                 {tileStride, 1}};
    }
    for (int64_t i = 0; i < arguments->operandCount; ++i) {
      const auto &[whole, bytes] = operands[i];
      *view++ = {whole.at(tile.row * bytes, tile.column * bytes),
                 {tile.rows, tile.columns},
                 {whole.strides[0], whole.strides[1]}};
    }
    Worker alone = {0, 1, nullptr, nullptr, nullptr};
    arguments->epilogue(reinterpret_cast<const int64_t *>(views), &alone);
  };
  const View<char, 2> &result = operands[arguments->operandCount - 1].view;
  forEachTile(1, result.sizes[0], result.sizes[1], *worker, compute);
}

namespace {
struct MatmulArguments {
  View<const float, 4> left, right;
  View<float, 4> result;
};
} // namespace

extern "C" void weftMatmul(const MatmulArguments *arguments, Worker *worker) {
  const View<float, 4> &result = arguments->result;
  auto compute = [&](int64_t batch, const Tile &tile) {
    int64_t outer = batch / result.sizes[1], inner = batch % result.sizes[1];
    auto getMatrix = [&](const View<const float, 4> &view) {
      return View<const float, 2>{view.at(outer, inner),
                                  {view.sizes[2], view.sizes[3]},
                                  {view.strides[2], view.strides[3]}};
    };
    multiplyStrided(
        {getMatrix(arguments->left),
         {WeightFormat::Strided, getMatrix(arguments->right), 0, {}},
         nullptr},
        tile, worker->scratch, getSliceBuffer(*worker));
    for (int64_t row = 0; row < tile.rows; ++row)
      std::memcpy(result.at(outer, inner, tile.row + row, tile.column),
                  worker->scratch + row * tileStride,
                  tile.columns * sizeof(float));
  };
  forEachTile(result.sizes[0] * result.sizes[1], result.sizes[2],
              result.sizes[3], *worker, compute);
}
