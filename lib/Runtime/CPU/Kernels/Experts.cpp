//===- Experts.cpp - Routed experts ---------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A slot is one of a token's choices. The slots are sorted by expert, so that
// each expert multiplies a run of rows, and the others' weights stay unread.
//
//===----------------------------------------------------------------------===//

#include "Tile.h"
#include <utility>

using namespace mlir::weft::runtime;

namespace {
/// Rows of one expert, no more than a tile has.
struct Band {
  int64_t expert, row, rows;
};

/// Lays out the words that `countRoutingWords` counts.
struct Routing {
  int64_t &getBandCount() const { return *words; }
  /// For each slot, its row among the sorted ones.
  int64_t *getRows() const { return words + 1; }
  int64_t *getCursors() const { return getRows() + slots; }
  Band *getBands() const {
    return reinterpret_cast<Band *>(getCursors() + experts);
  }

  int64_t *words;
  int64_t slots, experts;
};

/// Rows are dense. `shares` has an entry for each slot, or is absent.
struct SortArguments {
  Routing routing;
  View<const int64_t, 1> indices;
  View<const float, 1> shares;
  View<const float, 2> input;
  View<float, 2> result;
};

struct ExpertProduct {
  Product product;
  /// From one expert to the next, in packed columns or in strided elements.
  int64_t stride;
  View<const float, 2> bias;
};

/// The products follow. Without an activation there is one.
struct ExpertArguments {
  const ExpertProduct *getProducts() const {
    return reinterpret_cast<const ExpertProduct *>(this + 1);
  }

  Routing routing;
  View<float, 2> result;
  Kernel activation;
  int64_t productCount;
};

struct MixArguments {
  Routing routing;
  View<const float, 1> shares;
  View<const float, 2> terms;
  View<float, 2> result;
};
} // namespace

static void sortSlots(const Routing &routing,
                      const View<const int64_t, 1> &indices) {
  auto getCursor = [&](int64_t slot) -> int64_t & {
    int64_t index = *indices.at(slot);
    return routing.getCursors()[index < 0 ? index + routing.experts : index];
  };
  std::fill_n(routing.getCursors(), routing.experts, 0);
  for (int64_t slot = 0; slot < routing.slots; ++slot)
    ++getCursor(slot);
  Band *band = routing.getBands();
  for (int64_t expert = 0, row = 0; expert < routing.experts; ++expert) {
    int64_t rows = std::exchange(routing.getCursors()[expert], row);
    for (int64_t left = divideUp(rows, tileRows); left > 0; --left, ++band) {
      *band = {expert, row, divideUp(rows, left)};
      row += band->rows;
      rows -= band->rows;
    }
  }
  routing.getBandCount() = band - routing.getBands();
  for (int64_t slot = 0; slot < routing.slots; ++slot)
    routing.getRows()[slot] = getCursor(slot)++;
}

extern "C" void weftSortSlots(const SortArguments *arguments, Worker *worker) {
  const auto &[routing, indices, shares, input, result] = *arguments;
  if (worker->index == 0)
    sortSlots(routing, indices);
  weftBarrier(worker);
  Share slots(routing.slots, *worker);
  for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
    const float *source = input.at(slot * input.sizes[0] / routing.slots);
    float *__restrict target = result.at(routing.getRows()[slot]);
    float share = shares.data ? *shares.at(slot) : 1;
    for (int64_t i = 0, size = input.sizes[1]; i < size; ++i)
      target[i] = source[i] * share;
  }
}

static void computeTile(const ExpertArguments &a, int64_t expert,
                        const Tile &tile, float *scratch) {
  Product own[2];
  TileProduct products[2];
  for (int64_t i = 0; i < a.productCount; ++i) {
    const ExpertProduct &all = a.getProducts()[i];
    Weight &weight = (own[i] = all.product).right;
    if (weight.format == WeightFormat::Strided)
      weight.matrix.data += expert * all.stride;
    else
      weight.firstColumn = expert * all.stride;
    products[i].start(own[i], tile, scratch + i * TileProduct::memoryFloats);
  }
  for (int64_t first = 0; first < tile.rows; first += blockRows) {
    int64_t rows = std::min(blockRows, tile.rows - first);
    View<float, 2> views[3];
    for (int64_t i = 0; i < a.productCount; ++i) {
      views[i] = {
          products[i].finish(first), {rows, tile.columns}, {tileStride, 1}};
      const View<const float, 2> &bias = a.getProducts()[i].bias;
      for (int64_t row = 0; bias.data && row < rows; ++row)
        for (int64_t column = 0; column < tile.columns; ++column)
          views[i].at(row)[column] += bias.at(expert, tile.column)[column];
    }
    View<float, 2> &result =
        views[a.productCount] = {a.result.at(tile.row + first, tile.column),
                                 {rows, tile.columns},
                                 {a.result.strides[0], 1}};
    Worker alone = {0, 1, 1, nullptr, nullptr};
    if (a.activation)
      a.activation(reinterpret_cast<const int64_t *>(views), &alone);
    for (int64_t row = 0; !a.activation && row < rows; ++row)
      std::copy_n(views[0].at(row), tile.columns, result.at(row));
  }
}

extern "C" void weftExperts(const ExpertArguments *arguments, Worker *worker) {
  const ExpertArguments &a = *arguments;
  int64_t columns = a.result.sizes[1], across = divideUp(columns, tileColumns);
  for (Tasks tasks(*worker, a.routing.getBandCount() * across); tasks.take();) {
    const Band &band = a.routing.getBands()[tasks.current / across];
    int64_t column = tasks.current % across * tileColumns;
    computeTile(
        a, band.expert,
        {band.row, band.rows, column, std::min(tileColumns, columns - column)},
        worker->scratch);
  }
}

extern "C" void weftMixSlots(const MixArguments *arguments, Worker *worker) {
  const auto &[routing, shares, terms, result] = *arguments;
  int64_t size = result.sizes[1];
  Share tokens(result.sizes[0], *worker);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    float *__restrict sums = result.at(token);
    std::fill_n(sums, size, 0);
    int64_t count = routing.slots / result.sizes[0];
    for (int64_t slot = token * count; slot < (token + 1) * count; ++slot) {
      const float *term = terms.at(routing.getRows()[slot]);
      float share = shares.data ? *shares.at(slot) : 1;
      for (int64_t i = 0; i < size; ++i)
        sums[i] += term[i] * share;
    }
  }
}
