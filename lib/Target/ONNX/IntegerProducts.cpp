//===- IntegerProducts.cpp - Products of bytes, for --quantize=int8 -------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Quantized.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

/// Without VNNI, x86 adds the products of rows 2k and 2k + 1 in 16 bits, and
/// saturates. Activations reach 255.
static bool mayOverflow(StringRef matrix, size_t columns) {
  constexpr int largestSum = INT16_MAX / UINT8_MAX;
  for (size_t row = 0; row + columns < matrix.size(); row += 2 * columns)
    for (size_t i = row; i < row + columns; ++i)
      if (std::abs(static_cast<int8_t>(matrix[i]) +
                   static_cast<int8_t>(matrix[i + columns])) > largestSum)
        return true;
  return false;
}

static bool suitsIntegers(LinearOp op, FakeQuantizeOp rounding,
                          DequantizeOp weight) {
  if (!rounding || !weight || op.getTransposed() || op.getReduces() ||
      rounding.getBlock() || !rounding.getNarrowType().isInteger() ||
      !elementOf(op).isF32())
    return false;
  ArrayRef<int64_t> shape = weight.getType().getShape();
  constexpr int64_t deepest = INT32_MAX / (UINT8_MAX * INT8_MAX);
  MappedFile bytes = findStoredBytes(weight.getValues());
  return bytes && weight.getBits() == 8 &&
         elementOf(weight.getValues()).isSignlessInteger() &&
         !weight.getZeroPoints() && weight.getZero() == 0 &&
         shape[0] <= deepest &&
         weight.getScales().getType().getShape() ==
             ArrayRef<int64_t>{1, shape[1]} &&
         !mayOverflow(bytes->getBuffer(), shape[1]);
}

/// Returns the places of the true elements of a vector.
static Value findTrue(TensorBuilder &b, Value conditions) {
  Type i64 = b.getBuilder().getI64Type();
  SizeExpr count = b.toSize(b.sumAll(b.cast(conditions, i64)));
  return b.reshape(callOperator(b, "NonZero", /*isContrib=*/false, conditions,
                                {{Shape{1, count}, i64}})
                       .front(),
                   count);
}

Value onnx_export::buildIntegerProduct(TensorBuilder &b, LinearOp op) {
  auto rounding = op.getInput().getDefiningOp<FakeQuantizeOp>();
  auto weight = op.getWeight().getDefiningOp<DequantizeOp>();
  if (!suitsIntegers(op, rounding, weight))
    return nullptr;
  Builder &types = b.getBuilder();
  Shape shape = b.shape(op);
  SizeExpr rows = product(ArrayRef(shape).drop_back()),
           depth = b.size(weight, 0);
  Value x = b.reshape(rounding.getInput(), {rows, depth}), inliers = x;
  Value columnScales = b.widen(b.flatten(weight.getScales()));
  Value magnitudes = b.map(ScalarKind::Abs, x), outliers;
  if (rounding.getThreshold()) {
    Value isOutlier =
        b.lt(b.scalarLike(x, rounding.getThreshold()->convertToDouble()),
             b.flatten(b.reduce(Combiner::Max, magnitudes, 0)));
    outliers = findTrue(b, isOutlier);
    inliers = b.mul(x, b.cast(b.negate(isOutlier), types.getF32Type()));
    magnitudes = b.map(ScalarKind::Abs, inliers);
  }

  Value rowScales =
      b.max(b.scale(b.reduce(Combiner::Max, magnitudes, 1), 1.0 / INT8_MAX),
            b.scalarLike(x, std::numeric_limits<float>::min()));
  Type byte = types.getIntegerType(8, /*isSigned=*/false);
  Value zero = b.scalar(byte, 128);
  Value steps =
      callOperator(b, "QuantizeLinear", /*isContrib=*/false,
                   {b.div(inliers, rowScales), b.scalarLike(x, 1), zero},
                   {{b.shape(x), byte}})
          .front();
  Value sums = callOperator(b, "MatMulInteger", /*isContrib=*/false,
                            {steps, weight.getValues(), zero},
                            {{Shape{rows, shape.back()}, types.getI32Type()}})
                   .front();
  Value result =
      b.mul(b.mul(b.cast(sums, types.getF32Type()), columnScales), rowScales);
  if (outliers) {
    Value wide = b.mul(
        b.cast(b.gather(weight.getValues(), outliers, 0), types.getF32Type()),
        columnScales);
    result = b.add(result, b.matmul(b.gather(x, outliers, 1), wide));
  }
  return b.reshape(op.getBias() ? b.add(result, op.getBias()) : result, shape);
}
