//===- Quantization.cpp - Narrow values in the IR -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Quantization.h"

using namespace mlir;
using namespace mlir::weft;

Value weft::unpackBits(TensorBuilder &b, Value bytes, int64_t bits,
                       const SizeExpr &count) {
  int64_t last = rankOf(bytes) - 1, perByte = 8 / bits;
  if (perByte == 1)
    return b.slice(bytes, last, 0, count);
  Type element = elementOf(bytes);
  Type byte = b.getBuilder().getIntegerType(8, /*isSigned=*/false);
  auto places = llvm::map_to_vector(llvm::seq(perByte), [&](int64_t field) {
    return static_cast<uint8_t>(1 << field * bits);
  });
  Value divisors = b.constant(DenseElementsAttr::get(
      RankedTensorType::get({perByte}, byte), ArrayRef(places)));
  Value fields = b.div(b.unsqueeze(b.cast(bytes, byte), last + 1), divisors);
  fields = b.map(ScalarKind::And, {fields, b.scalar(byte, (1 << bits) - 1)});
  if (element != byte) {
    Value sign = b.scalar(element, 1 << (bits - 1));
    fields =
        b.sub(b.map(ScalarKind::Xor, {b.cast(fields, element), sign}), sign);
  }
  Shape shape = b.shape(bytes);
  shape.back() = shape.back() * perByte;
  return b.slice(b.reshape(fields, shape), last, 0, count);
}

Value weft::spreadBlocks(TensorBuilder &b, Value tensor, int64_t axis,
                         int64_t block, const SizeExpr &length) {
  Shape shape = b.shape(tensor), spread = shape;
  if (block == 1 || shape[axis] == 1)
    return tensor;
  spread.insert(spread.begin() + axis + 1, block);
  shape[axis] = shape[axis] * block;
  Value repeated = b.broadcast(b.unsqueeze(tensor, axis + 1), spread);
  return b.slice(b.reshape(repeated, shape), axis, 0, length);
}

Value weft::castSaturating(TensorBuilder &b, Value input, Type element) {
  double lowest = 0, highest = 0;
  if (auto real = dyn_cast<FloatType>(element)) {
    const llvm::fltSemantics &semantics = real.getFloatSemantics();
    highest = APFloat::getLargest(semantics).convertToDouble();
    lowest = isa<Float8E8M0FNUType>(element) ? 0x1p-127 : -highest;
  } else {
    double span = std::ldexp(1, element.getIntOrFloatBitWidth());
    lowest = element.isUnsignedInteger() ? 0 : -span / 2;
    highest = lowest + span - 1;
  }
  // An f32 cannot hold the bounds of wide integers.
  Builder &types = b.getBuilder();
  Value x = elementOf(input).isF64() || getByteWidth(element) > 2
                ? b.cast(input, types.getF64Type())
                : b.cast(input, types.getF32Type());
  x = b.max(x, b.scalarLike(x, lowest));
  return b.cast(b.min(x, b.scalarLike(x, highest)), element);
}

DequantizeOp weft::findQuantizedWeight(Value weight) {
  // Only a stack of matrices is made by reshaping or joining them.
  while (isa_and_present<CastOp, TransposeOp, SliceOp, ShardOp>(
             weight.getDefiningOp()) ||
         (isa_and_present<ReshapeOp, ConcatOp>(weight.getDefiningOp()) &&
          rankOf(weight) == 3))
    weight = weight.getDefiningOp()->getOperand(0);
  return weight.getDefiningOp<DequantizeOp>();
}

//===----------------------------------------------------------------------===//
// weft.dequantize
//===----------------------------------------------------------------------===//

FailureOr<Shape> DequantizeOp::inferShape(ShapeQuery &) {
  ArrayRef<int64_t> shape = getType().getShape(), block = getBlock();
  int64_t bits = getBits();
  if (shape.size() != 2 || !getType().hasStaticShape())
    return emitOpError("must give a matrix of a static shape");
  if (block.size() != 2 || block[0] <= 0 || block[1] <= 0)
    return emitOpError("needs a block of two positive sizes");
  bool isInteger = elementOf(getValues()).isInteger();
  if (bits != 8 && !(isInteger && (bits == 2 || bits == 4)))
    return emitOpError("needs 8 bits, or for integers 2 or 4");
  if (!llvm::isInt<16>(getZero()) ||
      (!isInteger && (getZero() != 0 || getZeroPoints())))
    return emitOpError("takes only small zero points, and only for integers");

  auto holds = [&](Value matrix, int64_t rows, int64_t columns) {
    ArrayRef<int64_t> given = typeOf(matrix).getShape();
    if (isa<FloatType>(elementOf(matrix)))
      return given == ArrayRef<int64_t>{rows, columns};
    return given.size() == 2 && given[0] == rows &&
           given[1] >= llvm::divideCeilSigned(columns, 8 / bits);
  };
  int64_t down = llvm::divideCeilSigned(shape[0], block[0]);
  int64_t across = llvm::divideCeilSigned(shape[1], block[1]);
  if (!holds(getValues(), shape[0], shape[1]))
    return emitOpError("needs a row of values for each row of its result");
  if (!holds(getScales(), down, across))
    return emitOpError("needs ") << down << " x " << across << " scales";
  if (Value zeros = getZeroPoints();
      zeros && (!holds(zeros, down, across) ||
                (elementOf(zeros).isInteger() &&
                 elementOf(zeros) != elementOf(getValues()))))
    return emitOpError("needs a zero point for each scale, as a float or in "
                       "the type of its values");
  return Shape(shape.begin(), shape.end());
}

SmallVector<Value> DequantizeOp::decompose(TensorBuilder &b) {
  ArrayRef<int64_t> shape = getType().getShape();
  Type wide = getAccumulatorType(getType().getElementType());
  auto read = [&](Value stored, int64_t columns) {
    if (elementOf(stored).isInteger())
      stored = unpackBits(b, stored, getBits(), columns);
    return b.cast(stored, wide);
  };
  auto spread = [&](Value perBlock) {
    Value matrix = read(perBlock, getScales().getType().getDimSize(1));
    for (int64_t axis : {0, 1})
      matrix = spreadBlocks(b, matrix, axis, getBlock()[axis], shape[axis]);
    return matrix;
  };
  Value x = read(getValues(), shape[1]);
  if (getZeroPoints())
    x = b.sub(x, spread(getZeroPoints()));
  else if (getZero() != 0)
    x = b.sub(x, b.scalar(wide, getZero()));
  return {b.cast(b.mul(x, spread(getScales())), getType().getElementType())};
}

//===----------------------------------------------------------------------===//
// weft.fake_quantize
//===----------------------------------------------------------------------===//

FailureOr<Shape> FakeQuantizeOp::inferShape(ShapeQuery &query) {
  if (rankOf(getInput()) == 0)
    return emitOpError("needs an input of rank 1 or more");
  return query.getShape(getInput());
}

/// Returns for each element the largest of its block of a row.
static Value findBlockPeaks(TensorBuilder &b, Value sizes, int64_t block) {
  int64_t last = rankOf(sizes) - 1;
  Shape shape = b.shape(sizes);
  SizeExpr length = shape.back(), blocks = floorDiv(length + block - 1, block);
  shape.back() = maxOf(blocks * block - length, 0);
  Value padded =
      b.concat({sizes, b.broadcast(b.scalarLike(sizes, 0), shape)}, last);
  shape.back() = blocks;
  shape.push_back(block);
  Value peaks = b.reduce(Combiner::Max, b.reshape(padded, shape), last + 1);
  return spreadBlocks(b, b.squeeze(peaks, last + 1), last, block, length);
}

SmallVector<Value> FakeQuantizeOp::decompose(TensorBuilder &b) {
  int64_t last = getType().getRank() - 1;
  Value x = b.widen(getInput()), zero = b.scalarLike(x, 0), inliers = x;
  Value isOutlier;
  if (getThreshold()) {
    Value isAbove = b.lt(b.scalarLike(x, getThreshold()->convertToDouble()),
                         b.map(ScalarKind::Abs, x));
    isOutlier =
        b.lt(zero, b.reduce(Combiner::Max, b.cast(isAbove, elementOf(x)),
                            llvm::to_vector(llvm::seq(last))));
    inliers = b.select(isOutlier, zero, x);
  }
  Value sizes = b.map(ScalarKind::Abs, inliers);
  Value peak = getBlock() ? findBlockPeaks(b, sizes, *getBlock())
                          : b.reduce(Combiner::Max, sizes, last);
  bool isInteger = getNarrowType().isInteger();
  Value scale = b.div(peak, b.scalarLike(x, isInteger ? 127 : 448));
  Value steps =
      b.div(inliers, b.select(b.eq(scale, zero), b.scalarLike(x, 1), scale));
  steps = isInteger
              ? b.map(ScalarKind::Round, steps)
              : b.cast(castSaturating(b, steps, getNarrowType()), elementOf(x));
  Value rounded = b.mul(steps, scale);
  return {b.cast(isOutlier ? b.select(isOutlier, x, rounded) : rounded,
                 getType().getElementType())};
}

/// A part of the activations is rounded by its own magnitudes.
Factors FakeQuantizeOp::getFactors() { return Factors::getElementwise(*this); }

/// It is narrower already, and its kernels sum in f32.
Precision FakeQuantizeOp::getPrecision() { return Precision::Wide; }

//===----------------------------------------------------------------------===//
// weft.hadamard
//===----------------------------------------------------------------------===//

FailureOr<Shape> HadamardOp::inferShape(ShapeQuery &query) {
  constexpr uint64_t largestBlock = 1024;
  if (getAxis() >= static_cast<uint64_t>(rankOf(getInput())))
    return emitOpError("needs an axis of its input");
  int64_t size = typeOf(getInput()).getDimSize(getAxis());
  if (!llvm::isPowerOf2_64(getBlock()) || getBlock() > largestBlock ||
      ShapedType::isDynamic(size) || size % getBlock() != 0)
    return emitOpError("needs a block that is a power of two up to ")
           << largestBlock << ", and divides a static size";
  return query.getShape(getInput());
}

SmallVector<Value> HadamardOp::decompose(TensorBuilder &b) {
  int64_t block = getBlock(), last = getType().getRank() - 1;
  SmallVector<float> entries;
  for (uint64_t row : llvm::seq(block))
    for (uint64_t column : llvm::seq(block))
      entries.push_back(
          (llvm::popcount(row & column) % 2 == negatesRow(row) ? 1 : -1) /
          std::sqrt(block));
  Value matrix = b.constant(DenseElementsAttr::get(
      RankedTensorType::get({block, block}, b.getBuilder().getF32Type()),
      ArrayRef(entries)));

  Value x = b.moveAxis(b.widen(getInput()), getAxis(), last);
  Shape shape = b.shape(x);
  Value blocks = b.reshape(x, {product(ArrayRef(shape).drop_back()) *
                                   (typeOf(x).getDimSize(last) / block),
                               block});
  x = b.reshape(b.matmul(blocks, b.cast(matrix, elementOf(x))), shape);
  return {b.cast(b.moveAxis(x, last, getAxis()), getType().getElementType())};
}

Factors HadamardOp::getFactors() {
  return Factors::getElementwise(*this, /*except=*/getAxis());
}

Precision HadamardOp::getPrecision() { return Precision::Wide; }

// These ops serve rounding, which has no slope.
FailureOr<Gradients> HadamardOp::differentiate(TensorBuilder &, Value,
                                               GradientQuery &query) {
  return query.refuse();
}

FailureOr<Gradients> DequantizeOp::differentiate(TensorBuilder &, Value,
                                                 GradientQuery &query) {
  return query.refuse();
}

FailureOr<Gradients> FakeQuantizeOp::differentiate(TensorBuilder &, Value,
                                                   GradientQuery &query) {
  return query.refuse();
}
