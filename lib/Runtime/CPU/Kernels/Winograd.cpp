//===- Winograd.cpp - 3 x 3 convolutions with fewer products --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Winograd's F(2 x 2, 3 x 3), after Lavin and Gray, computes a square of four
// adjacent outputs with 16 products for each channel instead of 36. Along one
// axis, with inputs d and taps g:
//
//   m0 = (d0 - d2) g0        m1 = (d1 + d2) (g0 + g1 + g2) / 2
//   m3 = (d1 - d3) g2        m2 = (d2 - d1) (g0 - g1 + g2) / 2
//   y0 = m0 + m1 + m2        y1 = m1 - m2 - m3
//
// Larger squares would save more, but an output would then take rounding errors
// from inputs outside its window.
//
//===----------------------------------------------------------------------===//

#include "Conv.h"
#include "Transpose.h"

using namespace mlir::weft::runtime;

/// How many taps and products there are along an axis.
static constexpr int taps = 3, terms = 4;
/// With these limits, a tile's panels and outputs stay in L2.
static constexpr int64_t sliceChannels = 128, mostRows = 32 * blockRows;
/// An output channel has two rows of the image, with two numbers for a square.
static constexpr int64_t lineStride = 2 * tileColumns,
                         outputStride = 2 * lineStride + panelWidth;

namespace {
/// A tile whose columns are squares of outputs, of one image.
class SquareTile {
public:
  SquareTile(const ConvolutionArguments<float> &a, int64_t image,
             const Tile &tile, float *scratch)
      : a(a), windows(a.getPatches(image)),
        epilogue(a.getEpilogue(image, matrices)), tile(tile),
        channels(a.input.sizes[1]), sums(scratch),
        outputs(sums + terms * blockRows * tileStride),
        panels(outputs + mostRows * outputStride) {}

  void compute();

private:
  static constexpr int64_t termStride =
      tileColumns / panelWidth * getPanelStride(sliceChannels);

  static_assert(terms * (blockRows * tileStride + termStride) +
                    mostRows * outputStride <=
                scratchFloats);

  const float *findFilter(int down, int right, int64_t output,
                          int64_t channel) const {
    int64_t blocks = divideUp(a.filter.sizes[1], blockRows),
            block = (down * terms + right) * blocks + output / blockRows;
    return a.filter.data + (block * channels + channel) * blockRows +
           output % blockRows;
  }
  const float *findTaps(int64_t output) const {
    return findFilter(terms, 0, 0, 0) + output * channels * taps * taps;
  }

  void pack(int down, int64_t begin, int64_t count);
  void accumulate(int down, int64_t row, int64_t rows);
  void finish(int64_t row);

  const ConvolutionArguments<float> &a;
  Patches<float> windows;
  EpilogueOperand matrices[mostEpilogueOperands];
  Epilogue epilogue;
  Tile tile;
  int64_t channels;
  float *sums, *outputs, *panels;
};
} // namespace

template <int First, int... Lanes>
static Floats takeEveryOther(Floats low, Floats high,
                             std::integer_sequence<int, Lanes...>) {
  return __builtin_shufflevector(low, high, (First + 2 * Lanes)...);
}

/// Writes the inputs' factors of the four products that are `down` along the
/// height.
void SquareTile::pack(int down, int64_t begin, int64_t count) {
  static constexpr int64_t squareStrides[] = {2, 2};
  Patches<float> squares = windows;
  squares.strides = squareStrides;
  squares.across = divideUp(a.across, 2);
  Run runs[tileColumns], *end = squares.listRuns(tile, count, runs);
  for (int right = 0; right < terms; ++right)
    clearLastPanel(tile, count, panels + right * termStride);

  // Inputs beyond the image's edge go only into outputs that are dropped, so
  // any number will do for them.
  constexpr int64_t reach = 2 * lanes + 2;
  const float *limit = windows.getLast() + 1;
  auto keepWithin = [&](const float *source, float *copy) -> const float * {
    if (limit - source >= reach)
      return source;
    std::fill_n(copy, reach, 0);
    std::copy(std::min(source, limit), limit, copy);
    return copy;
  };
  static constexpr int firstRows[] = {0, 1, 2, 1}, secondRows[] = {2, 2, 1, 3};
  float sign = down == 1 ? 1 : -1, copies[2][reach];
  int64_t ahead = 4 * windows.image.strides[0];
  for (int64_t k = 0; k < count; ++k) {
    const float *firstRow = windows.image.at(begin + k, firstRows[down]),
                *secondRow = windows.image.at(begin + k, secondRows[down]);
    for (const Run *run = runs; run != end; ++run) {
      const float *first = keepWithin(firstRow + run->offset, copies[0]),
                  *second = keepWithin(secondRow + run->offset, copies[1]);
      auto read = [&](int64_t x) {
        return load(first + x) + sign * load(second + x);
      };
      for (int64_t x = 0; x < 2 * lanes; x += lineFloats) {
        __builtin_prefetch(first + ahead + x + lineFloats);
        __builtin_prefetch(second + ahead + x + lineFloats);
      }
      constexpr auto all = std::make_integer_sequence<int, lanes>();
      Floats d0 = takeEveryOther<0>(read(0), read(lanes), all),
             d1 = takeEveryOther<1>(read(0), read(lanes), all),
             d2 = takeEveryOther<0>(read(2), read(lanes + 2), all),
             d3 = takeEveryOther<1>(read(2), read(lanes + 2), all);
      float *target = panels + k * panelWidth + run->place;
      store(target, d0 - d2);
      store(target + termStride, d1 + d2);
      store(target + 2 * termStride, d2 - d1);
      store(target + 3 * termStride, d1 - d3);
    }
  }
}

/// Adds a block's four products to the outputs that they go into.
void SquareTile::accumulate(int down, int64_t row, int64_t rows) {
  float sign = down == 1 ? 1 : -1;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t column = 0; column < tile.columns; column += lanes) {
      auto m = [&](int right) {
        return load(sums + (right * blockRows + i) * tileStride + column);
      };
      constexpr auto all = std::make_integer_sequence<int, lanes>();
      Floats y0 = m(0) + m(1) + m(2), y1 = m(1) - m(2) - m(3);
      float *upper = outputs + (row + i) * outputStride + 2 * column;
      for (Floats half :
           {interleave<0>(y0, y1, all), interleave<1>(y0, y1, all)}) {
        if (down != 3)
          store(upper, load(upper) + half);
        if (down != 0)
          store(upper + lineStride, load(upper + lineStride) + sign * half);
        upper += lanes;
      }
    }
  }
}

static bool areFinite(const float *numbers, int64_t count) {
  int faults = 0;
  for (int64_t i = 0; i < count; ++i)
    faults |= !std::isfinite(numbers[i]);
  return !faults;
}

/// Gives a block's outputs to the epilogue, a part of an image's row at a time.
void SquareTile::finish(int64_t row) {
  Tile block = tile.getBlock(row);
  int64_t across = divideUp(a.across, 2), height = a.countWindows() / a.across;
  for (int64_t done = 0, squares; done < tile.columns; done += squares) {
    int64_t top = (tile.column + done) / across * 2,
            x = (tile.column + done) % across * 2;
    squares = std::min(across - x / 2, tile.columns - done);
    block.columns = std::min(2 * squares, a.across - x);
    for (int64_t y = top; y < std::min(top + 2, height); ++y) {
      float *line =
          outputs + row * outputStride + (y - top) * lineStride + 2 * done;
      // Infinities cancel, and huge inputs overflow, where the source's do not.
      for (int64_t i = 0; i < block.rows; ++i)
        if (!areFinite(line + i * outputStride, block.columns))
          convolveRow(windows, findTaps(block.row + i),
                      windows.image.at(0, y, x), block.columns,
                      line + i * outputStride);
      block.column = y * a.across + x;
      epilogue.apply(line, outputStride, block);
    }
  }
}

void SquareTile::compute() {
  std::fill_n(outputs, tile.rows * outputStride, 0);
  int64_t step = divideUp(channels, divideUp(channels, sliceChannels));
  for (int64_t begin = 0; begin < channels; begin += step) {
    int64_t count = std::min(step, channels - begin);
    for (int down = 0; down < terms; ++down) {
      pack(down, begin, count);
      for (int64_t row = 0; row < tile.rows; row += blockRows) {
        Tile block = tile.getBlock(row);
        for (int right = 0; right < terms; ++right) {
          const float *left = findFilter(down, right, block.row, begin);
          multiplyPanels<InterleavedLeftPanel>(
              {left, channels, 1, count, panels + right * termStride,
               sums + right * blockRows * tileStride, tileStride, false},
              block.rows, block.columns, left + blockRows * channels);
        }
        accumulate(down, row, block.rows);
        if (down == terms - 1 && begin + count == channels)
          finish(row);
      }
    }
  }
}

/// There is one group, and neither a stride nor a dilation. The filter holds
/// the taps' factors, as [4, 4, blocks, channels, rows of a block], and then
/// the taps themselves.
extern "C" void
weftConvolutionWinograd(const ConvolutionArguments<float> *arguments,
                        Worker *worker) {
  const ConvolutionArguments<float> &a = *arguments;
  if (a.countWindows() == 0)
    return;
  int64_t squares =
      divideUp(a.across, 2) * divideUp(a.countWindows() / a.across, 2);
  a.forEachTile(*worker, squares, mostRows,
                [&](int64_t image, const Tile &tile) {
                  SquareTile(a, image, tile, worker->scratch).compute();
                });
}
