//===- Shard.cpp - Split weights and work among ranks ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Parts.h"
#include "RowSelection.h"
#include "Vocabulary.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTSHARD
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
struct Heads {
  int64_t queries, keys;
};
} // namespace

/// Heads are the positions of an axis that some operand has fewer of.
static std::optional<Heads> findGroups(FactoredOp op) {
  Factors factors = op.getFactors();
  for (const Factor &factor : factors.getAll()) {
    if (factor.grouped.empty() || factor.results[0] == noAxis)
      continue;
    int64_t count = typeOf(op->getResult(0)).getDimSize(factor.results[0]);
    Heads heads{count, count};
    for (unsigned operand : factor.grouped)
      heads.keys = std::min(
          heads.keys,
          typeOf(op->getOperand(operand)).getDimSize(factor.operands[operand]));
    return heads;
  }
  return std::nullopt;
}

/// Returns the heads of the attention, fused or not, that `value` comes from.
static std::optional<Heads> findHeads(Value value, int depth = 8) {
  Operation *op = value.getDefiningOp();
  std::optional<Heads> own;
  if (isa_and_present<MatmulOp>(op) && rankOf(value) == 4)
    own = {typeOf(value).getDimSize(1), typeOf(value).getDimSize(1)};
  if (auto factored = dyn_cast_if_present<FactoredOp>(op))
    own = findGroups(factored);
  if (own)
    return own->queries > 0 && own->keys > 0 ? own : std::nullopt;
  bool keepsHeads =
      isa_and_present<ElementwiseOp, ReshapeOp, TransposeOp, MatmulOp>(op) ||
      (isa_and_present<FactoredOp>(op) && !isa<WeightedOp>(op));
  if (depth > 0 && keepsHeads)
    for (Value operand : op->getOperands())
      if (std::optional<Heads> heads = findHeads(operand, depth - 1))
        return heads;
  return std::nullopt;
}

/// Deals out the heads, each of `width` columns, so that a rank has as few
/// query and key heads as it can. Where they do not come out even, some are
/// repeated.
static Partition splitHeads(Heads heads, int64_t width, int64_t ranks) {
  int64_t group = heads.queries / heads.keys;
  // Each group that shares a key head is cut into `pieces`.
  auto countPieces = [&](int64_t pieces) -> int64_t {
    return llvm::divideCeil(heads.keys * pieces, ranks);
  };
  auto weigh = [&](int64_t pieces) {
    return countPieces(pieces) * (llvm::divideCeil(group, pieces) + 1);
  };
  int64_t pieces = 1;
  for (int64_t other = 2; other <= group; ++other)
    pieces = weigh(other) < weigh(pieces) ? other : pieces;

  int64_t share = llvm::divideCeil(group, pieces);
  Partition partition;
  partition.positions.resize(ranks);
  for (int64_t slot = 0; slot < ranks * countPieces(pieces); ++slot) {
    int64_t piece = std::min(slot, heads.keys * pieces - 1);
    for (int64_t i = 0; i < share; ++i) {
      int64_t head = piece / pieces * group +
                     std::min(piece % pieces * share + i, group - 1);
      llvm::append_range(partition.positions[slot / countPieces(pieces)],
                         llvm::seq(head * width, (head + 1) * width));
    }
  }
  return partition;
}

/// Deals out whole blocks of columns. A short last one repeats its last column.
static Partition splitBlocks(int64_t depth, int64_t block, int64_t ranks) {
  int64_t blocks = llvm::divideCeil(depth, block);
  Partition partition = splitHeads({blocks, blocks}, block, ranks);
  for (SmallVector<int64_t> &held : partition.positions)
    for (int64_t &position : held)
      position = std::min(position, depth - 1);
  return partition;
}

/// Returns how many depths of a weight share a scale, and so stay together.
static int64_t findScaleBlock(Value weight, int64_t summedAxis, int64_t ranks) {
  DequantizeOp narrow = findQuantizedWeight(weight);
  if (!narrow)
    return 1;
  std::optional<StridedView> view =
      matchStridedView(findStackParts(weight).front());
  int64_t block = narrow.getBlock()[view ? view->strides[summedAxis] == 1 : 0];
  return block * (ranks - 1) < typeOf(weight).getDimSize(summedAxis) ? block
                                                                     : 1;
}

/// Cuts a factor that lies between the op's own weights, as in an MLP.
static void shardWithin(GraphRewriter &rewriter, FactoredOp op, int64_t ranks) {
  TensorBuilder &b = rewriter.b;
  SmallVector<WeightUse> uses = getWeights(op);
  Factors factors = op.getFactors();
  const Factor *inner =
      llvm::find_if(factors.getAll(), [&](const Factor &factor) {
        return factor.isSummed() &&
               llvm::all_of(uses, [&](const WeightUse &use) {
                 return factor.operands[use.operand] != noAxis &&
                        factor.operands[use.input] == noAxis;
               });
      });
  const WeightUse &last = uses.back();
  if (inner == factors.getAll().end() ||
      inner->operands[last.operand] != last.summedAxis)
    return;
  Value matrix = op->getOperand(last.operand);
  int64_t depth = typeOf(matrix).getDimSize(last.summedAxis);
  if (depth <= 1)
    return;
  Partition partition =
      splitBlocks(depth, findScaleBlock(matrix, last.summedAxis, ranks), ranks);
  SmallVector<Value> parts(op->getOperands());
  for (auto [index, part, along] : llvm::enumerate(parts, inner->operands))
    if (along != noAxis)
      part = buildShardOfWeights(
          b, part,
          {along, index == last.operand ? zeroRepeats(partition) : partition});
  b.setLoc(op.getLoc());
  remarkFused(op.getLoc(), "split",
              "experts, with " + Twine(partition.getLocalSize()) + " of " +
                  Twine(depth) + " columns on each rank");
  rewriter.replace(op->getResult(0), op.buildSumOverRanks(b, parts));
}

/// Cuts the factor that `op` sums over a weight, if that saves work before it.
static void shardByRows(GraphRewriter &rewriter, FactoredOp op, int64_t ranks) {
  TensorBuilder &b = rewriter.b;
  WeightUse use = getWeights(op).front();
  OpOperand &given = op->getOpOperand(use.input);
  Value matrix = op->getOperand(use.operand);
  Factors factors = op.getFactors();
  const Factor *summed =
      llvm::find_if(factors.getAll(), [&](const Factor &factor) {
        return factor.isSummed() &&
               factor.operands[use.operand] == use.summedAxis &&
               factor.operands[use.input] != noAxis;
      });
  if (summed == factors.getAll().end() || !typeOf(matrix).hasStaticShape())
    return;
  int64_t axis = summed->operands[use.input],
          depth = typeOf(given.get()).getDimSize(axis);
  if (depth <= 1)
    return;
  std::optional<Heads> heads = findHeads(given.get());
  if (heads && depth % heads->queries != 0)
    heads.reset();
  int64_t block = findScaleBlock(matrix, use.summedAxis, ranks);
  Partition partition = heads
                            ? splitHeads(*heads, depth / heads->queries, ranks)
                            : splitBlocks(depth, block, ranks);
  PartPlan plan(b, given, {axis, partition});
  if (partition.getLocalSize() >= depth || !plan.savesWork())
    return;

  Value input = plan.build();
  b.setLoc(op.getLoc());
  SmallVector<Value> parts(op->getOperands());
  for (auto [index, part, along] : llvm::enumerate(parts, summed->operands)) {
    if (index == use.input)
      part = input;
    else if (along != noAxis)
      part = buildShard(
          b, part,
          {along, index == use.operand ? zeroRepeats(partition) : partition});
  }
  remarkFused(
      op.getLoc(), "split",
      heads ? "an attention, with " +
                  Twine(partition.getLocalSize() * heads->queries / depth) +
                  " of " + Twine(heads->queries) + " heads on each rank"
            : "linears, with " + Twine(partition.getLocalSize()) + " of " +
                  Twine(depth) + " columns on each rank");
  rewriter.replace(op->getResult(0), op.buildSumOverRanks(b, parts));
}

/// State that is cut on its way in and gathered on its way out stays cut.
static void keepStateSharded(func::FuncOp function) {
  for (BlockArgument input : function.getArguments()) {
    std::optional<unsigned> result = getTiedResult(input);
    auto users = llvm::filter_to_vector(input.getUsers(), [&](Operation *user) {
      // Only the size of a static axis could change.
      auto dim = dyn_cast<tensor::DimOp>(user);
      return !dim || !dim.getConstantIndex() ||
             !typeOf(input).isDynamicDim(*dim.getConstantIndex());
    });
    if (!result || users.size() != 1)
      continue;
    OpOperand &output = function.front().getTerminator()->getOpOperand(*result);
    auto shard = dyn_cast<ShardOp>(users[0]);
    auto gather = output.get().getDefiningOp<AllGatherOp>();
    if (!shard || !gather || shard.getAxis() != gather.getAxis() ||
        shard.getParts() != gather.getParts() ||
        shard.getType() != gather.getInput().getType())
      continue;
    ShardedState state{shard.getAxis(),
                       typeOf(input).getDimSize(shard.getAxis()),
                       getPartition(shard)};
    function.setArgAttr(input.getArgNumber(), shardedAttrName,
                        state.encode(function.getContext()));
    input.setType(shard.getType());
    shard.replaceAllUsesWith(input);
    shard.erase();
    output.set(gather.getInput());
  }
  updateType(function);
}

static bool isCut(Value weight) {
  Operation *op = weight.getDefiningOp();
  return isa_and_present<SizedOp>(op) &&
         (isa<ShardOp>(op) || llvm::any_of(op->getOperands(), isCut));
}

/// Gives the heads an axis of their own before a norm of each, where the source
/// lets them share one with the positions.
static void unfoldNorms(func::FuncOp function) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<ReshapeOp>([&](ReshapeOp op) {
    auto norm = op.getInput().getDefiningOp<NormOp>();
    auto folded = norm ? norm.getInput().getDefiningOp<ReshapeOp>() : nullptr;
    if (!folded || !norm->hasOneUse())
      return;
    Shape shape = b.shape(op);
    SizeExpr size = b.shape(norm).back();
    if (shape.empty() || !size.getConstant() || size == 0 ||
        !shape.back().getConstant() ||
        *shape.back().getConstant() % *size.getConstant() != 0)
      return;
    Shape heads = shape;
    if (heads.back() != size) {
      heads.back() = floorDiv(heads.back(), size);
      heads.push_back(size);
    }
    if (llvm::size(heads) <= rankOf(norm))
      return;
    Value input = b.reshape(folded.getInput(), heads);
    Operation *unfolded = b.getBuilder().clone(*norm);
    unfolded->setOperand(0, input);
    unfolded->getResult(0).setType(input.getType());
    rewriter.replace(op, b.reshape(unfolded->getResult(0), shape));
  });
}

namespace {
struct ShardPass : weft::impl::WeftShardBase<ShardPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (ranks == 1 || !function.getBody().hasOneBlock())
      return;
    remarkIfUnfused(function, getArgument());
    auto refuse = [&](const Twine &reason) {
      emitError(function.getLoc(), reason);
      signalPassFailure();
    };
    if (ranks < 1 || ranks > mostRanks)
      return refuse("a model needs from 1 to " + Twine(mostRanks) + " shards");
    if (getShardCount(function) != 1 || getStageCount(function) != 1)
      return refuse("the model is sharded or staged already");
    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    function->setAttr(ranksAttrName,
                      Builder(function).getI64IntegerAttr(ranks));
    selectRowsBeforeHeads(function);
    unfoldNorms(function);
    {
      GraphRewriter rewriter(function);
      // From the last on, so that each linear is first offered to its user.
      SmallVector<FactoredOp> ops(function.getOps<FactoredOp>());
      for (FactoredOp op : llvm::reverse(ops)) {
        if (rewriter.isErased(op) || !isLayer(op))
          continue;
        rewriter.moveBefore(op);
        (getWeights(op).size() > 1 ? shardWithin : shardByRows)(rewriter, op,
                                                                ranks);
      }
      shardVocabulary(rewriter, function, ranks);
    }
    tidyUp(function);
    keepStateSharded(function);
    tidyUp(function);
    function.walk([](WeightedOp op) {
      if (!hasWeight(op, {WeightUse::Layer, WeightUse::Filter}))
        return;
      Value weight = op->getOperand(op.getWeights().front().operand);
      if (!(isConstantData(weight)
                ? isCut(weight)
                : isa_and_present<ShardOp>(weight.getDefiningOp())))
        remarkMissed(op->getLoc(), "split",
                     "every rank computes it whole: no linear takes its result "
                     "column by column, and its input is no other's");
    });
  }
};
} // namespace
