//===- Packing.cpp - Weights in the order that kernels read them ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Packing.h"

#include "weft/Dialect/Ops.h"
#include "weft/Support/Mappings.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using runtime::WeightFormat;

namespace {
/// Strides count bytes.
struct Matrix {
  const char *start;
  int64_t depth, columns, depthStride, columnStride;
};
} // namespace

WeightFormat cpu::getFormat(Type element) {
  return element.isF16()    ? WeightFormat::F16
         : element.isBF16() ? WeightFormat::BF16
                            : WeightFormat::F32;
}

static bool isExactInBF16(StringRef data) {
  uint32_t bits = 0;
  for (size_t i = 0; i < data.size() && !(bits & UINT16_MAX);
       i += sizeof(float))
    bits = llvm::support::endian::read32le(data.data() + i);
  releasePages(data);
  return !(bits & UINT16_MAX);
}

/// Writes one panel at a time. `places` says where in a row each column goes,
/// and `group` how many depths lie side by side.
template <typename Stored>
static void writePanels(const Matrix &matrix, ArrayRef<int64_t> places,
                        int64_t group, raw_ostream &stream) {
  int64_t width = places.size();
  std::vector<Stored> panel;
  for (int64_t first = 0; first < matrix.columns; first += width) {
    panel.assign(matrix.depth * width, 0);
    int64_t count = std::min(width, matrix.columns - first);
    for (int64_t k = 0; k < matrix.depth; ++k)
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(&panel[(k & -group) * width + places[i] * group +
                           (k & (group - 1))],
                    matrix.start + k * matrix.depthStride +
                        (first + i) * matrix.columnStride,
                    sizeof(Stored));
    stream.write(reinterpret_cast<const char *>(panel.data()),
                 panel.size() * sizeof(Stored));
  }
}

PackedWeight cpu::packWeight(const Buffer &source, const View &view,
                             VectorUnit unit, bool inPairs) {
  int64_t bytes = getByteWidth(view.element);
  int64_t offset = *view.offset.getConstant() * bytes;
  Matrix matrix = {nullptr, *view.sizes[0].getConstant(),
                   *view.sizes[1].getConstant(),
                   *view.strides[0].getConstant() * bytes,
                   *view.strides[1].getConstant() * bytes};
  WeightFormat format =
      inPairs ? WeightFormat::BF16Pairs : getFormat(view.element);
  if (format == WeightFormat::F32 && unit.narrowsExactly &&
      isExactInBF16(source.data)) {
    format = WeightFormat::BF16;
    bytes = 2;
    offset += 2;
  }

  int64_t width = runtime::getPanelWidth(unit.lanes, unit.registers);
  auto places = llvm::map_to_vector(llvm::seq(width), [&](int64_t column) {
    int64_t vector = column / unit.lanes, lane = column % unit.lanes;
    return format == WeightFormat::BF16
               ? vector / 2 * 2 * unit.lanes + 2 * lane + vector % 2
               : column;
  });
  Buffer buffer{Buffer::Constant,
                static_cast<int64_t>(llvm::alignTo(matrix.columns, width)) *
                    matrix.depth * bytes};
  buffer.key = llvm::formatv(
      "{0} packed from {1} as {2}x{3} by {4}, {5} in {6}", source.key, offset,
      matrix.depth, matrix.columns, matrix.depthStride, matrix.columnStride,
      llvm::to_underlying(format));
  buffer.write = [=](raw_ostream &stream, int64_t shard) mutable {
    std::string part;
    if (source.isShard) {
      llvm::raw_string_ostream gatherer(part);
      source.write(gatherer, shard);
    }
    matrix.start = (source.isShard ? part.data() : source.data.data()) + offset;

    (bytes == 2 ? writePanels<uint16_t>
                : writePanels<uint32_t>)(matrix, places, 1 + inPairs, stream);
    releasePages(source.data);
  };
  return {buffer, format};
}
