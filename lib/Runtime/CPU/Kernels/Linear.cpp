//===- Linear.cpp - Products and their epilogues --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//

#include "Epilogue.h"

using namespace mlir::weft::runtime;

static_assert(mostFusedProducts * TileProduct::memoryFloats <= scratchFloats);

namespace {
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

static void computeTile(const LinearArguments &a, const Tile &tile,
                        float *scratch) {
  TileProduct products[mostFusedProducts];
  for (int64_t i = 0; i < a.productCount; ++i)
    products[i].start(a.getProducts()[i], tile,
                      scratch + i * TileProduct::memoryFloats);
  Epilogue{a.epilogue, a.getOperands(), a.operandCount}.finish(
      products, a.productCount, tile);
}

extern "C" void weftLinear(const LinearArguments *arguments, Worker *worker) {
  const View<char, 2> &result = arguments->getResult();
  Tiling tiling(result.sizes[0], result.sizes[1], worker->most);
  for (Tasks tasks(*worker, tiling.getCount()); tasks.take();)
    computeTile(*arguments, tiling.getTile(tasks.current), worker->scratch);
}

extern "C" void weftMatmul(const MatmulArguments *arguments, Worker *worker) {
  const View<float, 4> &result = arguments->result;
  int64_t batch = result.sizes[0] * result.sizes[1];
  Tiling tiling(result.sizes[2], result.sizes[3],
                divideUp(worker->most, std::max<int64_t>(batch, 1)));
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
