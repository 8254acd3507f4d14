//===- IntegerProducts.cpp - Products of bytes, for --quantize=int8 -------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Quantized.h"
#include "weft/Analysis/EvenRows.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Transforms/GraphRewriter.h"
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

static bool suitsIntegers(LinearOp op) {
  auto rounding = op.getInput().getDefiningOp<FakeQuantizeOp>();
  auto weight = op.getWeight().getDefiningOp<DequantizeOp>();
  if (!rounding || !weight || op.getTransposed() || op.getReduces() ||
      rounding.getBlock() || rounding.getThreshold() ||
      !rounding.getNarrowType().isInteger() || !elementOf(op).isF32())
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

namespace {
/// Activations are `(steps - zero) * scale * rowScales`.
struct Bytes {
  Value steps, zero, scale;
  /// Null if the rows share `scale`.
  Value rowScales;
};
} // namespace

/// A runtime's kernel takes one scale. Scales for rows cost three more passes
/// over the activations, each a tenth of the product's time.
static bool canShareScale(Value x) {
  auto spread = x.getDefiningOp<HadamardOp>();
  // A smaller block leaves outliers that would coarsen every row.
  constexpr uint64_t smallestBlock = 16;
  return spread && spread.getBlock() >= smallestBlock && hasEvenRows(spread);
}

/// Returns true if a NaN in `x` comes with a whole row of them.
static bool hasOnlyRowsOfNaN(Value x) {
  SetVector<Value> sources;
  sources.insert(x);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    // These make no NaN of finite numbers.
    if (isa_and_present<AddOp, CastOp, GeluOp, GeluTanhOp, HadamardOp, MaxOp,
                        MinOp, MulOp, ReshapeOp, SigmoidOp, SiluOp, SliceOp,
                        TanhOp>(op))
      sources.insert_range(op->getOperands());
    else if (!sources[next].getType().isIndex() &&
             !isa_and_present<LinearOp, NormOp>(op) &&
             !isConstantData(sources[next]))
      return false;
  }
  return true;
}

static Bytes roundToBytes(TensorBuilder &b, Value x) {
  int64_t last = rankOf(x) - 1;
  Type byte = b.getBuilder().getIntegerType(8, /*isSigned=*/false);
  Value zero = b.scalar(byte, 128), none = b.scalarLike(x, 0);
  auto quantize = [&](Value input, Value scale) {
    return callOperator(b, "QuantizeLinear", /*isContrib=*/false,
                        {input, scale, zero}, {{b.shape(x), byte}})
        .front();
  };
  auto getLargest = [&](Value tensor) {
    return b.reshape(
        b.reduce(Combiner::Max, tensor, llvm::to_vector(llvm::seq(last + 1))),
        {});
  };
  auto getScales = [&](Value peaks) {
    return b.max(b.scale(peaks, 1.0 / INT8_MAX),
                 b.scalarLike(x, std::numeric_limits<float>::min()));
  };
  Value peaks = b.max(b.reduce(Combiner::Max, x, last),
                      b.neg(b.reduce(Combiner::Min, x, last)));
  if (canShareScale(x)) {
    // DynamicQuantizeLinear would let one row's NaN spoil the others.
    Value isFinite = b.lt(peaks, b.scalarLike(x, HUGE_VAL));
    Value scale = getScales(getLargest(b.select(isFinite, peaks, none)));
    return {quantize(x, scale), zero, scale, nullptr};
  }
  // ReduceMax may pass over a NaN, which would then be rounded to a number.
  if (!hasOnlyRowsOfNaN(x)) {
    Value sums = b.reduce(Combiner::Add, x, last);
    peaks = b.select(b.eq(sums, sums), peaks, sums);
  }
  Value rowScales = getScales(peaks), one = b.scalarLike(x, 1);
  // ONNX Runtime scales inside its kernel only by a product that it cannot
  // fold. Given the rows' scales there, it would scale the bias too.
  Value unfoldedOne = b.select(b.lt(getLargest(peaks), none), one, one);
  return {quantize(b.mul(x, b.div(one, rowScales)), one), zero, unfoldedOne,
          rowScales};
}

static Value multiply(TensorBuilder &b, const Bytes &x, LinearOp op) {
  auto weight = op.getWeight().getDefiningOp<DequantizeOp>();
  Value sums = callOperator(b, "MatMulInteger", /*isContrib=*/false,
                            {x.steps, weight.getValues(), x.zero},
                            {{b.shape(op), b.getBuilder().getI32Type()}})
                   .front();
  Value columnScales = b.widen(b.flatten(weight.getScales()));
  Value y = b.mul(b.cast(sums, elementOf(op)), b.mul(x.scale, columnScales));
  if (x.rowScales)
    y = b.mul(y, x.rowScales);
  return op.getBias() ? b.add(y, op.getBias()) : y;
}

void onnx_export::legalizeIntegerProducts(func::FuncOp function) {
  GraphRewriter rewriter(function);
  // Whether rows can share a scale depends on the linears before them.
  llvm::DenseMap<Value, Bytes> rounded;
  SmallVector<LinearOp> products;
  rewriter.forEach<LinearOp>([&](LinearOp op) {
    if (!suitsIntegers(op))
      return;
    products.push_back(op);
    auto rounding = op.getInput().getDefiningOp<FakeQuantizeOp>();
    rewriter.moveBefore(rounding);
    if (!rounded.contains(rounding))
      rounded[rounding] = roundToBytes(rewriter.b, rounding.getInput());
  });
  for (LinearOp op : products) {
    rewriter.moveBefore(op);
    rewriter.replace(op, multiply(rewriter.b, rounded.at(op.getInput()), op));
  }
}
