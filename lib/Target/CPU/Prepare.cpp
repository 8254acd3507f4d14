//===- Prepare.cpp - Brings a function into the kernels' terms ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Prepare.h"

#include "../Native/Preparation.h"
#include "IntegerConvolutions.h"
#include "QuantizedPanels.h"
#include "TunedKernels.h"
#include "WholeNumbers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Linalg/Lowering.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

/// Rebuilds `op` in f32, with what its kernel does not do moved out of it.
static SmallVector<Value> adaptToKernel(TensorBuilder &b, CompositeOp op) {
  Value bias;
  Operation *wide = b.getBuilder().clone(*op);
  b.getBuilder().setInsertionPoint(wide);
  if (auto rope = dyn_cast<RopeOp>(wide))
    gatherTables(b, rope);
  for (OpOperand &operand : wide->getOpOperands())
    if (!operand.get().getType().isIndex())
      operand.set(b.widen(operand.get()));
  if (auto linear = dyn_cast<LinearOp>(wide);
      linear && (bias = linear.getBias()))
    linear.getBiasMutable().clear();

  b.getBuilder().setInsertionPoint(op);
  SmallVector<Value> results;
  for (auto [old, value] :
       llvm::zip_equal(op->getResults(), wide->getResults())) {
    value.setType(typeOf(old).clone(b.getBuilder().getF32Type()));
    results.push_back(
        b.cast(bias ? b.add(value, bias) : Value(value), elementOf(old)));
  }
  return results;
}

static void expandUnreadRoundings(func::FuncOp function) {
  bool hasChanged = false;
  function.walk([&](FakeQuantizeOp op) { hasChanged |= !staysRounded(op); });
  if (hasChanged)
    decomposeOps(function, [](CompositeOp op) {
      auto input = dyn_cast<FakeQuantizeOp>(*op);
      return input && !staysRounded(input);
    });
}

/// Multiplies bytes, less a zero point that all share, as integers.
static void multiplyBytes(GraphRewriter &rewriter, LinearOp op, VectorUnit unit,
                          DenseMap<Value, Value> &rounded) {
  TensorBuilder &b = rewriter.b;
  auto centered = op.getInput().getDefiningOp<SubOp>();
  auto widened =
      (centered ? centered.getLhs() : op.getInput()).getDefiningOp<CastOp>();
  Value zero = centered ? skipBroadcast(centered.getRhs()) : Value();
  std::optional<QuantizedMatrix> matrix =
      widened ? QuantizedMatrix::match(findProductSource(op)) : std::nullopt;
  if (!matrix || !elementOf(widened.getInput()).isInteger(8) ||
      (zero && product(b.shape(zero)) != 1) ||
      !takesIntegers(*matrix,
                     getRoundingBlock(INT64_MAX, matrix->getDepth())) ||
      op.getInput().getType().getShape().back() != matrix->getDepth())
    return;

  // A tensor always gets the same shift, so its linears share the result.
  auto asIntegers = [&](Value rows, double shift) {
    Value &integers = rounded[rows];
    if (!integers) {
      OpBuilder::InsertionGuard guard(b.getBuilder());
      b.getBuilder().setInsertionPointAfterValue(rows);
      integers = b.create<FakeQuantizeOp>(elementOf(op), b.shift(rows, shift),
                                          b.getBuilder().getI8Type(),
                                          IntegerAttr(), FloatAttr());
      integers.getDefiningOp()->setAttr(wholeAttrName,
                                        b.getBuilder().getUnitAttr());
    }
    return integers;
  };
  auto multiply = [&](Value rows) {
    return b.create<LinearOp>(elementOf(op), rows, op.getWeight(), Value(),
                              op.getTransposed());
  };
  // Most activations lie near their zero point, so these have few residues.
  if (centered && !unit.hasByteDot &&
      findWholeMagnitude(centered).value_or(HUGE_VAL) <= UINT8_MAX)
    return rewriter.replace(op, multiply(asIntegers(centered, 0)));

  // What signed bytes leave out is a product of its own.
  double middle = elementOf(widened.getInput()).isUnsignedInteger() ? 128 : 0;
  Value bytes = asIntegers(widened, -middle);
  Value rest = b.scalarLike(op, middle);
  rest = zero ? b.sub(rest, b.reshape(zero, {})) : rest;
  rest = b.flatten(multiply(b.broadcast(rest, {1, matrix->getDepth()})));
  rewriter.replace(op, b.add(multiply(bytes), rest));
}

/// An exact convolution of integers is imported so.
static bool isConvolutionInF64(Operation *op) {
  return isa<ConvOp>(op) && elementOf(op->getResult(0)).isF64();
}

void cpu::prepare(func::FuncOp function, const TiedTables &tied,
                  VectorUnit unit, bool tuned) {
  decomposeOps(function, [&](CompositeOp op) {
    if (tuned && isConvolutionInF64(op))
      return false;
    auto embedding = dyn_cast<EmbeddingOp>(*op);
    return !tuned || !hasKernel(op) ||
           (embedding && !tied.contains(embedding) &&
            !findQuantizedWeight(embedding.getTable()));
  });

  widenSums(function);
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<CompositeOp>([&](CompositeOp op) {
      if (!isa<DequantizeOp, KVUpdateOp>(op) && !isConvolutionInF64(op))
        rewriter.replaceOp(op, adaptToKernel(rewriter.b, op));
    });
    if (tuned)
      rewriter.forEach<TopKOp>([&](TopKOp op) {
        // Generated code reads a row once for each element taken.
        if (op.getType().getShape().back() != 1)
          makeSortable(rewriter.b, op);
      });
  }
  gatherShards(function);
  if (tuned)
    normalize(function);
  else
    tidyUp(function);
  unpackUnreadWeights(function);
  if (tuned) {
    GraphRewriter rewriter(function);
    DenseMap<Value, Value> rounded;
    rewriter.forEach<LinearOp>(
        [&](LinearOp op) { multiplyBytes(rewriter, op, unit, rounded); });
  }
  expandUnreadRoundings(function);
  if (tuned)
    convolveIntegers(function, unit);
}
