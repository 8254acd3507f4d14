//===- Prepare.cpp - Brings a function into the kernels' terms ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Prepare.h"

#include "QuantizedMatrix.h"
#include "TunedKernels.h"
#include "WeightSource.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Linalg/Lowering.h"

#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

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

/// Gives the rows a type that the kernel sorts, and keeps their order.
/// Generated code reads a row once for each element taken.
static void adaptToKernel(TensorBuilder &b, TopKOp op) {
  if (op.getType().getShape().back() == 1)
    return;
  Value rows = op.getInput();
  bool isUnsigned64 = elementOf(rows).isUnsignedInteger(64);
  rows = isa<FloatType>(elementOf(rows)) ? b.widen(rows)
                                         : b.cast(rows, elementOf(op));
  if (isUnsigned64)
    rows = b.map(ScalarKind::Xor, {rows, b.fromSize(INT64_MIN)});
  op.getInputMutable().set(rows);
}

/// A shard of anything but a weight is gathered when the model runs.
static Value gatherShard(TensorBuilder &b, ShardOp op) {
  Partition partition = getPartition(op), rows;
  SmallVector<int64_t> all;
  for (ArrayRef<int64_t> held : partition.positions) {
    rows.positions.push_back(llvm::to_vector(
        llvm::seq<int64_t>(all.size(), all.size() + held.size())));
    all.append(held.begin(), held.end());
  }
  Value table = b.indices(all);
  Value mine = ShardOp::create(b.getBuilder(), b.getLoc(),
                               typeOf(table).clone({partition.getLocalSize()}),
                               table, 0, rows.encode(op.getContext()));
  Value part = b.gather(op.getInput(), mine, op.getAxis());
  if (!llvm::is_contained(all, Partition::zero))
    return part;
  Shape along(rankOf(part), 1);
  along[op.getAxis()] = partition.getLocalSize();
  return b.select(b.reshape(b.le(b.fromSize(0), mine), along), part,
                  b.scalarLike(part, 0));
}

static void gatherShards(func::FuncOp function) {
  if (!function->hasAttr(ranksAttrName))
    return;
  GraphRewriter rewriter(function);
  rewriter.forEach<ShardOp>([&](ShardOp op) {
    if (!isStored(op))
      rewriter.replace(op, gatherShard(rewriter.b, op));
  });
}

static void unpackWhatKernelsCannotRead(func::FuncOp function) {
  DenseSet<Operation *> unread;
  function.walk([&](Operation *op) {
    if (auto weight = dyn_cast<DequantizeOp>(op);
        weight && !staysPacked(weight))
      unread.insert(op);
    if (isa<EmbeddingOp>(op) &&
        unread.contains(findQuantizedWeight(op->getOperand(0))))
      unread.insert(op);
  });
  if (!unread.empty()) {
    decomposeOps(function, [&](CompositeOp op) { return unread.erase(op); });
    gatherShards(function);
  }
  bool hasChanged = false;
  function.walk([&](FakeQuantizeOp op) { hasChanged |= !staysRounded(op); });
  if (hasChanged)
    decomposeOps(function, [](CompositeOp op) {
      auto input = dyn_cast<FakeQuantizeOp>(*op);
      return input && !staysRounded(input);
    });
}

void cpu::prepare(func::FuncOp function, const TiedTables &tied, bool tuned) {
  decomposeOps(function, [&](CompositeOp op) {
    auto embedding = dyn_cast<EmbeddingOp>(*op);
    return !tuned || !hasKernel(op) ||
           (embedding && !tied.contains(embedding) &&
            !findQuantizedWeight(embedding.getTable()));
  });

  widenSums(function);
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<CompositeOp>([&](CompositeOp op) {
      if (!isa<DequantizeOp>(op))
        rewriter.replace(op->getResult(0), adaptToKernel(rewriter.b, op));
    });
    if (tuned)
      rewriter.forEach<TopKOp>(
          [&](TopKOp op) { adaptToKernel(rewriter.b, op); });
  }
  gatherShards(function);
  if (tuned)
    normalize(function);
  else
    tidyUp(function);
  unpackWhatKernelsCannotRead(function);
}
