//===- Linear.cpp - Products and their epilogues --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A worker computes a few rows of each product into its scratch memory. While
// they are still in its cache, generated code turns them into the result.
//
//===----------------------------------------------------------------------===//

#include "Tile.h"

using namespace mlir::weft::runtime;

static_assert(mostFusedProducts * TileProduct::memoryFloats <= scratchFloats);

namespace {
struct EpilogueOperand {
  View<char, 2> view;
  int64_t elementBytes;
};

/// The products follow, then the epilogue's other operands and its result.
struct LinearArguments {
  const Product *getProducts() const {
    return reinterpret_cast<const Product *>(this + 1);
  }
  const EpilogueOperand *getOperands() const {
    return reinterpret_cast<const EpilogueOperand *>(getProducts() +
                                                     productCount);
  }
  const View<char, 2> &getResult() const {
    return getOperands()[operandCount - 1].view;
  }

  Kernel epilogue;
  int64_t productCount, operandCount;
};

struct MatmulArguments {
  View<const float, 4> left, right;
  View<float, 4> result;
};

} // namespace

/// The rows of a tile are too short for the hardware to fetch them ahead.
static void fetchOperands(const LinearArguments &a, const Tile &block) {
  for (int64_t i = 0; i < a.operandCount; ++i) {
    const auto &[view, bytes] = a.getOperands()[i];
    if (view.strides[0] == 0 || view.strides[1] != 1)
      continue;
    const char *start = view.at(block.row * bytes, block.column * bytes);
    for (int64_t row = 0; row < block.rows;
         ++row, start += view.strides[0] * bytes)
      for (int64_t line = 0; line < block.columns * bytes; line += 64)
        __builtin_prefetch(start + line, /*rw=*/1, /*locality=*/2);
  }
}

static void computeTile(const LinearArguments &a, const Tile &tile,
                        float *scratch) {
  TileProduct products[mostFusedProducts];
  for (int64_t i = 0; i < a.productCount; ++i)
    products[i].start(a.getProducts()[i], tile,
                      scratch + i * TileProduct::memoryFloats);
  for (int64_t row = 0; row < tile.rows; row += blockRows) {
    Tile block = {tile.row + row, std::min(blockRows, tile.rows - row),
                  tile.column, tile.columns};
    fetchOperands(a, block);
    View<char, 2> views[mostFusedProducts + mostEpilogueOperands];
    View<char, 2> *view = views;
    for (int64_t i = 0; i < a.productCount; ++i)
      *view++ = {reinterpret_cast<char *>(products[i].finish(row)),
                 {block.rows, block.columns},
                 {tileStride, 1}};
    for (int64_t i = 0; i < a.operandCount; ++i) {
      const auto &[whole, bytes] = a.getOperands()[i];
      *view++ = {whole.at(block.row * bytes, block.column * bytes),
                 {block.rows, block.columns},
                 {whole.strides[0], whole.strides[1]}};
    }
    Worker alone = {0, 1, nullptr, nullptr};
    a.epilogue(reinterpret_cast<const int64_t *>(views), &alone);
  }
}

extern "C" void weftLinear(const LinearArguments *arguments, Worker *worker) {
  const View<char, 2> &result = arguments->getResult();
  Tiling tiling(result.sizes[0], result.sizes[1], worker->count);
  for (Tasks tasks(*worker, tiling.getCount()); tasks.take();)
    computeTile(*arguments, tiling.getTile(tasks.current), worker->scratch);
}

extern "C" void weftMatmul(const MatmulArguments *arguments, Worker *worker) {
  const View<float, 4> &result = arguments->result;
  int64_t batch = result.sizes[0] * result.sizes[1];
  Tiling tiling(result.sizes[2], result.sizes[3],
                divideUp(worker->count, std::max<int64_t>(batch, 1)));
  for (Tasks tasks(*worker, batch * tiling.getCount()); tasks.take();) {
    int64_t matrix = tasks.current / tiling.getCount();
    int64_t outer = matrix / result.sizes[1], inner = matrix % result.sizes[1];
    auto getMatrix = [&](const View<const float, 4> &view) {
      return View<const float, 2>{view.at(outer, inner),
                                  {view.sizes[2], view.sizes[3]},
                                  {view.strides[2], view.strides[3]}};
    };
    Product operands = {
        getMatrix(arguments->left),
        {WeightFormat::Strided, getMatrix(arguments->right), 0, {}},
        nullptr};
    Tile tile = tiling.getTile(tasks.current % tiling.getCount());
    TileProduct product;
    product.start(operands, tile, worker->scratch);
    for (int64_t first = 0; first < tile.rows; first += blockRows) {
      const float *sums = product.finish(first);
      for (int64_t row = first; row < std::min(first + blockRows, tile.rows);
           ++row, sums += tileStride)
        std::copy_n(sums, tile.columns,
                    result.at(outer, inner, tile.row + row, tile.column));
    }
  }
}
