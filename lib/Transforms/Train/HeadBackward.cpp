//===- HeadBackward.cpp - The loss without whole logits -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HeadBackward.h"
#include "../Place/Parts.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

static Value skipCasts(Value value) {
  while (isFloatCast(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

LMHeadOp weft::findPlainHead(Value logits) {
  logits = skipCasts(logits);
  if (auto gather = logits.getDefiningOp<AllGatherOp>();
      gather && gather.getAxis() == rankOf(logits) - 1)
    logits = gather.getInput();
  return skipCasts(logits).getDefiningOp<LMHeadOp>();
}

namespace {
struct Scored {
  Value loss, gradient;
};
} // namespace

/// `shares` is a column that says how much each row counts.
static Scored scoreRows(TensorBuilder &b, Value logits, Value tokens,
                        Value shares) {
  Value x = b.cast(logits, elementOf(shares));
  Value peak = b.reduce(Combiner::Max, x, 1);
  Value weights = b.map(ScalarKind::Exp, b.sub(x, peak));
  Value total = b.reduce(Combiner::Add, weights, 1);
  Value picked = b.gather(x, {b.iotaAlong(b.size(x, 0), 0, 2), tokens}, 0);
  Value loss = b.add(b.sub(peak, picked), b.map(ScalarKind::Log, total));
  Value isLabel = b.cast(b.eq(b.iota(b.size(x, 1)), tokens), elementOf(x));
  // A row that does not count may hold anything.
  Value counts = b.lt(b.scalarLike(x, 0), shares), zero = b.scalarLike(x, 0);
  Value gradient = b.mul(b.sub(b.div(weights, total), isLabel), shares);
  return {b.sumAll(b.select(counts, b.mul(loss, shares), zero)),
          b.cast(b.select(counts, gradient, zero), elementOf(logits))};
}

FailureOr<Value> weft::buildSlicedLoss(TensorBuilder &b, Value logits,
                                       Labels labels, int64_t rows,
                                       Backward &backward) {
  LMHeadOp head = findPlainHead(logits);
  auto gather = skipCasts(logits).getDefiningOp<AllGatherOp>();
  SizeExpr positions = product(b.shape(labels.tokens));
  Value count = countLabels(b, labels);
  Value shares =
      b.layAlong(b.div(b.cast(labels.counts, elementOf(count)), count), 0, 2);
  Value tokens = b.layAlong(labels.tokens, 0, 2);
  SmallVector<Value> operands(head->getOperands());
  operands[0] =
      b.reshape(operands[0], {positions, b.shape(operands[0]).back()});

  auto isWanted = [&](unsigned index) {
    return backward.isActive(head->getOperand(index));
  };
  auto wanted =
      llvm::filter_to_vector(llvm::seq<unsigned>(operands.size()), isWanted);
  SmallVector<Value> sums = {b.scalarLike(count, 0)};
  for (unsigned index : wanted)
    sums.push_back(b.broadcast(b.scalar(getAccumulatorType(elementOf(head)), 0),
                               b.shape(operands[index])));

  bool hasFailed = false;
  auto addRows = [&](const SizeExpr &start, const SizeExpr &length,
                     ValueRange before) {
    SmallVector<Value> given = operands, after(before);
    given[0] = b.slice(given[0], 0, start, length);
    Value part = b.create<LMHeadOp>(elementOf(head), given[0], given[1],
                                    head.getBias(), head.getTransposedAttr(),
                                    head.getScaleAttr(), head.getSoftcapAttr());
    Value whole = gather ? buildAllGather(b, part, {1, getPartition(gather)},
                                          gather.getType().getShape().back())
                         : part;
    auto [loss, gradient] =
        scoreRows(b, whole, b.slice(tokens, 0, start, length),
                  b.slice(shares, 0, start, length));
    after[0] = b.add(after[0], loss);
    if (gather)
      gradient =
          buildShard(b, gradient, {1, zeroRepeats(getPartition(gather))});
    FailureOr<Gradients> terms =
        differentiate(b, part.getDefiningOp(), gradient, isWanted);
    if ((hasFailed = failed(terms)))
      return after;
    for (auto [index, sum] : llvm::zip_equal(wanted, llvm::drop_begin(after))) {
      Value term = b.widen((*terms)[index]);
      sum = index == 0 ? b.insert(sum, term, 0, start) : b.add(sum, term);
    }
    return after;
  };
  sums = b.forEachSlice(positions, rows, sums, addRows);
  if (hasFailed)
    return failure();
  for (auto [index, sum] : llvm::zip_equal(wanted, llvm::drop_begin(sums))) {
    Value operand = head->getOperand(index);
    backward.seed(operand, b.cast(sum, elementOf(operand)),
                  backward.differsByRank(head) &&
                      !backward.differsByRank(operand));
  }
  return sums[0];
}
