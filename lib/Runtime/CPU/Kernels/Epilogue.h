//===- Epilogue.h - What follows a product ----------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_EPILOGUE_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_EPILOGUE_H

#include "Tile.h"

namespace mlir::weft::runtime {

struct EpilogueOperand {
  View<char, 2> view;
  int64_t elementBytes;
};

/// Generated code that turns a few rows of sums into the result, while they are
/// still in the worker's cache.
struct Epilogue {
  /// Completes the products of `tile`, which have been started.
  void finish(TileProduct *products, int64_t productCount,
              const Tile &tile) const {
    for (int64_t row = 0; row < tile.rows; row += blockRows) {
      Tile block = tile.getBlock(row);
      const char *lines[mostLines];
      Lines wanted = {lines, listLines(block, lines)};
      View<char, 2> views[mostFusedProducts + mostEpilogueOperands];
      View<char, 2> *view = views;
      for (int64_t i = 0; i < productCount; ++i)
        *view++ = {reinterpret_cast<char *>(
                       products[i].finish(row, i == 0 ? wanted : Lines())),
                   {block.rows, block.columns},
                   {tileStride, 1}};
      apply(views, productCount, block);
    }
  }

  /// Takes the sums of one product, whose rows are `stride` apart.
  void apply(float *sums, int64_t stride, const Tile &block) const {
    View<char, 2> views[1 + mostEpilogueOperands];
    views[0] = {reinterpret_cast<char *>(sums),
                {block.rows, block.columns},
                {stride, 1}};
    apply(views, 1, block);
  }

  /// `views` starts with the sums of `block`, and has room for the operands.
  void apply(View<char, 2> *views, int64_t productCount,
             const Tile &block) const {
    for (int64_t i = 0; i < operandCount; ++i) {
      const auto &[whole, bytes] = operands[i];
      views[productCount + i] = {
          whole.at(block.row * bytes, block.column * bytes),
          {block.rows, block.columns},
          {whole.strides[0], whole.strides[1]}};
    }
    Worker alone = {0, 1, 1, nullptr, nullptr};
    formula(reinterpret_cast<const int64_t *>(views), &alone);
  }

  static constexpr int64_t mostLines =
      mostEpilogueOperands * blockRows * tileColumns * sizeof(double) / 64;

  /// The rows of a tile are too short for the hardware to fetch them ahead.
  /// Returns the end of the list.
  const char **listLines(const Tile &block, const char **lines) const {
    for (int64_t i = 0; i < operandCount; ++i) {
      const auto &[view, bytes] = operands[i];
      if (view.strides[0] == 0 || view.strides[1] != 1)
        continue;
      const char *start = view.at(block.row * bytes, block.column * bytes);
      int64_t length = block.columns * bytes, stride = view.strides[0] * bytes;
      for (int64_t row = 0; row < block.rows; ++row, start += stride)
#pragma nounroll
        for (int64_t line = 0; line < length; line += 64)
          *lines++ = start + line;
    }
    return lines;
  }

  Kernel formula;
  /// What the formula reads besides the products, and then its result.
  const EpilogueOperand *operands;
  int64_t operandCount;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_EPILOGUE_H
