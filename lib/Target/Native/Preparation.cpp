//===- Preparation.cpp - Rewrites that every target's kernels need --------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Preparation.h"
#include "QuantizedMatrix.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Quantization.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::native;

void native::gatherTables(TensorBuilder &b, RopeOp op) {
  if (!op.getPositions())
    return;
  for (OpOperand *table : {&op.getCosMutable(), &op.getSinMutable()})
    table->set(b.gather(table->get(), Value(op.getPositions()), 0));
  op.getPositionsMutable().clear();
}

void native::makeSortable(TensorBuilder &b, TopKOp op) {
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

void native::gatherShards(func::FuncOp function) {
  if (!function->hasAttr(ranksAttrName))
    return;
  GraphRewriter rewriter(function);
  rewriter.forEach<ShardOp>([&](ShardOp op) {
    if (!isStored(op))
      rewriter.replace(op, gatherShard(rewriter.b, op));
  });
}

void native::unpackUnreadWeights(func::FuncOp function) {
  // Packing reads scales where they are stored, even if they are all the same.
  function.walk([](DequantizeOp op) {
    RankedTensorType type = op.getScales().getType();
    std::optional<double> scale = getSplat(op.getScales());
    if (!scale || !op.getScales().getDefiningOp<BroadcastOp>())
      return;
    OpBuilder builder(op);
    auto all = DenseElementsAttr::get(
        type, getNumberAttr(type.getElementType(), *scale));
    op.getScalesMutable().set(ConstantOp::create(
        builder, op.getLoc(), type, cast<DenseIntOrFPElementsAttr>(all)));
  });

  DenseSet<Operation *> unread = findUnpacked(function);
  function.walk([&](EmbeddingOp op) {
    if (unread.contains(findQuantizedWeight(op.getTable())))
      unread.insert(op);
  });
  if (!unread.empty()) {
    decomposeOps(function, [&](CompositeOp op) { return unread.erase(op); });
    gatherShards(function);
  }
}
