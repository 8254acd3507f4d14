//===- DirectConv.cpp - Convolutions that read the image itself -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A group with few outputs, as in a depthwise convolution, would not repay the
// copy of its windows that a product needs.
//
//===----------------------------------------------------------------------===//

#include "Conv.h"

using namespace mlir::weft::runtime;

/// Sums `Count` vectors of the windows from `first` on, or one window if `Sum`
/// is a float.
template <int Stride, int Count, typename Sum = Floats>
static void sumWindows(const Patches<float> &p, const float *filter,
                       const float *first, float *target) {
  auto read = [](const float *tap) {
    if constexpr (std::is_same_v<Sum, Floats>)
      return loadStrided<Stride>(tap);
    else
      return *tap;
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
static void convolveLine(const Patches<float> &p, const float *filter,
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
static void convolveDirectly(const ConvolutionArguments<float> &a,
                             Worker &worker) {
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
    Patches<float> patches = a.getPatches(image);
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
      epilogue.apply(sums, 0, {output, 1, top * across + left, height * width});
    }
  }
}

void mlir::weft::runtime::convolveRow(const Patches<float> &patches,
                                      const float *filter, const float *first,
                                      int64_t count, float *target) {
  convolveLine<1>(patches, filter, first, count, target);
}

/// The stride along a row is 1 or 2.
extern "C" void
weftConvolutionDirect(const ConvolutionArguments<float> *arguments,
                      Worker *worker) {
  if (arguments->countWindows() > 0)
    (arguments->strides[1] == 1 ? convolveDirectly<1>
                                : convolveDirectly<2>)(*arguments, *worker);
}
