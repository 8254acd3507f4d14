//===- StackedGroups.cpp - Heads that share a matrix ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An Einsum multiplies the heads that share their keys as one tall matrix. Here
// each becomes a matrix of its own again, as in any other attention.
//
//===----------------------------------------------------------------------===//

#include "AttentionMatcher.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns true if `tall` is `split` with several axes merged into its rows.
static bool mergesRows(TensorBuilder &b, Value tall, Value split) {
  Shape merged = b.shape(tall), apart = b.shape(split);
  size_t batch = merged.size() - 2;
  return apart.size() > merged.size() &&
         b.areEqual(apart.back(), merged.back()) &&
         b.areSameShape(ArrayRef(apart).take_front(batch),
                        ArrayRef(merged).take_front(batch)) &&
         llvm::count(ArrayRef(apart).drop_front(batch).drop_back(), 1) == 0;
}

/// Returns the order of the axes after `op`, which may be null, if the last one
/// stays, and one of the rows comes before it.
static std::optional<SmallVector<int64_t>>
findOrder(TransposeOp op, int64_t rank, int64_t batch, bool isInverse) {
  auto order = llvm::to_vector(llvm::seq(rank));
  if (op)
    order = isInverse ? invertPermutationVector(op.getPermutation())
                      : llvm::to_vector(op.getPermutation());
  return order.back() == rank - 1 && order[rank - 2] >= batch
             ? std::optional(order)
             : std::nullopt;
}

/// Gives the matrices of a product an axis of size 1 for each of the groups.
static Value share(TensorBuilder &b, Value matrices, ArrayRef<int64_t> order) {
  Shape shape = b.shape(matrices), arranged;
  for (int64_t axis : order.drop_back(2))
    arranged.push_back(axis < llvm::size(shape) - 2 ? shape[axis] : 1);
  auto batchOrder = llvm::filter_to_vector(
      order, [&](int64_t axis) { return axis < llvm::size(shape) - 2; });
  batchOrder.append({llvm::size(shape) - 2, llvm::size(shape) - 1});
  return b.reshape(b.transpose(matrices, batchOrder),
                   joinShapes(arranged, ArrayRef(shape).take_back(2)));
}

static void unstackScores(GraphRewriter &rewriter, Value scores, int depth) {
  TensorBuilder &b = rewriter.b;
  if (auto op = scores.getDefiningOp<ElementwiseOp>(); op && depth > 0) {
    for (unsigned operand : llvm::seq(op->getNumOperands()))
      if (op->getOperand(operand).hasOneUse())
        unstackScores(rewriter, op->getOperand(operand), depth - 1);
    return;
  }
  auto transpose = scores.getDefiningOp<TransposeOp>();
  auto split =
      (transpose ? transpose.getInput() : scores).getDefiningOp<ReshapeOp>();
  auto product = split ? split.getInput().getDefiningOp<MatmulOp>() : nullptr;
  if (!product || !product->hasOneUse() ||
      isConstantData(skipBroadcast(product.getRhs())))
    return;
  rewriter.moveBefore(scores.getDefiningOp());
  auto order = findOrder(transpose, rankOf(split), rankOf(product) - 2,
                         /*isInverse=*/false);
  if (!order || !mergesRows(b, product, split))
    return;
  b.setLoc(product.getLoc());
  Shape rows = b.shape(split);
  rows.back() = b.shape(product.getLhs()).back();
  Value queries = b.transpose(b.reshape(product.getLhs(), rows), *order);
  rewriter.replace(scores,
                   b.matmul(queries, share(b, product.getRhs(), *order)));
}

static void unstackWeighing(GraphRewriter &rewriter, Value weights) {
  TensorBuilder &b = rewriter.b;
  while (isa_and_present<ElementwiseOp>(getSoleUser(weights)))
    weights = getSoleUser(weights)->getResult(0);
  auto transpose = dyn_cast_if_present<TransposeOp>(getSoleUser(weights));
  Value split = transpose ? transpose : weights;
  auto tall = dyn_cast_if_present<ReshapeOp>(getSoleUser(split));
  auto product =
      tall ? dyn_cast_if_present<MatmulOp>(getSoleUser(tall)) : nullptr;
  if (!product || product.getLhs() != tall)
    return;
  rewriter.moveBefore(product);
  auto order = findOrder(transpose, rankOf(split), rankOf(product) - 2,
                         /*isInverse=*/true);
  if (!order || !mergesRows(b, tall, split))
    return;
  Value result = b.matmul(weights, share(b, product.getRhs(), *order));
  rewriter.replace(
      product, b.reshape(b.transpose(result, invertPermutationVector(*order)),
                         b.shape(product)));
}

void weft::unstackGroups(GraphRewriter &rewriter, SoftmaxOp softmax) {
  constexpr int longestChain = 8;
  if (softmax.getAxis() != rankOf(softmax) - 1)
    return;
  unstackScores(rewriter, softmax.getInput(), longestChain);
  unstackWeighing(rewriter, softmax);
}
