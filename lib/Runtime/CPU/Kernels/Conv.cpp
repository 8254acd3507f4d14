//===- Conv.cpp - Convolutions as products --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The filter multiplies a matrix of the image's windows. Only the slice of that
// matrix that a tile needs ever exists. A group with few outputs, as in a
// depthwise convolution, would not repay the copy, and reads the image itself.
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

  /// These take the number of a group among those of the whole batch.
  Patches getPatches(int64_t image) const;
  Epilogue getEpilogue(int64_t image, EpilogueOperand *matrices) const;
  int64_t countWindows() const {
    return getOperands()[operandCount - 1].view.sizes[2];
  }
  int64_t countImages() const { return input.sizes[0] * filter.sizes[0]; }

  Kernel epilogue;
  int64_t operandCount;
  /// [batch, channels, height, width], with dense rows.
  View<const float, 4> input;
  /// [groups, outputs of a group, depth].
  View<const float, 3> filter;
  int64_t taps[2], strides[2], dilations[2], across;
};

/// At most a vector of neighbouring windows in one row of the image.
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

/// A `Stride` of 0 stands for any other than 1 and 2.
template <int Stride>
static void packRuns(const Patches &p, const Run *runs, const Run *end,
                     int64_t begin, int64_t count, float *target) {
  const View<const float, 3> image = p.image;
  int64_t height = p.taps[0], width = p.taps[1], stride = p.strides[1],
          down = p.dilations[0] * image.strides[1], right = p.dilations[1];
  // Whole vectors are copied, and later ones overwrite what is too much. So
  // they read past a run, which near the image's end they must not.
  const float *last =
      image.at(image.sizes[0] - 1, image.sizes[1] - 1, image.sizes[2] - 1);
  int64_t reach = 0;
  for (const Run *run = runs; run != end; ++run)
    reach = std::max(reach, run->offset + lanes * Stride);
  // Channels lie too far apart for the hardware to fetch them ahead.
  int64_t ahead = 4 * image.strides[0];

  int64_t x = begin % width, y = begin / width % height;
  const float *channel = image.at(begin / width / height);
  for (int64_t k = 0; k < count; ++k, target += panelWidth) {
    const float *source = channel + y * down + x * right;
    if (Stride != 0 && last - source >= reach) {
      for (const Run *run = runs; run != end; ++run) {
        const float *first = source + run->offset;
        for (int i = 1; i <= Stride; ++i)
          __builtin_prefetch(first + ahead + i * lanes - 1);
        store(target + run->column,
              Stride == 1
                  ? load(first)
                  : loadEven(first, std::make_integer_sequence<int, lanes>()));
      }
      __builtin_prefetch(source + runs->offset + ahead);
    } else {
      for (const Run *run = runs; run != end; ++run)
        for (int64_t i = 0; i < run->count; ++i)
          target[run->column + i] = source[run->offset + i * stride];
    }

    if (++x < width)
      continue;
    x = 0;
    if (++y == height) {
      y = 0;
      channel += image.strides[0];
    }
  }
}

void Patches::pack(int64_t begin, int64_t count, int64_t column,
                   float *target) const {
  Run runs[panelWidth], *end = runs;
  int64_t columns = std::min(panelWidth, windows - column);
  for (int64_t done = 0; done < columns; done += end++->count) {
    int64_t y = (column + done) / across, x = (column + done) % across;
    *end = {done, std::min({across - x, columns - done, int64_t(lanes)}),
            y * strides[0] * image.strides[1] + x * strides[1]};
  }
  if (columns < panelWidth)
    std::fill_n(target, count * panelWidth, 0);
  if (count > 0 && columns > 0)
    (strides[1] == 1   ? packRuns<1>
     : strides[1] == 2 ? packRuns<2>
                       : packRuns<0>)(*this, runs, end, begin, count, target);
}

Patches ConvolutionArguments::getPatches(int64_t image) const {
  int64_t groups = filter.sizes[0], channels = input.sizes[1] / groups;
  return {{input.at(image / groups, image % groups * channels),
           {channels, input.sizes[2], input.sizes[3]},
           {input.strides[1], input.strides[2], 1}},
          taps,
          strides,
          dilations,
          across,
          countWindows()};
}

Epilogue ConvolutionArguments::getEpilogue(int64_t image,
                                           EpilogueOperand *matrices) const {
  int64_t groups = filter.sizes[0], outputs = filter.sizes[1];
  for (int64_t i = 0; i < operandCount; ++i) {
    const auto &[view, bytes] = getOperands()[i];
    matrices[i] = {
        {view.at(image / groups * bytes, image % groups * outputs * bytes),
         {outputs, countWindows()},
         {view.strides[1], view.strides[2]}},
        bytes};
  }
  return {epilogue, matrices, operandCount};
}

static void convolveAsProduct(const ConvolutionArguments &a, Worker &worker) {
  auto [groups, outputs, depth] = a.filter.sizes;
  int64_t images = a.countImages();
  // Each tile packs its windows anew, so it takes as much of the filter as
  // stays in L2.
  constexpr int64_t cachedDepth = 512;
  static_assert(cachedDepth <= sliceDepth);
  Tiling tiling(outputs, a.countWindows(),
                divideUp(worker.most, std::max<int64_t>(images, 1)),
                tileRows * cachedDepth /
                    std::clamp<int64_t>(depth, 1, cachedDepth));
  for (Tasks tasks(worker, images * tiling.getCount()); tasks.take();) {
    int64_t image = tasks.current / tiling.getCount();
    Patches patches = a.getPatches(image);
    Product operands = {{a.filter.at(image % groups),
                         {outputs, depth},
                         {a.filter.strides[1], 1}},
                        {WeightFormat::Strided, {}, 0, {}},
                        nullptr};
    Tile tile = tiling.getTile(tasks.current % tiling.getCount());
    TileProduct product;
    product.start(operands, tile, worker.scratch, &patches);
    EpilogueOperand matrices[mostEpilogueOperands];
    a.getEpilogue(image, matrices).finish(&product, 1, tile);
  }
}

/// Sums `Count` vectors of the windows from `first` on, or one window if `Sum`
/// is a float.
template <int Stride, int Count, typename Sum = Floats>
static void sumWindows(const Patches &p, const float *filter,
                       const float *first, float *target) {
  auto read = [](const float *tap) {
    if constexpr (Stride == 2 && std::is_same_v<Sum, Floats>)
      return loadEven(tap, std::make_integer_sequence<int, lanes>());
    else
      return load<Sum>(tap);
  };
  Sum sums[Count] = {};
  for (int64_t channel = 0; channel < p.image.sizes[0]; ++channel) {
    for (int64_t y = 0; y < p.taps[0]; ++y) {
      const float *tap = first + channel * p.image.strides[0] +
                         y * p.dilations[0] * p.image.strides[1];
#pragma nounroll
      for (int64_t x = 0; x < p.taps[1]; ++x, ++filter, tap += p.dilations[1])
        for (int i = 0; i < Count; ++i)
          sums[i] += *filter * read(tap + i * lanes * Stride);
    }
  }
  std::memcpy(target, sums, sizeof(sums));
}

/// Computes `count` windows that lie side by side, from the one numbered `done`
/// on. The last vectors overlap those before them.
template <int Stride, int Count = 8>
static void convolveLine(const Patches &p, const float *filter,
                         const float *first, int64_t count, float *target,
                         int64_t done = 0) {
  constexpr int64_t block = Count * lanes;
  for (; count >= block && count - done > Count / 2 * lanes; done += block) {
    int64_t start = std::min(done, count - block);
    sumWindows<Stride, Count>(p, filter, first + start * Stride,
                              target + start);
  }
  if constexpr (Count > 1)
    convolveLine<Stride, Count / 2>(p, filter, first, count, target, done);
  else
    for (; done < count; ++done)
      sumWindows<Stride, 1, float>(p, filter, first + done * Stride,
                                   target + done);
}

template <int Stride>
static void convolveDirectly(const ConvolutionArguments &a, Worker &worker) {
  // A piece is some whole rows of windows, or a part of one.
  constexpr int64_t pieceWindows = 2048;
  int64_t across = a.across, down = a.countWindows() / across,
          pitch = a.input.strides[2];
  // Short rows are computed as one line, with the gaps between them.
  bool joinsRows = a.strides[0] == a.strides[1] && pitch >= across &&
                   pitch < across + 2 * lanes;
  int64_t rows =
              std::max<int64_t>(pieceWindows / (joinsRows ? pitch : across), 1),
          parts = divideUp(across, pieceWindows),
          pieces = divideUp(down, rows) * parts;
  for (Tasks tasks(worker, a.countImages() * pieces); tasks.take();) {
    int64_t image = tasks.current / pieces, piece = tasks.current % pieces;
    int64_t top = piece / parts * rows, height = std::min(rows, down - top),
            left = piece % parts * pieceWindows,
            width = std::min(pieceWindows, across - left);
    Patches patches = a.getPatches(image);
    EpilogueOperand matrices[mostEpilogueOperands];
    Epilogue epilogue = a.getEpilogue(image, matrices);
    auto findRow = [&](int64_t y) {
      return patches.image.at(0, (top + y) * a.strides[0], left * a.strides[1]);
    };
    float *sums = worker.scratch;
    for (int64_t output = 0; output < a.filter.sizes[1]; ++output) {
      const float *filter = a.filter.at(image % a.filter.sizes[0], output);
      if (joinsRows)
        convolveLine<Stride>(patches, filter, findRow(0),
                             (height - 1) * pitch + width, sums);
      for (int64_t y = 0; y < height; ++y) {
        if (joinsRows)
          std::memmove(sums + y * width, sums + y * pitch, width * floatBytes);
        else
          convolveLine<Stride>(patches, filter, findRow(y), width,
                               sums + y * width);
      }
      View<char, 2> views[1 + mostEpilogueOperands] = {
          {reinterpret_cast<char *>(sums), {1, height * width}, {0, 1}}};
      epilogue.apply(views, 1,
                     {output, 1, top * across + left, height * width});
    }
  }
}

extern "C" void weftConvolution(const ConvolutionArguments *arguments,
                                Worker *worker) {
  constexpr int64_t fewOutputs = 3;
  const ConvolutionArguments &a = *arguments;
  if (a.filter.sizes[1] <= fewOutputs && a.strides[1] <= 2 &&
      a.countWindows() > 0)
    return (a.strides[1] == 1 ? convolveDirectly<1>
                              : convolveDirectly<2>)(a, *worker);
  convolveAsProduct(a, *worker);
}
