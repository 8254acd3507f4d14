//===- Patches.h - An image's windows as a matrix ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_PATCHES_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_PATCHES_H

#include "Tile.h"
#include <array>
#include <utility>

namespace mlir::weft::runtime {

/// Returns every other float from `source` on, and reads none beyond the last.
template <int... Lanes>
Floats loadEven(const float *source, std::integer_sequence<int, Lanes...>) {
  return __builtin_shufflevector(load(source), load(source + lanes - 1),
                                 (2 * Lanes + (2 * Lanes >= lanes))...);
}

/// Returns a vector of the elements that lie `Stride` apart, which is 1 or 2.
template <int Stride>
Floats loadStrided(const float *source) {
  return Stride == 1
             ? load(source)
             : loadEven(source, std::make_integer_sequence<int, lanes>());
}

template <int Stride>
Ints loadStrided(const uint16_t *source) {
  using Shorts = uint16_t __attribute__((ext_vector_type(lanes)));
  return Stride == 1 ? __builtin_convertvector(load<Shorts>(source), Ints)
                     : load<Ints>(source) & 0xffff;
}

/// At most a vector of neighbouring windows in one row of the image. `place` is
/// the first one's among the panels, and `offset` its corner's in the image.
struct Run {
  int64_t place, count, offset;
};

/// Returns how far apart a tile's panels of `count` rows lie. Runs are written
/// as whole vectors, so each panel has a spare row.
constexpr int64_t getPanelStride(int64_t count) {
  return (count + 1) * panelWidth;
}

/// What earlier kernels left in unused columns could be slow to multiply.
inline void clearLastPanel(const Tile &tile, int64_t count, float *panels) {
  if (tile.columns % panelWidth != 0)
    std::memset(panels + tile.columns / panelWidth * getPanelStride(count), 0,
                count * panelWidth * floatBytes);
}

/// A right matrix that has one window of an image in each column. Its rows hold
/// 32-bit words, so two adjacent depths share one if `Element` has 16 bits.
template <typename Element>
struct Patches {
  static constexpr int64_t wordDepths = floatBytes / sizeof(Element);

  const Element *getLast() const {
    return image.at(image.sizes[0] - 1, image.sizes[1] - 1, image.sizes[2] - 1);
  }

  /// Cuts the tile's columns into runs, for panels of `count` rows. Returns the
  /// end of the list.
  Run *listRuns(const Tile &tile, int64_t count, Run *runs) const {
    for (int64_t done = 0; done < tile.columns; done += runs++->count) {
      int64_t y = (tile.column + done) / across,
              x = (tile.column + done) % across, column = done % panelWidth;
      *runs = {done / panelWidth * getPanelStride(count) + column,
               std::min({across - x, tile.columns - done, panelWidth - column,
                         lanes}),
               y * strides[0] * image.strides[1] + x * strides[1]};
    }
    return runs;
  }

  /// Copies `count` rows from `begin` on into panels, for the tile's columns.
  void pack(int64_t begin, int64_t count, const Tile &tile,
            float *target) const {
    Run runs[tileColumns], *end = listRuns(tile, count, runs);
    clearLastPanel(tile, count, target);
    if (strides[1] == 1)
      packRuns<1>(runs, end, begin, count, target);
    else if (strides[1] == 2)
      packRuns<2>(runs, end, begin, count, target);
    else
      packRuns<0>(runs, end, begin, count, target);
  }

  /// [channels, height, width].
  View<const Element, 3> image;
  const int64_t *taps, *strides, *dilations;
  /// How many windows there are in a row of the image.
  int64_t across;

private:
  /// Walks through the elements of the first window.
  struct Cursor {
    Cursor(const Patches &p, int64_t depth)
        : height(p.taps[0]), width(p.taps[1]), x(depth % width),
          y(depth / width % height), right(p.dilations[1]),
          down(p.dilations[0] * p.image.strides[1]), deeper(p.image.strides[0]),
          channel(p.image.at(depth / width / height)) {}

    const Element *take() {
      const Element *tap = channel + y * down + x * right;
      if (++x == width) {
        x = 0;
        if (++y == height) {
          y = 0;
          channel += deeper;
        }
      }
      return tap;
    }

    int64_t height, width, x, y, right, down, deeper;
    const Element *channel;
  };

  /// A `Stride` of 0 stands for any other than 1 and 2.
  template <int Stride>
  void packRuns(const Run *runs, const Run *end, int64_t begin, int64_t count,
                float *target) const {
    // Whole vectors are copied, and later ones overwrite what is too much. So
    // they read past a run, which near the image's end they must not.
    const Element *last = getLast();
    int64_t reach = 0, stride = strides[1];
    for (const Run *run = runs; run != end; ++run)
      reach = std::max(reach, run->offset + lanes * Stride);
    // Channels lie too far apart for the hardware to fetch them ahead.
    int64_t ahead = 4 * wordDepths * image.strides[0];

    Cursor cursor(*this, begin * wordDepths);
    for (int64_t k = 0; k < count; ++k, target += panelWidth) {
      std::array<const Element *, wordDepths> sources;
      for (const Element *&source : sources)
        source = cursor.take();
      if (Stride == 0 || last - sources.front() < reach ||
          last - sources.back() < reach) {
        for (const Run *run = runs; run != end; ++run)
          for (int64_t i = 0; i < run->count * wordDepths; ++i)
            reinterpret_cast<Element *>(target + run->place)[i] =
                sources[i % wordDepths][run->offset + i / wordDepths * stride];
        continue;
      }
      for (const Run *run = runs; run != end; ++run) {
        for (const Element *source : sources)
          for (int i = 1; i <= Stride; ++i)
            __builtin_prefetch(source + run->offset + ahead + i * lanes - 1);
        auto words = loadStrided<Stride>(sources.front() + run->offset);
        if constexpr (wordDepths == 2)
          words |= loadStrided<Stride>(sources.back() + run->offset) << 16;
        store(target + run->place, __builtin_bit_cast(Floats, words));
      }
      __builtin_prefetch(sources.front() + runs->offset + ahead);
    }
  }
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_PATCHES_H
