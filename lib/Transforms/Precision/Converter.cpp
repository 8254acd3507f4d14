//===- Converter.cpp - Giving tensors another float type ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Converter.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Ranges.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::weft;

/// Functions are converted in any order, so their copies need different names.
static std::string nameNarrowed(WeightOp weight, bool isF16) {
  StringRef function = weight->getParentOfType<func::FuncOp>().getName();
  return (weight.getWeightName() +
          (function == "main" ? "" : "." + function.str()) +
          (isF16 ? ".f16" : ".bf16"))
      .str();
}

Value Converter::convertStored(Operation *op, RankedTensorType type) {
  std::shared_ptr<llvm::WritableMemoryBuffer> buffer =
      llvm::WritableMemoryBuffer::getNewUninitMemBuffer(type.getNumElements() *
                                                        2);
  auto *next = reinterpret_cast<uint16_t *>(buffer->getBufferStart());
  bool isF16 = type.getElementType().isF16();
  readAsF32(op, [&](ArrayRef<float> numbers) {
    for (float number : numbers)
      *next++ = isF16 ? roundToF16(number) : roundToBF16(number);
  });
  StringRef bytes(buffer->getBufferStart(), buffer->getBufferSize());
  if (auto weight = dyn_cast<WeightOp>(op))
    return WeightOp::create(
        builder, op->getLoc(), type,
        makeWeightAttr(type, nameNarrowed(weight, isF16), bytes, buffer));
  return ConstantOp::create(
      builder, op->getLoc(), type,
      cast<DenseIntOrFPElementsAttr>(makeDenseAttr(type, bytes)));
}

Value Converter::build(Value value, RankedTensorType type) {
  Operation *op = value.getDefiningOp();
  builder.setInsertionPointAfterValue(value);
  auto weight = dyn_cast_if_present<WeightOp>(op);
  bool narrows = getByteWidth(type.getElementType()) == 2;
  if (narrows && (isa_and_present<ConstantOp>(op) ||
                  (weight && weight.hasData() && !keepsWeights)))
    return convertStored(op, type);
  if (isa_and_present<BroadcastOp>(op) ||
      (narrows &&
       isa_and_present<ReshapeOp, TransposeOp, SliceOp, ConcatOp>(op) &&
       isConstantData(value))) {
    Operation *copy = builder.clone(*op);
    copy->getResult(0).setType(type);
    for (OpOperand &operand : copy->getOpOperands())
      if (!operand.get().getType().isIndex())
        operand.set(convert(operand.get(), type.getElementType()));
    return copy->getResult(0);
  }
  return CastOp::create(builder, value.getLoc(), type, value);
}

Value Converter::convert(Value value, Type element) {
  if (elementOf(value) == element)
    return value;
  value = skipWidening(value);
  if (elementOf(value) == element)
    return value;
  if (Value known = converted.lookup({value, element}))
    return known;
  Value result = build(value, typeOf(value).clone(element));
  return converted[{value, element}] = result;
}
