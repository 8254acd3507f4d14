//===- Conv.cpp - Convolutions as products --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The filter multiplies a matrix of the image's windows. Only the slice of that
// matrix that a tile needs ever exists.
//
//===----------------------------------------------------------------------===//

#include "Epilogue.h"
#include <utility>

using namespace mlir::weft::runtime;

namespace {
struct ImageOperand {
  /// [batch, outputs, windows].
  View<char, 3> view;
  int64_t elementBytes;
};

/// The epilogue's other operands follow, and then its result.
struct ConvolutionArguments {
  const ImageOperand *getOperands() const {
    return reinterpret_cast<const ImageOperand *>(this + 1);
  }

  Kernel epilogue;
  int64_t operandCount;
  /// [batch, channels, height, width], with dense rows.
  View<const float, 4> input;
  /// [groups, outputs of a group, depth].
  View<const float, 3> filter;
  int64_t taps[2], strides[2], dilations[2], across;
};

/// Neighbouring windows in one row of the image.
struct Run {
  int64_t column, count, offset;
};
} // namespace

/// Returns every other float from `source` on, and reads none beyond the last.
template <int... Lanes>
static Floats loadEven(const float *source,
                       std::integer_sequence<int, Lanes...>) {
  return __builtin_shufflevector(load(source), load(source + lanes - 1),
                                 (2 * Lanes + (2 * Lanes >= lanes))...);
}

static void copyRun(const float *__restrict source, int64_t stride,
                    int64_t count, float *__restrict target) {
  auto copyVectors = [&](auto read) {
    for (int64_t i = 0; i + lanes < count; i += lanes)
      store(target + i, read(i));
    store(target + count - lanes, read(count - lanes));
  };
  if (stride == 1 && count >= lanes)
    return copyVectors([&](int64_t i) { return load(source + i); });
  if (stride == 2 && count >= lanes)
    return copyVectors([&](int64_t i) {
      return loadEven(source + 2 * i, std::make_integer_sequence<int, lanes>());
    });
  for (int64_t i = 0; i < count; ++i)
    target[i] = source[i * stride];
}

void Patches::pack(int64_t begin, int64_t count, int64_t column,
                   float *target) const {
  Run runs[panelWidth], *end = runs;
  int64_t columns = std::min(panelWidth, windows - column);
  for (int64_t done = 0; done < columns; done += end++->count) {
    int64_t y = (column + done) / across, x = (column + done) % across;
    *end = {done, std::min(across - x, columns - done),
            y * strides[0] * image.strides[1] + x * strides[1]};
  }

  int64_t x = begin % taps[1], y = begin / taps[1] % taps[0],
          channel = begin / taps[1] / taps[0];
  for (int64_t k = 0; k < count; ++k, target += panelWidth) {
    const float *source = image.at(channel, y * dilations[0], x * dilations[1]);
    // Channels lie too far apart for the hardware to fetch them ahead.
    constexpr int64_t channelsAhead = 4, lineFloats = 16;
    for (int64_t i = 0;
         x == 0 && i <= std::min<int64_t>(strides[1], 2) * panelWidth +
                            (taps[1] - 1) * dilations[1];
         i += lineFloats)
      __builtin_prefetch(source + channelsAhead * image.strides[0] +
                         runs->offset + i);
    if (columns < panelWidth)
      std::fill_n(target, panelWidth, 0);
    if (runs->count == panelWidth && strides[1] == 1)
      std::memcpy(target, source + runs->offset, panelWidth * sizeof(float));
    else
      for (const Run *run = runs; run != end; ++run)
        copyRun(source + run->offset, strides[1], run->count,
                target + run->column);

    if (++x < taps[1])
      continue;
    x = 0;
    if (++y == taps[0]) {
      y = 0;
      ++channel;
    }
  }
}

extern "C" void weftConvolution(const ConvolutionArguments *arguments,
                                Worker *worker) {
  const ConvolutionArguments &a = *arguments;
  auto [groups, outputs, depth] = a.filter.sizes;
  const View<char, 3> &result = a.getOperands()[a.operandCount - 1].view;
  int64_t images = result.sizes[0] * groups, windows = result.sizes[2];
  // Each tile packs its windows anew, so it takes as much of the filter as
  // stays in L2.
  constexpr int64_t cachedDepth = 512;
  static_assert(cachedDepth <= sliceDepth);
  Tiling tiling(
      outputs, windows, divideUp(worker->most, std::max<int64_t>(images, 1)),
      tileRows * cachedDepth / std::clamp<int64_t>(depth, 1, cachedDepth));
  for (Tasks tasks(*worker, images * tiling.getCount()); tasks.take();) {
    int64_t image = tasks.current / tiling.getCount(), row = image / groups,
            group = image % groups;
    Patches patches = {{a.input.at(row, group * a.input.sizes[1] / groups),
                        {},
                        {a.input.strides[1], a.input.strides[2], 1}},
                       a.taps,
                       a.strides,
                       a.dilations,
                       a.across,
                       windows};
    Product operands = {
        {a.filter.at(group), {outputs, depth}, {a.filter.strides[1], 1}},
        {WeightFormat::Strided, {}, 0, {}},
        nullptr};
    Tile tile = tiling.getTile(tasks.current % tiling.getCount());
    TileProduct product;
    product.start(operands, tile, worker->scratch, &patches);
    EpilogueOperand matrices[mostEpilogueOperands];
    for (int64_t i = 0; i < a.operandCount; ++i) {
      const auto &[view, bytes] = a.getOperands()[i];
      matrices[i] = {{view.at(row * bytes, group * outputs * bytes),
                      {outputs, windows},
                      {view.strides[1], view.strides[2]}},
                     bytes};
    }
    Epilogue{a.epilogue, matrices, a.operandCount}.finish(&product, 1, tile);
  }
}
