//===- LeftPadding.cpp - Whether prompts may be padded --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Transforms/Matchers.h"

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
  if (llvm::any_of(masks, isOnlyCounted))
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
  return "";
}
