//===- Packing.cpp - Weights in the order that kernels read them ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Packing.h"

#include "weft/Dialect/Ops.h"
#include "weft/Exec/Storage.h"
#include "weft/Support/Mappings.h"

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
  return element.isF16()                  ? WeightFormat::F16
         : element.isBF16()               ? WeightFormat::BF16
         : isa<Float8E4M3FNType>(element) ? WeightFormat::E4M3
                                          : WeightFormat::F32;
}

bool cpu::hasFixedPlace(const exec::View &view) {
  return exec::isStored(view.buffer.getDefiningOp()) &&
         ShapedType::isStaticShape(
             getStaticShape(joinShapes(view.offset, view.sizes, view.strides)));
}

/// Writes one panel at a time. `places` says where in a row each column goes,
/// and `group` how many depths lie side by side.
template <typename Stored>
static void writeAs(const Matrix &matrix, ArrayRef<int64_t> places,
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

/// In the order of `WeightFormat`.
static constexpr llvm::StringLiteral layouts[] = {"f32_panels", "f16_panels",
                                                  "bf16_panels", "bf16_pairs"};

/// Packs a [count, depth, columns] view in panels of `width` columns.
static Value packStack(exec::Lowering &lowering, const exec::View &view,
                       WeightFormat format, int64_t lanes, int64_t width) {
  auto name = [&](StringRef key, int64_t value) {
    return makeParameter(view.element.getContext(), key, value);
  };
  int64_t sourceBytes = getByteWidth(view.element),
          bytes = format == WeightFormat::F32 ? 4 : 2;
  SmallVector<int64_t> sizes = getStaticShape(view.sizes),
                       strides = getStaticShape(view.strides);
  int64_t count = sizes[0], depth = sizes[1], columns = sizes[2];
  // A bf16 is the upper half of an f32.
  int64_t start = (*view.offset.getConstant() + 1) * sourceBytes - bytes;
  return lowering.pack(
      view.buffer, layouts[llvm::to_underlying(format)],
      {name("start", start), name("count", count), name("depth", depth),
       name("columns", columns),
       name("stride", count > 1 ? strides[0] * sourceBytes : 0),
       name("depth_stride", strides[1] * sourceBytes),
       name("column_stride", strides[2] * sourceBytes), name("lanes", lanes),
       name("width", width)},
      count * llvm::alignTo(columns, width) * depth * bytes);
}

Value cpu::packFilter(exec::Lowering &lowering, const exec::View &filter) {
  return packStack(lowering, filter.transpose({0, 2, 1}), WeightFormat::F32,
                   /*lanes=*/1, runtime::blockRows);
}

PackedWeight cpu::packStacks(exec::Lowering &lowering,
                             ArrayRef<exec::View> stacks, VectorUnit unit,
                             bool inPairs) {
  Type element = stacks.front().element;
  WeightFormat format = inPairs ? WeightFormat::BF16Pairs : getFormat(element);
  bool narrows = format == WeightFormat::F32 && unit.narrowsExactly &&
                 llvm::all_of(stacks, [](const exec::View &view) {
                   return isExactInBF16(view.buffer);
                 });
  format = narrows ? WeightFormat::BF16 : format;
  int64_t depth = *stacks[0].sizes[1].getConstant(),
          columns = *stacks[0].sizes[2].getConstant();
  auto buffers = llvm::map_to_vector(stacks, [&](const exec::View &view) {
    return packStack(lowering, view, format, unit.lanes,
                     runtime::getPanelWidth(unit.lanes, unit.registers));
  });
  return {join(lowering, buffers), {depth / (1 + inPairs), columns}, format};
}

PackedWeight cpu::packPanels(exec::Lowering &lowering, const exec::View &matrix,
                             VectorUnit unit, bool inPairs) {
  return packStacks(lowering,
                    matrix.broadcast(joinShapes(SizeExpr(1), matrix.sizes)),
                    unit, inPairs);
}

void cpu::writePanels(exec::PackOp op, int64_t shard, raw_ostream &stream) {
  auto format =
      static_cast<WeightFormat>(llvm::find(layouts, op.getLayout()) - layouts);
  int64_t lanes = getParameter(op, "lanes");
  auto places = llvm::map_to_vector(
      llvm::seq(getParameter(op, "width")), [&](int64_t column) {
        int64_t vector = column / lanes, lane = column % lanes;
        return format == WeightFormat::BF16
                   ? vector / 2 * 2 * lanes + 2 * lane + vector % 2
                   : column;
      });
  Value source = op.getSources().front();
  MappedFile bytes = exec::getOwnBytes(source, shard);
  Matrix matrix = {bytes->getBufferStart() + getParameter(op, "start"),
                   getParameter(op, "depth"), getParameter(op, "columns"),
                   getParameter(op, "depth_stride"),
                   getParameter(op, "column_stride")};
  auto *write =
      format == WeightFormat::F32 ? writeAs<uint32_t> : writeAs<uint16_t>;
  for (int64_t left = getParameter(op, "count"); left > 0;
       --left, matrix.start += getParameter(op, "stride"))
    write(matrix, places, 1 + (format == WeightFormat::BF16Pairs), stream);
  releasePages(exec::getWholeBytes(source)->getBuffer());
}
