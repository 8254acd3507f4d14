//===- LogitUses.h - What is asked of the logits --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The logits are seen as a matrix, with a row for each position. A few numbers
// for each row often answer all their uses: its maximum, its sum of
// exponentials, its largest entries, and those that labels pick. Whatever was
// computed entry by entry on the way is then computed on those numbers.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_LOGITUSES_H
#define WEFT_LIB_TRANSFORMS_PLACE_LOGITUSES_H

#include "weft/Analysis/Axes.h"
#include "weft/Transforms/GraphRewriter.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::weft {

/// Matrices with a row for each position. The floats are f32 or wider.
struct LogitSummary {
  /// The maximum, and the sum of `exp(logit - peak)`; null unless needed.
  Value peak, total;
  /// For each ranking, the largest logits and their columns.
  SmallVector<Value> best, places;
  /// For each pick, the logits in its columns.
  SmallVector<Value> picked;

  /// Returns the members that are not null, in a fixed order.
  SmallVector<Value *> getMembers();
};

class LogitUses {
public:
  struct Ranking {
    TopKOp op;
    int64_t count;
    /// Of equal logits the last wins, as its input is reversed.
    bool prefersLast;
  };

  /// Returns nothing, and the `reason`, if the logits are needed whole.
  static std::optional<LogitUses> match(TensorBuilder &b, LMHeadOp head,
                                        Value logits, std::string &reason);

  /// Computes before the head, where `b` must be, what the members below need.
  void prepare(TensorBuilder &b);
  /// Applies to a tile of the logits what is done to each before any use.
  Value adjust(TensorBuilder &b, Value tile, const SizeExpr &row,
               const SizeExpr &column) const;
  void replaceUses(GraphRewriter &rewriter, const LogitSummary &summary) const;
  /// Lists the uses for a reader.
  std::string describe() const;

  Type getElementType() const { return getAccumulatorType(elementOf(base)); }

  bool needsPeak = false, needsTotal = false;
  SmallVector<Ranking> rankings;
  /// After `prepare`, a matrix of columns for each pick.
  SmallVector<Value> pickedColumns;

private:
  /// How a tensor that has the vocabulary on `axis` follows from `base`.
  struct Form {
    enum Kind { Shifted, Exponential, Other };
    int64_t axis;
    Kind kind = Shifted;
    bool rises = true;
    /// A 16-bit type may have made different logits equal.
    bool isRounded = false;
  };
  struct Pick {
    GatherOp op;
    /// The result's axes: those of the rows, and then the others.
    SmallVector<int64_t> order;
    /// The logits' sizes on the axes of the rows.
    Shape rows;
    /// The ranking that gives its columns, if one does.
    std::optional<size_t> ranking;
  };

  LogitUses(LMHeadOp head, Value logits) : head(head), base(logits) {}
  void followAdjustments(TensorBuilder &b);
  bool accept(TensorBuilder &b, Operation *op);
  /// Returns the shape of a pick from all rows, with the rows first.
  static Shape getFullShape(TensorBuilder &b, const Pick &pick);
  bool isOwnScale(Value shift) const;
  bool acceptElementwise(TensorBuilder &b, ElementwiseOp op);
  bool acceptRanking(TopKOp op, const Form &form, bool prefersLast);
  bool acceptPick(TensorBuilder &b, GatherOp op, const Form &form);
  Value replay(TensorBuilder &b, Value value, Value entries,
               const LogitSummary &summary) const;
  Value toMatrix(TensorBuilder &b, Value operand, int64_t axis) const;

  LMHeadOp head;
  /// The logits after the adjustments, such as a temperature.
  Value base;
  SmallVector<ElementwiseOp> adjustments;
  /// As matrices, by the axis on which they meet the vocabulary.
  DenseMap<std::pair<Value, int64_t>, Value> adjustmentOperands;
  DenseMap<Value, Form> forms;
  SmallVector<ReduceOp> reductions;
  SmallVector<Pick> picks;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_LOGITUSES_H
