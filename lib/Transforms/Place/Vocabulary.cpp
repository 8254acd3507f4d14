//===- Vocabulary.cpp - Splitting embeddings and heads --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vocabulary.h"

#include "Parts.h"
#include "Sums.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr int64_t rowMultiple = 16;

static Partition splitVocabulary(int64_t tokens, int64_t ranks) {
  int64_t rows = llvm::alignTo(llvm::divideCeil(tokens, ranks), rowMultiple);
  Partition partition;
  partition.positions.resize(ranks);
  for (int64_t token = 0; token < rows * ranks; ++token)
    partition.positions[token / rows].push_back(
        token < tokens ? token : Partition::zero);
  return partition;
}

Value weft::buildPerRank(TensorBuilder &b, ArrayRef<int64_t> numbers) {
  Partition oneEach;
  for (int64_t rank : llvm::seq<int64_t>(numbers.size()))
    oneEach.positions.push_back({rank});
  return b.reshape(buildShard(b, b.indices(numbers), {0, oneEach}), {});
}

static Value shardEmbedding(TensorBuilder &b, EmbeddingOp op, int64_t ranks) {
  int64_t tokens = op.getTable().getType().getDimSize(0);
  Partition partition = splitVocabulary(tokens, ranks);
  int64_t rows = partition.getLocalSize();
  Value offset =
      buildPerRank(b, llvm::map_to_vector(llvm::seq(ranks), [&](int64_t rank) {
                     return rank * rows;
                   }));
  // This gather checks the ids, and wraps negative ones.
  Value row = b.sub(b.gather(b.iota(tokens), Value(op.getIds()), 0), offset);
  Value zero = b.fromSize(0);
  Value isHere = b.both(b.le(zero, row), b.lt(row, b.fromSize(rows)));
  Value table = buildShard(b, op.getTable(), {0, partition});
  Value found = b.widen(
      b.create<EmbeddingOp>(elementOf(op), table, b.select(isHere, row, zero)));
  found = b.select(b.unsqueeze(isHere, rankOf(isHere)), found,
                   b.scalarLike(found, 0));
  return b.cast(b.create<AllReduceOp>(elementOf(found), found, IntegerAttr()),
                elementOf(op));
}

static Value shardHead(TensorBuilder &b, LMHeadOp op, int64_t ranks) {
  int64_t tokens = op.getType().getShape().back();
  Partition partition = splitVocabulary(tokens, ranks);
  Value weight =
      buildShard(b, op.getWeight(), {!op.getTransposed(), partition});
  Value bias =
      op.getBias() ? buildShard(b, op.getBias(), {0, partition}) : Value();
  Value part = b.create<LMHeadOp>(elementOf(op), op.getInput(), weight, bias,
                                  op.getTransposedAttr(), op.getScaleAttr(),
                                  op.getSoftcapAttr());
  return buildAllGather(b, part, {rankOf(op) - 1, partition}, tokens);
}

static bool comesFromInput(Value ids) {
  Operation *op = ids.getDefiningOp();
  return !op ||
         (isa<ElementwiseOp, ReshapeOp, BroadcastOp, SliceOp, ConcatOp>(op) &&
          llvm::any_of(op->getOperands(), [](Value operand) {
            return !operand.getType().isIndex() && comesFromInput(operand);
          }));
}

void weft::shardVocabulary(GraphRewriter &rewriter, func::FuncOp function,
                           int64_t ranks) {
  auto isLargeEmbedding = [](Value value) {
    auto op = value.getDefiningOp<EmbeddingOp>();
    return op && op.getTable().getType().getDimSize(0) > rowMultiple;
  };
  DenseSet<Value> chosen;
  for (EmbeddingOp op : function.getOps<EmbeddingOp>())
    if (isLargeEmbedding(op) && comesFromInput(op.getIds()) && feedsLayers(op))
      for (Term term : findTerms(findEnclosingSum(op), isLargeEmbedding))
        if (isLargeEmbedding(term.value))
          chosen.insert(term.value);

  rewriter.forEach<EmbeddingOp>([&](EmbeddingOp op) {
    if (!chosen.contains(op))
      return;
    remarkFused(op.getLoc(), "split", "an embedding, by tokens");
    rewriter.replace(op, shardEmbedding(rewriter.b, op, ranks));
  });
  rewriter.forEach<LMHeadOp>([&](LMHeadOp op) {
    if (op->getParentOp() != function ||
        !op.getWeight().getType().hasStaticShape() ||
        op.getType().getShape().back() <= rowMultiple)
      return remarkMissed(op.getLoc(), "split",
                          "a head stays whole on each rank: it is tiny, in a "
                          "loop or of no fixed size");
    remarkFused(op.getLoc(), "split", "a head, by tokens");
    rewriter.replace(op, shardHead(rewriter.b, op, ranks));
  });
}
