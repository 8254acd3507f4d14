//===- Storage.cpp - The bytes of constants -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Storage.h"

#include "weft/Dialect/Placement.h"
#include "weft/Runtime/ABI.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"

#include <map>

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

/// Many weights start at a multiple of this, so that large pages can map them.
static constexpr int64_t largePage = 2 << 20;

static ElementsAttr getValue(Value buffer) {
  auto shard = buffer.getDefiningOp<exec::ShardOp>();
  return (shard ? shard.getWhole() : buffer)
      .getDefiningOp<exec::ConstantOp>()
      .getValue();
}

MappedFile exec::getWholeBytes(Value buffer) {
  ElementsAttr value = getValue(buffer);
  if (auto weight = dyn_cast<DenseResourceElementsAttr>(value))
    return llvm::MemoryBuffer::getMemBuffer(getBytes(weight), "",
                                            /*RequiresNullTerminator=*/false);
  return llvm::MemoryBuffer::getMemBufferCopy(
      getDenseBytes(cast<DenseElementsAttr>(value)));
}

static void writeShard(exec::ShardOp op, int64_t shard, raw_ostream &stream) {
  MappedFile whole = getWholeBytes(op);
  ShapedType type = getValue(op).getShapedType();
  ArrayRef<int64_t> shape = type.getShape(),
                    runs = cast<DenseI64ArrayAttr>(op.getParts()[shard]);
  int64_t axis = op.getAxis(),
          outer = ShapedType::getNumElements(shape.take_front(axis));
  int64_t bytes = ShapedType::getNumElements(shape.drop_front(axis + 1)) *
                  getByteWidth(type.getElementType());
  for (int64_t row = 0; row < outer; ++row) {
    for (size_t i = 0; i < runs.size(); i += 2) {
      if (runs[i] == Partition::zero)
        stream.write_zeros(runs[i + 1] * bytes);
      else
        stream << whole->getBuffer().substr(
            (row * shape[axis] + runs[i]) * bytes, runs[i + 1] * bytes);
    }
  }
}

MappedFile exec::getOwnBytes(Value buffer, int64_t shard) {
  auto op = buffer.getDefiningOp<exec::ShardOp>();
  if (!op)
    return getWholeBytes(buffer);
  SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  writeShard(op, shard, stream);
  return std::make_shared<llvm::SmallVectorMemoryBuffer>(
      std::move(bytes), /*RequiresNullTerminator=*/false);
}

/// Returns what a stage holds, by offset.
static std::map<int64_t, Operation *> findPlaced(ModuleOp module,
                                                 int64_t stage) {
  std::map<int64_t, Operation *> placed;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (auto own = function->getAttrOfType<IntegerAttr>(stageAttrName);
        own && own.getInt() != stage)
      continue;
    function.walk([&](Operation *op) {
      auto offset =
          isStored(op) ? op->getAttrOfType<IntegerAttr>("offset") : nullptr;
      if (offset && getStoredSize(op) > 0)
        placed.emplace(offset.getInt(), op);
    });
  }
  return placed;
}

static void writeSection(const std::map<int64_t, Operation *> &placed,
                         const Target &target, int64_t shard,
                         raw_ostream &stream) {
  int64_t written = 0;
  for (auto [offset, op] : placed) {
    stream.write_zeros(offset - written);
    if (auto packed = dyn_cast<PackOp>(op))
      target.pack(packed, shard, stream);
    else if (auto part = dyn_cast<exec::ShardOp>(op))
      writeShard(part, shard, stream);
    else
      writeInWindows(stream, getWholeBytes(op->getResult(0))->getBuffer());
    written = offset + getStoredSize(op);
  }
}

Error exec::appendWeights(const Program &program, const Target &target,
                          StringRef path) {
  uint64_t size = 0;
  if (std::error_code code = llvm::sys::fs::file_size(path, size))
    return llvm::createFileError(path, code);
  int64_t shards = std::max<int64_t>(getShardCount(program.entry), 1);
  auto append = [&](raw_ostream &stream) {
    // The system caches a file in pieces as large as those it was written in.
    stream.SetBufferSize(4 * largePage);
    SmallVector<runtime::WeightSection> sections(
        getStageCount(program.entry) * shards, {0, -1});
    for (auto [rank, section] : llvm::enumerate(sections)) {
      if (program.onlyRank.value_or(rank) != static_cast<int64_t>(rank))
        continue;
      std::map<int64_t, Operation *> placed =
          findPlaced(*program.module, rank / shards);
      section.size =
          placed.empty()
              ? 0
              : placed.rbegin()->first + getStoredSize(placed.rbegin()->second);
      section.offset = llvm::alignTo(size, section.size < 8 * largePage
                                               ? runtime::weightAlignment
                                               : largePage);
      stream.write_zeros(section.offset - size);
      writeSection(placed, target, rank % shards, stream);
      size = section.offset + section.size;
    }
    runtime::WeightTrailer trailer = {llvm::size(sections),
                                      runtime::weightMagic};
    stream.write(reinterpret_cast<const char *>(sections.data()),
                 sections.size_in_bytes());
    stream.write(reinterpret_cast<const char *>(&trailer), sizeof(trailer));
    return Error::success();
  };
  return writeFile(path, append, llvm::sys::fs::OF_Append);
}
