//===- WeightSource.cpp - Where a product's weight is stored --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightSource.h"

#include "mlir/IR/Matchers.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Exec/Storage.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::native;

WeightSource native::traceWeight(Value weight, bool isTransposed) {
  WeightSource source{weight, isTransposed, nullptr};
  while (true) {
    source.matrix = skipWidening(source.matrix);
    Operation *op = source.matrix.getDefiningOp();
    auto slice = dyn_cast_if_present<SliceOp>(op);
    if (auto transpose = dyn_cast_if_present<TransposeOp>(op))
      source.isTransposed ^= transpose.getPermutation()[0] == 1;
    else if (slice && !source.firstColumn && slice.getStep() == 1 &&
             slice.getAxis() == !source.isTransposed &&
             !matchPattern(slice.getStart(), m_Constant()))
      source.firstColumn = slice.getStart();
    else
      return source;
    source.matrix = op->getOperand(0);
  }
}

WeightSource native::findProductSource(Operation *op) {
  auto linear = dyn_cast<LinearOp>(op);
  return traceWeight(op->getOperand(1),
                     linear ? linear.getTransposed()
                            : cast<LMHeadOp>(op).getTransposed());
}

WeightSource native::findWeightSource(EmbeddingOp op) {
  WeightSource source = traceWeight(op.getTable(), /*isTransposed=*/true);
  return source.firstColumn ? WeightSource{op.getTable(), true, nullptr}
                            : source;
}

bool native::isStored(Value value) {
  if (auto shard = value.getDefiningOp<ShardOp>())
    value = shard.getInput();

  return isa_and_present<WeightOp, ConstantOp, DequantizeOp>(
      value.getDefiningOp());
}

bool native::isViewOfStored(Value value) {
  while (isa_and_present<AfterOp, BroadcastOp, ReshapeOp, SliceOp, TransposeOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return isStored(value);
}

bool native::isExactInBF16(Value buffer) {
  MappedFile bytes = exec::getWholeBytes(buffer);
  StringRef data = bytes->getBuffer();
  uint32_t bits = 0;
  for (size_t i = 0; i < data.size() && !(bits & UINT16_MAX);
       i += sizeof(float))
    bits = llvm::support::endian::read32le(data.data() + i);
  releasePages(data);
  return !(bits & UINT16_MAX);
}

Value native::join(exec::Lowering &lowering, ValueRange buffers) {
  int64_t bytes = 0;
  for (Value buffer : buffers)
    bytes += exec::getStoredSize(buffer.getDefiningOp());
  return buffers.size() == 1
             ? buffers.front()
             : lowering.pack(buffers, joinedConstants, {}, bytes);
}

void native::writeJoined(exec::PackOp op, int64_t shard, raw_ostream &stream,
                         const exec::Target &target) {
  for (Value source : op.getSources()) {
    if (auto part = source.getDefiningOp<exec::PackOp>())
      target.pack(part, shard, stream);
    else
      stream << exec::getOwnBytes(source, shard)->getBuffer();
  }
}

NamedAttribute native::makeParameter(MLIRContext *context, StringRef name,
                                     int64_t value) {
  return {name, Builder(context).getI64IntegerAttr(value)};
}

int64_t native::getParameter(exec::PackOp op, StringRef name) {
  return op.getParameters().getAs<IntegerAttr>(name).getInt();
}
