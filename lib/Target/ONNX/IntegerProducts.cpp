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

/// Builds a branch on a scalar `condition`. Both sides give the same shape.
static Value branchOn(TensorBuilder &b, Value condition,
                      function_ref<Value()> ifTrue,
                      function_ref<Value()> ifFalse, ArrayRef<SizeExpr> shape) {
  OpBuilder &builder = b.getBuilder();
  Value number =
      b.materialize(b.toSize(b.cast(condition, builder.getI64Type())));
  Value isTrue = arith::CmpIOp::create(
      builder, b.getLoc(), arith::CmpIPredicate::ne, number, b.materialize(0));
  return buildBranch(
      b, isTrue, ifTrue, ifFalse, shape,
      RankedTensorType::get(getStaticShape(shape), builder.getF32Type()));
}

// Each pass over the activations costs a runtime a tenth of the product's time.
// So the usual case has few, and the columns with outliers merely saturate. A
// branch then adds what they have lost.
Value onnx_export::buildIntegerProduct(TensorBuilder &b, LinearOp op) {
  auto rounding = op.getInput().getDefiningOp<FakeQuantizeOp>();
  auto weight = op.getWeight().getDefiningOp<DequantizeOp>();
  if (!suitsIntegers(op, rounding, weight))
    return nullptr;
  Builder &types = b.getBuilder();
  Shape shape = b.shape(op);
  SizeExpr rows = product(ArrayRef(shape).drop_back());
  Value x = b.reshape(rounding.getInput(), {rows, b.size(weight, 0)});
  Value one = b.scalarLike(x, 1),
        columnScales = b.widen(b.flatten(weight.getScales()));
  auto findPeaks = [&](Value matrix, int64_t axis) {
    return b.max(b.reduce(Combiner::Max, matrix, axis),
                 b.neg(b.reduce(Combiner::Min, matrix, axis)));
  };
  Value threshold = b.scalarLike(
      x, rounding.getThreshold() ? rounding.getThreshold()->convertToDouble()
                                 : HUGE_VAL);
  Value peaks = findPeaks(x, 1);
  Value hasOutliers =
      b.lt(b.scalarLike(x, 0),
           b.sumAll(b.cast(b.lt(threshold, peaks), elementOf(x))));
  auto findOutliers = [&] {
    return b.flatten(b.lt(threshold, findPeaks(x, 0)));
  };
  auto ifOutliers = [&](function_ref<Value()> slow, function_ref<Value()> usual,
                        ArrayRef<SizeExpr> sizes) {
    return rounding.getThreshold()
               ? branchOn(b, hasOutliers, slow, usual, sizes)
               : usual();
  };
  auto getScales = [&](Value magnitudes) {
    return b.max(b.scale(magnitudes, 1.0 / INT8_MAX),
                 b.scalarLike(x, std::numeric_limits<float>::min()));
  };
  Value rowScales = ifOutliers(
      [&] {
        return getScales(findPeaks(
            b.mul(x, b.cast(b.negate(findOutliers()), elementOf(x))), 1));
      },
      [&] { return getScales(peaks); }, {rows, 1});

  constexpr int zeroPoint = 128;
  Type byte = types.getIntegerType(8, /*isSigned=*/false);
  Value zero = b.scalar(byte, zeroPoint);
  Value steps =
      callOperator(b, "QuantizeLinear", /*isContrib=*/false,
                   {b.div(x, rowScales), one, zero}, {{b.shape(x), byte}})
          .front();
  Value sums = callOperator(b, "MatMulInteger", /*isContrib=*/false,
                            {steps, weight.getValues(), zero},
                            {{Shape{rows, shape.back()}, types.getI32Type()}})
                   .front();
  // ONNX Runtime scales inside its kernel only by a product that it cannot
  // fold. Given the rows' scales there, it would scale the bias too.
  Value scaled = b.mul(b.cast(sums, elementOf(x)),
                       b.mul(b.select(hasOutliers, one, one), columnScales));
  auto addOutliers = [&] {
    Value columns = findTrue(b, findOutliers());
    Value kept = b.mul(
        b.shift(b.cast(b.gather(steps, columns, 1), elementOf(x)), -zeroPoint),
        rowScales);
    Value matrix =
        b.mul(b.cast(b.gather(weight.getValues(), columns, 0), elementOf(x)),
              columnScales);
    return b.add(b.mul(scaled, rowScales),
                 b.matmul(b.sub(b.gather(x, columns, 1), kept), matrix));
  };
  Value result =
      b.reshape(ifOutliers(
                    addOutliers, [&] { return b.mul(scaled, rowScales); },
                    b.shape(scaled)),
                shape);
  return op.getBias() ? b.add(result, op.getBias()) : result;
}
