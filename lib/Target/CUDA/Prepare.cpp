//===- Prepare.cpp - Ops in the forms that the kernels take ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Native/Preparation.h"
#include "Kernels.h"
#include "Packing.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Sensitive.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Linalg/Lowering.h"

using namespace mlir;
using namespace mlir::weft;

/// The kernel takes one index. The gather that makes it checks the others.
static Value joinIndices(TensorBuilder &b, ScatterOp op) {
  Shape shape = b.shape(op);
  ArrayRef<SizeExpr> indexed =
      ArrayRef(shape).take_front(op.getIndices().size());
  Value places = b.gather(b.reshape(b.iota(product(indexed)), indexed),
                          llvm::to_vector(op.getIndices()), 0);
  Value rows = b.reshape(
      op.getInput(),
      joinShapes(product(indexed), ArrayRef(shape).drop_front(indexed.size())));
  return b.reshape(b.create<ScatterOp>(elementOf(op), rows, places,
                                       op.getUpdates(), op.getCombinerAttr()),
                   shape);
}

/// Lets the tensor cores multiply quantised weights.
static void narrowQuantized(func::FuncOp function, bool autocasts) {
  DenseMap<Operation *, StringRef> sensitive =
      findSensitiveOps(function, /*countsIntegers=*/false);
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  DenseMap<std::pair<Block *, Value>, Value> rounded;
  rewriter.forEach<LinearOp>([&](LinearOp op) {
    if (!findQuantizedWeight(cuda::findSources(op).front().matrix) ||
        isKeptWide(op) || sensitive.contains(op))
      return;
    op->setAttr(cuda::narrowsAttrName, b.getBuilder().getUnitAttr());
    if (!autocasts || !elementOf(skipWidening(op.getInput())).isF32())
      return;
    Value &input = rounded[{op->getBlock(), op.getInput()}];
    input = input
                ? input
                : b.widen(b.cast(op.getInput(), b.getBuilder().getBF16Type()));
    op.getInputMutable().set(input);
  });
}

static bool isRearrangement(Operation *op) {
  return isa_and_present<ReshapeOp, TransposeOp>(op);
}

/// Moves a cast up to an attention or a norm, or down to a linear or the write
/// to a cache, whose kernel then does it too.
static void moveToKernel(CastOp op) {
  SmallVector<Operation *> above, below;
  Value source = op.getInput(), result = op;
  for (; isRearrangement(source.getDefiningOp()) && source.hasOneUse();
       source = above.back()->getOperand(0))
    above.push_back(source.getDefiningOp());
  for (; result.hasOneUse() && isRearrangement(getSoleUser(result));
       result = below.back()->getResult(0))
    below.push_back(getSoleUser(result));

  bool widens = skipWidening(op) != op.getResult();
  bool goesUp = !widens && source.hasOneUse() &&
                isa_and_present<AttentionOp, NormOp>(source.getDefiningOp());
  ArrayRef<Operation *> passed = goesUp ? above : below;
  Operation *user = getSoleUser(result);
  if (passed.empty() || !(goesUp || isa_and_present<InsertOp>(user) ||
                          (widens && isa_and_present<LinearOp>(user))))
    return;
  Type target = elementOf(op),
       carried = goesUp ? target : elementOf(op.getInput());
  op.replaceAllUsesWith(op.getInput());
  for (Operation *each : passed)
    each->getResult(0).setType(typeOf(each->getResult(0)).clone(carried));
  Value input = goesUp ? source : result;
  op->moveAfter(input.getDefiningOp());
  input.replaceAllUsesWith(op);
  op.getInputMutable().set(input);
  op.getResult().setType(typeOf(input).clone(target));
}

static void moveCasts(func::FuncOp function) {
  SmallVector<CastOp> casts;
  function.walk([&](CastOp op) { casts.push_back(op); });
  llvm::for_each(casts, moveToKernel);
}

void cuda::prepare(func::FuncOp function, const CUDAOptions &options) {
  {
    // Large heads are those of a latent, which many query heads share.
    GraphRewriter rewriter(function);
    rewriter.forEach<AttentionOp>([&](AttentionOp op) {
      if (!hasKernel(op))
        rewriter.replace(op, decomposeAttention(rewriter.b, op,
                                                op.getOperands(), std::nullopt,
                                                /*stacksGroups=*/true));
    });
  }
  decomposeOps(function, [](CompositeOp op) { return !hasKernel(op); });
  widenSums(function, /*keepsMatmuls=*/true);
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<RopeOp>(
        [&](RopeOp op) { native::gatherTables(rewriter.b, op); });
    rewriter.forEach<TopKOp>(
        [&](TopKOp op) { native::makeSortable(rewriter.b, op); });
  }
  native::gatherShards(function);
  normalize(function);
  native::unpackUnreadWeights(function);
  mergeProjections(function);
  {
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    rewriter.forEach<LinearOp>([&](LinearOp op) {
      Value bias = op.getBias();
      if (!bias)
        return;
      op.getBiasMutable().clear();
      b.getBuilder().setInsertionPointAfter(op);
      Value sum = b.add(op, bias);
      op.getResult().replaceAllUsesExcept(sum, sum.getDefiningOp());
    });
    rewriter.forEach<ScatterOp>([&](ScatterOp op) {
      if (op.getIndices().size() > 1)
        rewriter.replace(op, joinIndices(b, op));
    });
  }
  // That needs to see what its inputs were widened from, and adds casts.
  moveCasts(function);
  narrowQuantized(function, options.autocastsToBF16);
  moveCasts(function);
}
