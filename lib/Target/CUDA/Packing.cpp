//===- Packing.cpp - Weights as the kernels and cuBLASLt read them --------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Packing.h"
#include "../Native/Experts.h"
#include "../Native/QuantizedMatrix.h"
#include "weft/Exec/Storage.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;
using namespace mlir::weft::native;
using exec::View;

static int64_t pad(int64_t bytes) {
  return llvm::alignTo(bytes, abi::loadBytes);
}

void PackedMatrix::describe(abi::Packed<Symbolic> &fields) const {
  fields.records = View{buffer,
                        IntegerType::get(buffer.getContext(), 8),
                        firstColumn * recordBytes,
                        {},
                        {}};
  fields.recordBytes = recordBytes;
  fields.depth = depth;
  fields.type = format.type;
  fields.scaleType = format.scaleType;
  fields.bits = format.bits;
  fields.block = format.block;
  fields.scalesAt = format.scalesAt;
  fields.zerosAt = format.zerosAt;
  fields.zero = format.zero;
}

std::optional<View> PackedMatrix::viewAs(Type element) const {
  if (format.type != getElement(element))
    return std::nullopt;
  SizeExpr pitch = floorDiv(recordBytes, getByteWidth(element));
  return View{
      buffer, element, firstColumn * pitch, {depth, columns}, {1, pitch}};
}

SmallVector<WeightSource> cuda::findSources(Operation *op) {
  if (auto embedding = dyn_cast<EmbeddingOp>(op))
    return {findWeightSource(embedding)};
  WeightSource whole = findProductSource(op);
  auto concat = whole.matrix.getDefiningOp<ConcatOp>();
  if (!concat || whole.firstColumn || concat.getAxis() != !whole.isTransposed)
    return {whole};
  return llvm::map_to_vector(concat.getInputs(), [&](Value part) {
    return traceWeight(part, whole.isTransposed);
  });
}

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

static RecordFormat getFloatFormat(Type element) {
  RecordFormat format;
  format.type = getElement(element);
  format.bits = element.getIntOrFloatBitWidth();
  return format;
}

/// Returns the matrix as [depth, columns], if that is a fixed part of a
/// constant.
static std::optional<View> viewStored(exec::Lowering &l,
                                      const WeightSource &source) {
  if (!l.hasView(source.matrix))
    return std::nullopt;
  View view = l.getView(source.matrix);
  if (!exec::isStored(view.buffer.getDefiningOp()) ||
      ShapedType::isDynamicShape(
          getStaticShape(joinShapes(view.offset, view.sizes, view.strides))))
    return std::nullopt;
  return source.isTransposed ? view.transpose({1, 0}) : view;
}

/// The matrices of a stack come to lie side by side.
static PackedMatrix packFloats(exec::Lowering &l, View view, bool narrows) {
  if (view.getRank() == 2)
    view = view.broadcast(joinShapes(SizeExpr(1), view.sizes));
  RecordFormat format = getFloatFormat(
      narrows ? BFloat16Type::get(l.getContext()) : view.element);
  SmallVector<int64_t> sizes = getStaticShape(view.sizes),
                       strides = getStaticShape(view.strides);
  int64_t bytes = getByteWidth(view.element),
          recordBytes = pad(sizes[1] * format.bits / 8);
  auto name = [&](StringRef key, int64_t value) {
    return makeParameter(l.getContext(), key, value);
  };
  // A bf16 is the upper half of an f32.
  Value buffer =
      l.pack(view.buffer, recordsLayout,
             {name("start", *view.offset.getConstant() * bytes + 2 * narrows),
              name("bits", format.bits), name("count", sizes[0]),
              name("depth", sizes[1]), name("columns", sizes[2]),
              name("stride", sizes[0] > 1 ? strides[0] * bytes : 0),
              name("depth_stride", strides[1] * bytes),
              name("column_stride", strides[2] * bytes)},
             sizes[0] * sizes[2] * recordBytes);
  return {buffer, 0, sizes[0] * sizes[2], sizes[1], recordBytes, format};
}

/// Several columns are written at a time, as they may share the source's lines.
template <typename Stored>
static void writeFloats(exec::PackOp op, int64_t shard, raw_ostream &stream) {
  constexpr int64_t width = 16;
  MappedFile bytes = exec::getOwnBytes(op.getSources().front(), shard);
  const char *start = bytes->getBufferStart() + getParameter(op, "start");
  int64_t depth = getParameter(op, "depth"),
          columns = getParameter(op, "columns");
  int64_t depthStride = getParameter(op, "depth_stride"),
          columnStride = getParameter(op, "column_stride");
  // Records a power of two apart would crowd one set of the cache.
  int64_t recordBytes = pad(depth * sizeof(Stored)), pitch = recordBytes + 64;
  std::vector<char> records(width * pitch);
  for (int64_t left = getParameter(op, "count"); left > 0;
       --left, start += getParameter(op, "stride")) {
    for (int64_t first = 0; first < columns; first += width) {
      int64_t count = std::min(width, columns - first);
      for (int64_t k = 0; k < depth; ++k)
        for (int64_t i = 0; i < count; ++i)
          std::memcpy(&records[i * pitch + k * sizeof(Stored)],
                      start + k * depthStride + (first + i) * columnStride,
                      sizeof(Stored));
      for (int64_t i = 0; i < count; ++i)
        stream.write(&records[i * pitch], recordBytes);
    }
  }
  releasePages(exec::getWholeBytes(op.getSources().front())->getBuffer());
}

PackedMatrix cuda::packComputed(exec::Lowering &l, const View &matrix) {
  int64_t unit = abi::loadBytes / getByteWidth(matrix.element);
  SizeExpr depth = matrix.sizes[0], pitch = divideUp(depth, unit) * unit;
  View records = l.allocate(matrix.element, {matrix.sizes[1], pitch});
  l.launch({}, {matrix.transpose({1, 0}), records.slice(1, 0, depth)});
  return {records.buffer,
          0,
          matrix.sizes[1],
          depth,
          pitch * getByteWidth(matrix.element),
          getFloatFormat(matrix.element)};
}

//===----------------------------------------------------------------------===//
// Quantised weights
//===----------------------------------------------------------------------===//

/// Also returns the bytes of a record.
static std::pair<RecordFormat, int64_t>
getQuantizedFormat(const runtime::QuantizedLayout &layout, int64_t depth) {
  RecordFormat format;
  format.type = layout.isFloat ? abi::Element::E4M3 : abi::Element::Integer;
  format.scaleType =
      layout.hasHalfScales ? abi::Element::F16 : abi::Element::F32;
  format.bits = layout.bits;
  format.block = layout.block;
  format.scalesAt = pad(llvm::divideCeil(depth * layout.bits, 8));
  int64_t groups = llvm::divideCeil(depth, layout.block),
          end = format.scalesAt + pad(groups * layout.getScaleBytes());
  format.zerosAt = layout.hasZeroPoints ? end : 0;
  format.zero = layout.hasZeroPoints ? 0 : layout.zero;
  return {format, end + layout.hasZeroPoints * pad(groups * sizeof(float))};
}

static PackedMatrix packQuantized(exec::Lowering &l,
                                  const QuantizedMatrix &matrix) {
  auto [format, recordBytes] =
      getQuantizedFormat(matrix.layout, matrix.getDepth());
  return {
      matrix.pack(l, quantizedLayout, {}, matrix.getColumns() * recordBytes),
      0,
      matrix.getColumns(),
      matrix.getDepth(),
      recordBytes,
      format};
}

static void writeQuantized(exec::PackOp op, int64_t shard,
                           raw_ostream &stream) {
  QuantizedReader reader(op, shard);
  const runtime::QuantizedLayout &layout = reader.getLayout();
  auto [format, recordBytes] = getQuantizedFormat(layout, reader.depths.size());
  std::vector<char> record;
  for (int64_t column : reader.columns) {
    record.assign(recordBytes, 0);
    for (size_t first = 0;
         column != Partition::zero && first < reader.depths.size();
         first += layout.block) {
      ArrayRef<int64_t> block =
          reader.depths.drop_front(first).take_front(layout.block);
      int64_t someDepth = std::max<int64_t>(*llvm::max_element(block), 0),
              group = first / layout.block;
      float scale = reader.getScale(someDepth, column);
      for (auto [k, depth] : llvm::enumerate(block)) {
        uint8_t value = depth == Partition::zero
                            ? layout.zero
                            : reader.getValue(depth, column);
        record[(first + k) * layout.bits / 8] |= value << k * layout.bits % 8;
        // The kernels would read E4M3's NaN as a number.
        if (layout.isFloat && (value & 0x7f) == 0x7f)
          scale = NAN;
      }
      auto put = [&](int64_t start, auto number) {
        std::memcpy(&record[start + group * sizeof(number)], &number,
                    sizeof(number));
      };
      layout.hasHalfScales ? put(format.scalesAt, roundToF16(scale))
                           : put(format.scalesAt, scale);
      if (layout.hasZeroPoints)
        put(format.zerosAt, reader.getZeroPoint(someDepth, column));
    }
    stream.write(record.data(), record.size());
  }
}

//===----------------------------------------------------------------------===//
// Either
//===----------------------------------------------------------------------===//

std::optional<PackedMatrix> cuda::packStored(exec::Lowering &l,
                                             ArrayRef<WeightSource> parts,
                                             bool narrowsExactly) {
  bool narrows =
      narrowsExactly && llvm::all_of(parts, [&](const WeightSource &part) {
        std::optional<View> view = viewStored(l, part);
        return view && view->element.isF32() && isExactInBF16(view->buffer);
      });
  std::optional<PackedMatrix> whole;
  SmallVector<Value> buffers;
  for (const WeightSource &part : parts) {
    PackedMatrix packed;
    if (std::optional<QuantizedMatrix> matrix = QuantizedMatrix::match(part)) {
      packed = packQuantized(l, *matrix);
    } else if (std::optional<View> view = viewStored(l, part)) {
      packed = packFloats(l, *view, narrows);
    } else {
      return std::nullopt;
    }
    if ((part.firstColumn && parts.size() > 1) ||
        (whole && !(whole->format == packed.format)))
      return std::nullopt;
    buffers.push_back(packed.buffer);
    packed.columns = packed.columns + (whole ? whole->columns : 0);
    packed.firstColumn = part.firstColumn ? l.getSize(part.firstColumn) : 0;
    whole = packed;
  }
  whole->buffer = join(l, buffers);
  return whole;
}

PackedMatrix cuda::packStack(exec::Lowering &l, Value stack,
                             bool narrowsExactly) {
  SmallVector<PackedMatrix, 1> parts;
  for (const QuantizedMatrix &matrix : QuantizedMatrix::matchStack(stack))
    parts.push_back(packQuantized(l, matrix));
  SmallVector<View, 4> views = viewStoredStack(l, stack);
  bool narrows = narrowsExactly && llvm::all_of(views, [](const View &view) {
                   return view.element.isF32() && isExactInBF16(view.buffer);
                 });
  for (const View &view : views)
    parts.push_back(packFloats(l, view, narrows));

  Shape shape = l.getShape(stack);
  if (parts.empty())
    return packComputed(l, l.reshape(l.getView(stack).transpose({1, 0, 2}),
                                     {shape[1], shape[0] * shape[2]}));
  PackedMatrix whole = parts.front();
  whole.columns = shape[0] * shape[2];
  whole.buffer =
      join(l, llvm::map_to_vector(parts, std::mem_fn(&PackedMatrix::buffer)));
  return whole;
}

void cuda::writePacked(exec::PackOp op, int64_t shard, raw_ostream &stream) {
  if (op.getLayout() == quantizedLayout)
    return writeQuantized(op, shard, stream);
  (getParameter(op, "bits") == 32 ? writeFloats<uint32_t>
                                  : writeFloats<uint16_t>)(op, shard, stream);
}
