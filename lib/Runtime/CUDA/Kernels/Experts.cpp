//===- Experts.cpp - Routed experts ---------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Column.h"

using namespace mlir::weft::runtime::cuda;

/// One block does it all, with a thread for each expert.
WEFT_KERNEL(weftFormBands, BandArguments<Word>) {
  int64_t experts = a.counts.sizes[0], slots = a.indices.sizes[0];
  auto *counts = reinterpret_cast<int64_t *>(a.counts.data);
  auto chooses = [&](int64_t slot, int64_t expert) {
    int64_t index = loadIndex(locate(a.indices, slot));
    return index == expert || index + experts == expert;
  };
  auto set = [&](int64_t band, int64_t place, int64_t number) {
    storeBits(locate(a.bands, band, place), sizeof(number), number);
  };
  for (int64_t band = getThread(); band < a.bands.sizes[0]; band += blockSize)
    for (int place = 0; place <= productRows; ++place)
      set(band, place, -1);
  for (int64_t expert = getThread(); expert < experts; expert += blockSize) {
    int64_t count = 0;
    for (int64_t slot = 0; slot < slots; ++slot)
      count += chooses(slot, expert);
    counts[expert] = (count + productRows - 1) / productRows;
  }
  syncBlock();

  for (int64_t expert = getThread(); expert < experts; expert += blockSize) {
    if (counts[expert] == 0)
      continue;
    int64_t next = 0;
    for (int64_t earlier = 0; earlier < expert; ++earlier)
      next += counts[earlier] * productRows;
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (!chooses(slot, expert))
        continue;
      set(next / productRows, 0, expert);
      set(next / productRows, 1 + next % productRows, slot);
      ++next;
    }
  }
}

/// A warp streams one column of an expert past the rows of a band.
WEFT_KERNEL(weftExperts, ExpertArguments<Word>) {
  uint32_t bands = a.bands.sizes[0], number = block;
  int64_t band = number % bands, columns = a.result.sizes[1];
  int64_t column =
      static_cast<int64_t>(number / bands) * blockWarps + getWarp();
  int64_t expert = loadIndex(locate(a.bands, band, 0));
  if (expert < 0 || column >= columns)
    return;

  int64_t sources[productRows], own = -1;
  int rows = 0;
  WEFT_UNROLL
  for (int row = 0; row < productRows; ++row) {
    int64_t slot = loadIndex(locate(a.bands, band, 1 + row));
    sources[row] = slot / a.slotsPerRow;
    rows += slot >= 0;
    own = row == getLane() ? slot : own;
  }
  float products[2] = {};
  void *addresses[3];
  repeat<2>([&](int i) {
    if (i >= a.productCount)
      return;
    products[i] = multiply(a.products[i], expert * columns + column, rows,
                           [&](int row) { return sources[row]; });
    if (a.shares.bytes && own >= 0)
      products[i] *= read(a.shares, own);
    if (a.biases[i].bytes)
      products[i] += read(a.biases[i], expert, column);
    addresses[i] = &products[i];
  });
  if (own < 0)
    return;
  char *target = locate(a.result, own, column);
  if (!a.activation)
    return storeFloat(target, Element::F32, products[0]);
  addresses[a.productCount] = target;
  a.activation(addresses);
}

WEFT_KERNEL(weftMixSlots, MixArguments<Word>) {
  uint64_t item = getItem(block), columns = a.result.sizes[1];
  int64_t row = item / columns, column = item % columns;
  if (row >= a.result.sizes[0])
    return;
  float sum = 0;
  for (int64_t i = 0; i < a.slotsPerRow; ++i) {
    int64_t slot = row * a.slotsPerRow + i;
    sum += read(a.terms, slot, column) *
           (a.shares.bytes ? read(a.shares, slot) : 1);
  }
  storeFloat(locate(a.result, row, column), a.result.type, sum);
}
