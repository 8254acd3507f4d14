//===- AttentionBackward.cpp - Gradients of attention ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;

/// The scores of so many queries exist at a time.
static constexpr int64_t sliceQueries = 96;

/// Returns how many keys need scores, whichever queries a slice has. Later keys
/// get weight only in a row that sees nothing, if hidden scores are finite.
static SizeExpr countKeysOfEverySlice(TensorBuilder &b, AttentionOp op) {
  SizeExpr queries = b.size(op.getQuery(), 2), keys = b.size(op.getKey(), 2);
  if (op.getCausal() && op.getFillValue() == -HUGE_VALF)
    return 0;
  Value mask = op.getMask();
  if (!op.getCausal() || op.getFillValue() > -1e30 || op.getBias() ||
      (mask && op.getWindow()))
    return keys;
  SizeExpr blind = minOf(maxOf(queries - keys, 0), 1);
  if (mask) {
    // No row is blind if the first key is shown to all, as without left
    // padding.
    int64_t last = rankOf(mask) - 1;
    Value isHidden =
        b.negate(b.slice(mask, last, 0, minOf(b.size(mask, last), 1)));
    blind = blind +
            b.toSize(b.sumAll(b.cast(isHidden, b.getBuilder().getI64Type())));
  }
  return minOf(maxOf(blind, 0), 1) * keys;
}

namespace {
/// The queries of one round, and the keys that they may see.
struct Slice {
  /// Returns the axes of an operand that run along the queries and the keys.
  std::pair<bool, std::optional<int64_t>> findAxes(unsigned index) const {
    Value operand = op->getOperand(index);
    if (index < 3)
      return {index == 0,
              index == 0 ? std::nullopt : std::optional<int64_t>(2)};
    if (operand.getType().isIndex() || rankOf(operand) != 4)
      return {false, std::nullopt};
    ArrayRef<int64_t> shape = typeOf(operand).getShape();
    return {shape[2] != 1,
            shape[3] != 1 ? std::optional<int64_t>(3) : std::nullopt};
  }
  Value cut(unsigned index, Value whole) const {
    auto [hasQueries, keyAxis] = findAxes(index);
    whole = hasQueries ? b.slice(whole, 2, start, count) : whole;
    return keyAxis ? b.slice(whole, *keyAxis, 0, keys) : whole;
  }
  Value addTo(unsigned index, Value sum, Value term) const {
    auto [hasQueries, keyAxis] = findAxes(index);
    if (hasQueries && keyAxis) {
      Value rows = b.slice(sum, 2, start, count);
      term = b.insert(b.broadcast(b.scalarLike(sum, 0), b.shape(rows)), term,
                      *keyAxis, 0);
    }
    if (hasQueries)
      return b.insert(sum, term, 2, start);
    if (keyAxis)
      term = b.insert(b.broadcast(b.scalarLike(sum, 0), b.shape(sum)), term,
                      *keyAxis, 0);
    return b.add(sum, term);
  }

  TensorBuilder &b;
  AttentionOp op;
  SizeExpr start, count, keys;
};
} // namespace

/// The backward pass slices the queries, and so needs them all to start alike.
SmallVector<Value> AttentionOp::simplifyForTraining(TensorBuilder &b) {
  if (!getRowLengths() || getFill())
    return {};
  Value mask = b.both(buildVisibility(b, *this), buildValidity(b, *this, 3));
  auto masked = cast<AttentionOp>(b.getBuilder().clone(**this));
  masked.getMaskMutable().assign(mask);
  masked.getLengthMutable().clear();
  masked.setCausal(false);
  masked.removeWindowAttr();
  return {masked};
}

/// Goes through slices of the queries, so that the scores never exist whole.
FailureOr<Gradients> AttentionOp::differentiate(TensorBuilder &b,
                                                Value gradient,
                                                GradientQuery &query) {
  AttentionOp op = *this;
  SizeExpr queries = b.size(op.getQuery(), 2), keys = b.size(op.getKey(), 2);
  if (op.getLength())
    return mlir::emitError(op.getLoc(),
                           "cannot train through a cache of a fixed size");
  SmallVector<unsigned> wanted;
  SmallVector<Value> sums, operands(op->getOperands());
  for (auto [index, operand] : llvm::enumerate(operands)) {
    operand = b.widen(operand);
    if (!query.isWanted(index))
      continue;
    wanted.push_back(index);
    sums.push_back(b.broadcast(b.scalarLike(operand, 0), b.shape(operand)));
  }
  gradient = b.widen(gradient);

  SizeExpr fewestKeys = countKeysOfEverySlice(b, op);
  bool hasFailed = false;
  auto addSlice = [&](const SizeExpr &start, const SizeExpr &count,
                      ValueRange before) {
    SizeExpr last = start + count + keys - queries;
    Slice slice{b, op, start, count,
                fewestKeys == keys ? keys
                                   : minOf(maxOf(last, fewestKeys), keys)};
    SmallVector<Value> parts;
    for (auto [index, operand] : llvm::enumerate(operands))
      parts.push_back(slice.cut(index, operand));
    auto attend = [&](ValueRange given) {
      return decomposeAttention(b, op, given, start + keys - queries,
                                /*stacksGroups=*/true);
    };
    FailureOr<Gradients> terms =
        query.through(parts, b.slice(gradient, 2, start, count), attend);
    SmallVector<Value> after(before);
    hasFailed = failed(terms);
    for (auto [index, sum] : llvm::zip_equal(wanted, after))
      sum = hasFailed ? sum : slice.addTo(index, sum, (*terms)[index]);
    return after;
  };
  sums = b.forEachSlice(queries, sliceQueries, sums, addSlice);
  if (hasFailed)
    return failure();
  Gradients gradients(operands.size());
  for (auto [index, sum] : llvm::zip_equal(wanted, sums))
    gradients[index] = b.cast(sum, elementOf(op->getOperand(index)));
  return gradients;
}
