//===- LeftPadding.cpp - Whether prompts may be padded --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns true if the model reads only how many ones each row of `mask` has.
static bool isOnlyCounted(Value mask) {
  return llvm::all_of(mask.getUsers(), [](Operation *user) {
    if (isa<CastOp, ReshapeOp>(user))
      return isOnlyCounted(user->getResult(0));
    return isa<ReduceOp, tensor::DimOp>(user);
  });
}

/// Returns true if a sum over one of `masks` decides what an attention sees.
static bool isLengthOfKeys(func::FuncOp function,
                           ArrayRef<BlockArgument> masks) {
  SetVector<Value> reached;
  function.walk([&](AttentionOp op) {
    for (Value term :
         std::array<Value, 3>{op.getMask(), op.getBias(), op.getLength()})
      if (term)
        reached.insert(term);
  });
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (!op || isProduct(op) || isa<tensor::DimOp>(op))
      continue;
    reached.insert_range(op->getOperands());
    auto sum = dyn_cast<ReduceOp>(op);
    if (!sum || sum.getCombiner() != Combiner::Add)
      continue;
    Value counted = sum.getInput();
    while (isa_and_present<CastOp, ReshapeOp>(counted.getDefiningOp()))
      counted = counted.getDefiningOp()->getOperand(0);
    if (llvm::is_contained(masks, counted))
      return true;
  }
  return false;
}

/// Returns true if `value` follows from `cached`, and from no input's elements.
static bool countsFromCache(TensorBuilder &b, Value value,
                            const SizeExpr &cached) {
  SetVector<Value> reached;
  reached.insert(value);
  bool counts = false;
  for (size_t next = 0; next < reached.size(); ++next) {
    if (reached[next].getType().isIndex())
      counts |= b.size(reached[next]).contains(*cached.getAtom());
    else if (auto op = reached[next].getDefiningOp<SizedOp>())
      reached.insert_range(op->getOperands());
    else
      return false;
  }
  return counts;
}

StringRef weft::findLeftPaddingObstacle(TensorBuilder &b, func::FuncOp function,
                                        ArrayRef<BlockArgument> masks,
                                        const SizeExpr &cached) {
  if (llvm::any_of(masks, isOnlyCounted) || isLengthOfKeys(function, masks))
    return "the model only counts the ones of its attention mask, and takes "
           "padding to be on the right";
  // A rotation shows only the distance of two positions, and so may be shifted.
  for (SizedOp op : function.getOps<SizedOp>())
    if (isa<EmbeddingOp, GatherOp, SliceOp, SinOp, CosOp>(op) &&
        isa<FloatType>(elementOf(op->getResult(0))) &&
        (isa<SinOp, CosOp>(op) || isConstantData(op->getOperand(0))) &&
        countsFromCache(b, op->getResult(0), cached) &&
        feedsLayers(op->getResult(0)))
      return "the model takes no position ids, and counts padding as positions";
  // Chunks and temperatures that follow from a position would move with it.
  for (SizedOp op : function.getOps<SizedOp>()) {
    bool truncates = isa<CastOp>(op) &&
                     isa<FloatType>(elementOf(op->getOperand(0))) &&
                     !isa<FloatType>(elementOf(op->getResult(0)));
    if ((truncates ||
         isa<DivOp, FloorOp, LogOp, PowOp, RemOp, RoundOp, SqrtOp>(op)) &&
        countsFromCache(b, op->getResult(0), cached))
      return "the model counts padding as positions";
  }
  return "";
}
