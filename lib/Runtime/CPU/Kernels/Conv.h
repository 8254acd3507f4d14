//===- Conv.h - What the kernels for convolutions share ---------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_KERNELS_CONV_H
#define WEFT_LIB_RUNTIME_CPU_KERNELS_CONV_H

#include "Epilogue.h"
#include "Patches.h"

namespace mlir::weft::runtime {

struct ImageOperand {
  /// [batch, outputs, windows].
  View<char, 3> view;
  int64_t elementBytes;
};

/// The epilogue's other operands follow, and then its result.
template <typename Element>
struct ConvolutionArguments {
  const ImageOperand *getOperands() const {
    return reinterpret_cast<const ImageOperand *>(this + 1);
  }

  /// These take the number of a group among those of the whole batch.
  Patches<Element> getPatches(int64_t image) const {
    int64_t groups = filter.sizes[0], channels = input.sizes[1] / groups;
    return {{input.at(image / groups, image % groups * channels),
             {channels, input.sizes[2], input.sizes[3]},
             {input.strides[1], input.strides[2], 1}},
            taps,
            strides,
            dilations,
            across};
  }
  Epilogue getEpilogue(int64_t image, EpilogueOperand *matrices) const {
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

  int64_t countWindows() const {
    return getOperands()[operandCount - 1].view.sizes[2];
  }
  int64_t countImages() const { return input.sizes[0] * filter.sizes[0]; }

  /// Calls `visit(image, tile)` for this worker's tiles of `columns` columns.
  template <typename Visitor>
  void forEachTile(Worker &worker, int64_t columns, int64_t mostRows,
                   Visitor visit) const {
    int64_t images = countImages();
    Tiling tiling(filter.sizes[1], columns,
                  divideUp(worker.most, std::max<int64_t>(images, 1)),
                  mostRows);
    for (Tasks tasks(worker, images * tiling.getCount()); tasks.take();)
      visit(tasks.current / tiling.getCount(),
            tiling.getEvenTile(tasks.current % tiling.getCount()));
  }

  Kernel epilogue;
  int64_t operandCount;
  /// [batch, channels, height, width], with dense rows.
  View<const Element, 4> input;
  /// [groups, outputs of a group, depth]. It is dense, or packed as its kernel
  /// says.
  View<const Element, 3> filter;
  int64_t taps[2], strides[2], dilations[2], across;
};

/// Multiplies a block of a filter's rows with the panels of a tile's `columns`.
/// They share what there is to fetch, which is all of the next block.
template <typename Panel>
void multiplyPanels(PanelProduct block, int64_t rows, int64_t columns,
                    const float *nextBlock, Lines lines = {}) {
  constexpr int64_t stepDepths = 4;
  int64_t panels = divideUp(columns, panelWidth);
  block.ahead = {reinterpret_cast<const char *>(nextBlock),
                 divideUp(blockRows * floatBytes, panels)};
  for (; panels > 0; --panels, columns -= panelWidth) {
    block.ahead.lines = {lines.next,
                         lines.next + divideUp(lines.end - lines.next, panels)};
    lines.next = block.ahead.lines.end;
    block.ahead.lines.fetchAllBut(block.depth / stepDepths);
    if (!multiplyPartOfPanel<Panel, Fetch::Next>(block, rows, columns))
      multiplyFewRows<Panel, Fetch::Next>(block, rows);
    block.panel =
        static_cast<const float *>(block.panel) + getPanelStride(block.depth);
    block.result += panelWidth;
    block.ahead.next += block.depth * block.ahead.step;
  }
}

/// Computes one output for `count` adjacent windows, from the one at `first`
/// on.
void convolveRow(const Patches<float> &patches, const float *filter,
                 const float *first, int64_t count, float *target);

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_KERNELS_CONV_H
