//===- Ranks.cpp - Sharded models, for other compilers --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Ranks.h"

#include "QuantizedParts.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTSELECTSHARD
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;
using Parts = ArrayRef<SmallVector<int64_t>>;

/// Gives each of the ranks `count` consecutive positions.
static ArrayAttr getEvenParts(MLIRContext *context, int64_t ranks,
                              int64_t count) {
  Partition even;
  for (int64_t rank : llvm::seq(ranks))
    even.positions.push_back(
        llvm::to_vector(llvm::seq(rank * count, (rank + 1) * count)));
  return even.encode(context);
}

void weft::simplifyGathers(func::FuncOp function) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<AllGatherOp>([&](AllGatherOp op) {
    Partition partition = getPartition(op);
    int64_t axis = op.getAxis(), ranks = partition.positions.size(),
            count = partition.getLocalSize();
    SmallVector<int64_t> sources(op.getType().getDimSize(axis)),
        shape(op.getType().getShape());
    // The first rank that holds a position has the last word.
    for (int64_t place : llvm::reverse(llvm::seq(ranks * count)))
      if (int64_t position = partition.positions[place / count][place % count];
          position != Partition::zero)
        sources[position] = place;
    shape[axis] = ranks * count;
    Value all = AllGatherOp::create(
        b.getBuilder(), op.getLoc(), op.getType().clone(shape), op.getInput(),
        axis, getEvenParts(op.getContext(), ranks, count));
    rewriter.replace(op, b.take(all, axis, sources));
  });
}

/// Writes the elements of `view` at these positions of `axis`, from the axis
/// `depth` on.
static void writePart(raw_ostream &stream, const char *bytes,
                      const StridedView &view, ArrayRef<int64_t> shape,
                      int64_t axis, ArrayRef<int64_t> positions,
                      int64_t depth = 0) {
  int64_t width = getByteWidth(elementOf(view.source));
  ArrayRef<int64_t> rest = shape.drop_front(depth);
  if (!bytes) {
    stream.write_zeros(ShapedType::getNumElements(rest) * width);
  } else if (depth > axis && ArrayRef(view.strides).drop_front(depth) ==
                                 ArrayRef(computeStrides(rest))) {
    stream.write(bytes, ShapedType::getNumElements(rest) * width);
  } else {
    for (int64_t i : llvm::seq(shape[depth])) {
      int64_t position = depth == axis ? positions[i] : i;
      writePart(stream,
                position == Partition::zero
                    ? nullptr
                    : bytes + position * view.strides[depth] * width,
                view, shape, axis, positions, depth + 1);
    }
  }
}

static Value takePart(TensorBuilder &b, ShardOp op,
                      SmallVector<int64_t> positions) {
  Value input = op.getInput();
  int64_t axis = op.getAxis(), length = typeOf(input).getDimSize(axis);
  if (llvm::is_contained(positions, Partition::zero)) {
    Shape shape = b.shape(input);
    shape[axis] = 1;
    input = b.concat({input, b.broadcast(b.scalarLike(input, 0), shape)}, axis);
    llvm::replace(positions, Partition::zero, length);
  }
  return b.take(input, axis, positions);
}

/// Gives each rank its position of the first axis.
static Value takeOwn(TensorBuilder &b, Value stack) {
  SmallVector<int64_t> shape(typeOf(stack).getShape());
  int64_t ranks = std::exchange(shape[0], 1);
  return b.squeeze(ShardOp::create(b.getBuilder(), b.getLoc(),
                                   typeOf(stack).clone(shape), stack, 0,
                                   getEvenParts(stack.getContext(), ranks, 1)),
                   0);
}

/// Returns what `op` gives, from only `parts` of its input: those of all ranks,
/// or of the one that is left. Stored parts get `suffix` in their names.
static FailureOr<Value> cut(TensorBuilder &b, ShardOp op, Parts parts,
                            StringRef suffix) {
  bool isStack = parts.size() > 1, hasFailed = false;
  auto write = [&](WeightOp source, RankedTensorType type,
                   function_ref<void(raw_ostream &)> contents) -> Value {
    MappedFile file;
    if (hasFailed |=
        failed(emitIfError(op.getLoc(), mapScratch(contents).moveInto(file)));
        hasFailed)
      return nullptr;
    if (source)
      releasePages(getBytes(source.getValue()));
    StringRef name = source ? source.getWeightName() : "constant";
    if (isStack)
      type = RankedTensorType::Builder(type).insertDim(parts.size(), 0);
    Value stored = WeightOp::create(
        b.getBuilder(), op.getLoc(), type,
        makeWeightAttr(type, (name + suffix).str(), file->getBuffer(), file));
    return isStack ? takeOwn(b, stored) : stored;
  };

  Value part = cutQuantized(
      b, op, parts,
      [&](WeightOp source, RankedTensorType type, StringRef bytes) {
        return write(source, type,
                     [&](raw_ostream &stream) { stream << bytes; });
      });
  std::optional<StridedView> view = matchStridedView(op.getInput());
  if (auto weight = view ? view->source.getDefiningOp<WeightOp>() : nullptr;
      weight && weight.hasData())
    part = write(weight, op.getType().clone(elementOf(weight)),
                 [&](raw_ostream &stream) {
                   const char *first =
                       getBytes(weight.getValue()).data() +
                       view->offset * getByteWidth(elementOf(weight));
                   for (ArrayRef<int64_t> positions : parts)
                     writePart(stream, first, *view, op.getType().getShape(),
                               op.getAxis(), positions);
                 });
  if (hasFailed)
    return failure();
  if (part)
    return b.cast(part, elementOf(op));
  if (!isStack)
    return takePart(b, op, parts.front());
  return takeOwn(b, b.concat(llvm::map_to_vector(
                                 parts,
                                 [&](const SmallVector<int64_t> &positions) {
                                   return b.unsqueeze(
                                       takePart(b, op, positions), 0);
                                 }),
                             0));
}

LogicalResult weft::stackShards(func::FuncOp function) {
  GraphRewriter rewriter(function);
  bool hasFailed = false;
  rewriter.forEach<ShardOp>([&](ShardOp op) {
    int64_t ranks = op.getParts().size();
    if (op.getAxis() == 0 &&
        op.getParts() == getEvenParts(op.getContext(), ranks, 1) &&
        typeOf(op.getInput()).getDimSize(0) == ranks)
      return;
    FailureOr<Value> part =
        cut(rewriter.b, op, getPartition(op).positions, ".ranks");
    if (hasFailed |= failed(part); !hasFailed)
      rewriter.replace(op, *part);
  });
  return failure(hasFailed);
}

LogicalResult weft::selectShard(func::FuncOp function, int64_t shard) {
  int64_t shards = getShardCount(function);
  if (function->hasAttr(shardAttrName))
    return emitError(function.getLoc(),
                     "the model is that of one rank already");
  if (shard < 0 || shard >= std::max<int64_t>(shards, 1))
    return emitError(function.getLoc(), "there is no shard ")
           << shard << " among " << std::max<int64_t>(shards, 1);
  if (shards <= 1)
    return success();
  bool hasFailed = false;
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<ShardOp>([&](ShardOp op) {
      FailureOr<Value> part =
          cut(rewriter.b, op, getPartition(op).positions[shard],
              ".shard" + std::to_string(shard));
      if (hasFailed |= failed(part); !hasFailed)
        rewriter.replace(op, *part);
    });
  }
  simplifyGathers(function);
  foldShapeArithmetic(function);
  function->setAttr(shardAttrName, Builder(function).getI64IntegerAttr(shard));
  return failure(hasFailed);
}

namespace {
struct SelectShardPass : weft::impl::WeftSelectShardBase<SelectShardPass> {
  using Base::Base;

  void runOnOperation() override {
    if (!getOperation().isExternal() &&
        failed(selectShard(getOperation(), shard)))
      signalPassFailure();
  }
};
} // namespace
