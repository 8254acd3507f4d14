//===- Prepare.cpp - Brings a function into the kernels' terms ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Prepare.h"

#include "WeightSource.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Runtime/ABI.h"
#include "weft/Target/Linalg/Lowering.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

static bool hasKernel(CompositeOp op) {
  if (llvm::any_of(op->getOperandTypes(), [](Type type) {
        return getElementTypeOrSelf(type).isF64();
      }))
    return false;
  if (auto attention = dyn_cast<AttentionOp>(*op))
    return llvm::all_of(op->getOperands().take_front(3), [](Value operand) {
      int64_t size = typeOf(operand).getDimSize(3);
      return size > 0 && size <= runtime::largestHeadSize;
    });
  if (isa<RopeOp>(op))
    return rankOf(op->getResult(0)) <= 4;
  return isa<LinearOp, NormOp, EmbeddingOp>(op);
}

/// Rebuilds `op` in f32, with what its kernel does not do moved out of it.
static Value adaptToKernel(TensorBuilder &b, CompositeOp op) {
  Value result = op->getResult(0), bias;
  Operation *wide = b.getBuilder().clone(*op);
  b.getBuilder().setInsertionPoint(wide);
  if (auto rope = dyn_cast<RopeOp>(wide); rope && rope.getPositions()) {
    for (OpOperand *table : {&rope.getCosMutable(), &rope.getSinMutable()})
      table->set(b.gather(table->get(), Value(rope.getPositions()), 0));
    rope.getPositionsMutable().clear();
  }
  for (OpOperand &operand : wide->getOpOperands())
    if (!operand.get().getType().isIndex())
      operand.set(b.widen(operand.get()));
  if (auto linear = dyn_cast<LinearOp>(wide);
      linear && (bias = linear.getBias()))
    linear.getBiasMutable().clear();

  b.getBuilder().setInsertionPoint(op);
  Value value = wide->getResult(0);
  value.setType(typeOf(result).clone(b.getBuilder().getF32Type()));
  return b.cast(bias ? b.add(value, bias) : value, elementOf(result));
}

/// A table that a linear packs anyway is read there, and so is stored once.
static void decomposeUntiedEmbeddings(func::FuncOp function) {
  DenseSet<std::pair<Value, int>> packed;
  function.walk([&](LinearOp op) {
    WeightSource source = findWeightSource(op);
    packed.insert({source.matrix, source.isTransposed});
  });
  decomposeOps(function, [&](CompositeOp op) {
    auto embedding = dyn_cast<EmbeddingOp>(*op);
    if (!embedding)
      return false;
    WeightSource source = findWeightSource(embedding);
    return !isStored(source.matrix) ||
           !packed.contains({source.matrix, source.isTransposed});
  });
}

LogicalResult cpu::prepare(func::FuncOp function, bool tuned) {
  inlineRegions(function);
  WalkResult search = function.walk([](OpaqueOp op) -> WalkResult {
    return emitError(op.getLoc(), "the operator ")
           << op.getOperatorName() << " is not supported in native code";
  });
  if (search.wasInterrupted() || failed(stateAssumptions(function)))
    return failure();
  decomposeOps(function,
               [&](CompositeOp op) { return !tuned || !hasKernel(op); });
  decomposeUntiedEmbeddings(function);
  widenSums(function);
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<CompositeOp>([&](CompositeOp op) {
      rewriter.replace(op->getResult(0), adaptToKernel(rewriter.b, op));
    });
  }
  if (tuned)
    normalize(function);
  else
    tidyUp(function);
  return success();
}
