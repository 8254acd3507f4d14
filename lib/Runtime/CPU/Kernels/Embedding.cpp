//===- Embedding.cpp - Rows of a table that a head has packed -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedPanel.h"

using namespace mlir::weft::runtime;

namespace {
struct Arguments {
  /// Each token is a column.
  Weight table;
  const int64_t *ids;
  View<float, 2> result;
};
} // namespace

template <typename Stored>
static const Stored *findPanel(const Weight &table, int64_t token) {
  return reinterpret_cast<const Stored *>(table.matrix.data) +
         token / panelWidth * table.matrix.sizes[0] * panelWidth;
}

/// Bytes have a loop of their own, as nearly all quantised tables hold them.
static void readBlock(const QuantizedBlock &block, int64_t column,
                      int64_t count, float *result) {
  float scale = block.getScales(column / lanes)[column % lanes],
        zero = block.getZeroPoints(column / lanes)[column % lanes];
  using Four = float __attribute__((ext_vector_type(4)));
  using FourBytes = uint8_t __attribute__((ext_vector_type(4)));
  int64_t k = 0;
  for (; block.layout.bits == 8 && !block.layout.isFloat && k + 4 <= count;
       k += 4) {
    auto codes =
        load<FourBytes>(block.getValues() + k * panelWidth + 4 * column);
    Four weights = (__builtin_convertvector(codes, Four) - zero) * scale;
    std::memcpy(result + k, &weights, sizeof(weights));
  }
  for (; k < count; ++k)
    result[k] = block.readUnscaled(k, column, zero) * scale;
}

static void readColumn(const Weight &table, int64_t token, float *result) {
  int64_t place = token % panelWidth, vector = place / lanes;
  if (table.format == WeightFormat::Quantized) {
    QuantizedBlock block(table, token / panelWidth, 0);
    for (int64_t k = 0, size = table.layout.block; k < table.matrix.sizes[0];
         k += size, block.advance())
      readBlock(block, place, std::min(size, table.matrix.sizes[0] - k),
                result + k);
    return;
  }
  if (table.format == WeightFormat::BF16)
    place = vector / 2 * 2 * lanes + 2 * (place % lanes) + vector % 2;
  for (int64_t k = 0; k < table.matrix.sizes[0]; ++k, place += panelWidth) {
    if (table.format == WeightFormat::F32)
      result[k] = findPanel<float>(table, token)[place];
    else if (table.format == WeightFormat::BF16Pairs)
      widen(table.format,
            reinterpret_cast<const uint16_t *>(findPanel<float>(table, token) +
                                               place),
            result + 2 * k, 2);
    else
      widen(table.format, findPanel<uint16_t>(table, token) + place, result + k,
            1);
  }
}

extern "C" void weftEmbedding(const Arguments *arguments, Worker *worker) {
  const auto &[table, ids, result] = *arguments;
  Share rows(result.sizes[0], *worker);
  for (int64_t row = rows.begin; row < rows.end; ++row)
    readColumn(table, ids[row] + (ids[row] < 0 ? table.matrix.sizes[1] : 0),
               result.at(row));
}
