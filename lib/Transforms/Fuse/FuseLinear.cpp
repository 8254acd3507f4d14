//===- FuseLinear.cpp - Finds linear layers and embeddings ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSELINEAR
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// A matrix is a weight if it is constant, or an argument of a fixed shape.
static bool isWeight(Value matrix) {
  bool isOne = rankOf(matrix) == 2;
  while (isa_and_present<TransposeOp, ReshapeOp>(matrix.getDefiningOp()))
    matrix = matrix.getDefiningOp()->getOperand(0);
  if (isa<BlockArgument>(matrix))
    return (isOne || rankOf(matrix) == 2) && typeOf(matrix).hasStaticShape();
  return isConstantData(matrix);
}

static void fuseLinear(GraphRewriter &rewriter, MatmulOp op) {
  TensorBuilder &b = rewriter.b;
  Shape matrix = getCompactShape(b, op.getRhs());
  SizeExpr inputs = b.shape(op.getLhs()).back(), outputs = b.shape(op).back();
  Value weight = skipBroadcast(op.getRhs());
  // With one input it is an outer product, such as positions times frequencies.
  if (!isa<FloatType>(elementOf(op)) || inputs == 1)
    return;
  if (!isWeight(weight)) {
    if (isConstantData(skipBroadcast(op.getLhs())))
      remarkMissed(
          op.getLoc(), "linear",
          "its constant matrix is the left operand, not the right one");
    return;
  }
  if (product(ArrayRef(matrix).drop_back(2)) != 1)
    return remarkMissed(op.getLoc(), "linear",
                        "it has a constant matrix for each entry of a batch");
  if (ArrayRef(matrix).take_back(2) != ArrayRef<SizeExpr>{inputs, outputs})
    return remarkMissed(
        op.getLoc(), "linear",
        "the size of an axis that it multiplies along is not fixed");

  Value result = op, bias;
  while (Operation *user = getSoleUser(result)) {
    if (isa<AddOp>(user) && !bias) {
      Value other = getOtherOperand(user, result);
      if (other == result || !isRowVector(b, other) ||
          !(isConstantData(skipBroadcast(other)) ||
            isa<BlockArgument>(skipBroadcast(other))))
        break;
      bias = other;
    } else if (!isa<ReshapeOp>(user) || rankOf(user->getResult(0)) == 0 ||
               b.shape(user->getResult(0)).back() != outputs) {
      break;
    }
    result = user->getResult(0);
  }

  Location loc = op.getLoc();
  rewriter.moveBefore(result.getDefiningOp());
  b.setLoc(loc);
  Shape rows = b.shape(result);
  rows.back() = inputs;
  // Rows that were flattened only for the product keep their axes.
  if (auto reshape = op.getLhs().getDefiningOp<ReshapeOp>()) {
    Shape source = b.shape(reshape.getInput());
    if (source.size() > rows.size() && source.back() == inputs)
      rows = source;
  }
  while (auto reshape = weight.getDefiningOp<ReshapeOp>()) {
    if (!b.areSameShape(b.shape(reshape.getInput()), {inputs, outputs}))
      break;
    weight = reshape.getInput();
  }
  weight = b.reshape(weight, {inputs, outputs});
  auto transpose = weight.getDefiningOp<TransposeOp>();
  bool isTransposed = transpose && transpose.getPermutation()[0] == 1;
  Value input = b.reshape(op.getLhs(), rows);
  Value linear = b.create<LinearOp>(
      elementOf(input), input, isTransposed ? transpose.getInput() : weight,
      bias ? toRowVector(b, bias) : bias, isTransposed);
  remarkFused(loc, "linear",
              inputs.str() + " to " + outputs.str() + (bias ? ", bias" : ""));
  rewriter.replace(result, b.reshape(linear, b.shape(result)));
}

static void fuseEmbedding(GraphRewriter &rewriter, GatherOp op) {
  Value table = op.getInput();
  if (op.getAxis() != 0 || op.getIndices().size() != 1 || rankOf(table) != 2 ||
      !isa<FloatType>(elementOf(table)) || !isWeight(table))
    return;
  remarkFused(op.getLoc(), "embedding",
              Twine(typeOf(table).getDimSize(0)) + " rows");
  rewriter.replace(op, rewriter.b.create<EmbeddingOp>(elementOf(table), table,
                                                      op.getIndices()[0]));
}

void weft::remarkIfUnfused(func::FuncOp function, StringRef pass) {
  MatmulOp product;
  WalkResult search = function.walk([&](Operation *op) {
    if (auto matmul = dyn_cast<MatmulOp>(op); matmul && !product) {
      Value matrix = skipBroadcast(matmul.getRhs());
      if (rankOf(matrix) == 2 && typeOf(matrix).getDimSize(0) > 1 &&
          isa<FloatType>(elementOf(matrix)) && isWeight(matrix))
        product = matmul;
    }
    return isa<LinearOp, LMHeadOp>(op) ? WalkResult::interrupt()
                                       : WalkResult::advance();
  });
  if (product && !search.wasInterrupted())
    emitRemark(product.getLoc())
        << pass
        << " finds products but no linears; run weft-normalize-phase and "
           "weft-fuse-phase before it";
}

namespace {
struct FuseLinearPass : weft::impl::WeftFuseLinearBase<FuseLinearPass> {
  void runOnOperation() override {
    if (failed(stateAssumptions(getOperation())))
      return signalPassFailure();
    {
      GraphRewriter rewriter(getOperation());
      rewriter.forEach<MatmulOp>(
          [&](MatmulOp op) { fuseLinear(rewriter, op); });
      rewriter.forEach<GatherOp>(
          [&](GatherOp op) { fuseEmbedding(rewriter, op); });
      if (rewriter.isIdle())
        return;
    }
    normalize(getOperation());
  }
};
} // namespace
