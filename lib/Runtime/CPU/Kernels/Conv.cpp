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

#include "Conv.h"

using namespace mlir::weft::runtime;

/// `depth` counts 32-bit words.
template <typename Panel, typename Element>
static void convolveTile(const ConvolutionArguments<Element> &a, int64_t depth,
                         int64_t image, const Tile &tile, float *scratch) {
  constexpr bool isPacked = std::is_same_v<Panel, InterleavedLeftPanel>;
  int64_t outputs = a.filter.sizes[1],
          groupRows =
              isPacked ? divideUp(outputs, blockRows) * blockRows : outputs;
  const float *filter = reinterpret_cast<const float *>(a.filter.data) +
                        image % a.filter.sizes[0] * groupRows * depth;
  EpilogueOperand matrices[mostEpilogueOperands];
  Epilogue epilogue = a.getEpilogue(image, matrices);
  float *panels = scratch + tileRows * tileStride;
  int64_t step = divideUp(depth, divideUp(depth, sliceDepth));
  for (int64_t begin = 0; begin < depth; begin += step) {
    int64_t count = std::min(step, depth - begin);
    bool isLast = begin + count == depth;
    a.getPatches(image).pack(begin, count, tile, panels);
    for (int64_t row = 0; row < tile.rows; row += blockRows) {
      Tile block = tile.getBlock(row);
      const float *left =
          filter + block.row * depth + begin * (isPacked ? blockRows : 1);
      // Only sums that a later slice adds to need places of their own.
      float *sums = scratch + (step < depth ? row * tileStride : 0);
      const char *lines[Epilogue::mostLines];
      multiplyPanels<Panel>(
          {left, depth, 1, count, panels, sums, tileStride, begin > 0},
          block.rows, block.columns, left + blockRows * depth,
          {lines, isLast ? epilogue.listLines(block, lines) : lines});
      if (isLast)
        epilogue.apply(sums, tileStride, block);
    }
  }
}

template <typename Panel, typename Element>
static void convolveAsProduct(const ConvolutionArguments<Element> &a,
                              Worker &worker) {
  int64_t depth = a.filter.sizes[2] / Patches<Element>::wordDepths;
  // Each tile packs its windows anew, so it takes as much of the filter as
  // stays in L2.
  constexpr int64_t cachedDepth = 512;
  static_assert(cachedDepth <= sliceDepth);
  a.forEachTile(worker, a.countWindows(),
                tileRows * cachedDepth / std::min(depth, cachedDepth),
                [&](int64_t image, const Tile &tile) {
                  convolveTile<Panel>(a, depth, image, tile, worker.scratch);
                });
}

extern "C" {
void weftConvolution(const ConvolutionArguments<float> *arguments,
                     Worker *worker) {
  convolveAsProduct<F32Panel>(*arguments, *worker);
}

/// Each group's filter is [blocks, depth, rows of a block].
void weftConvolutionPacked(const ConvolutionArguments<float> *arguments,
                           Worker *worker) {
  convolveAsProduct<InterleavedLeftPanel>(*arguments, *worker);
}

/// These take signed 16-bit integers to an even depth, and give the epilogue
/// sums in i32.
void weftConvolutionI16(const ConvolutionArguments<uint16_t> *arguments,
                        Worker *worker) {
  convolveAsProduct<I16PairPanel<Dot::General>>(*arguments, *worker);
}

void weftConvolutionI16Dot(const ConvolutionArguments<uint16_t> *arguments,
                           Worker *worker) {
  convolveAsProduct<I16PairPanel<Dot::Native>>(*arguments, *worker);
}
}
