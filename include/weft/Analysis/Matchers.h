//===- Matchers.h - Questions that many passes ask ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_MATCHERS_H
#define WEFT_ANALYSIS_MATCHERS_H

#include "weft/Dialect/Evaluator.h"

namespace mlir::weft {

/// Returns the one op that uses `value`, or null.
Operation *getSoleUser(Value value);

/// Returns the operand of a binary op that is not `known`.
Value getOtherOperand(Operation *op, Value known);

/// Returns the quoted name of the op's node, or else the op's own name.
std::string describeNode(Operation *op);

/// Returns true if `value` can be computed before `op`.
bool canMoveBefore(Value value, Operation *op);
/// Moves there whatever that takes.
void moveBefore(Value value, Operation *op);

/// Returns true if every value of type `from` is one of type `to`.
bool isLossless(Type from, Type to);
/// Looks through casts from one float type to a wider one.
Value skipWidening(Value value);
bool isFloatCast(Operation *op);
Value skipFloatCasts(Value value);

/// Returns x for `min(x, largest finite number)`, as a Clip without an upper
/// bound has it, and else `value`.
Value skipFiniteBound(Value value);

/// Matches `input * factor` for a constant factor, spelt as a product, a
/// quotient or a negation.
struct Scaled {
  Value input;
  double factor;
};
std::optional<Scaled> matchScaled(Value value);

/// A tensor that holds one constant where `condition` does, and another
/// elsewhere. The condition broadcasts to the tensor's shape.
struct Choice {
  Value condition;
  double ifTrue, ifFalse;
};
std::optional<Choice> matchChoice(Value value);

/// Matches `reduce(x)` over one axis, repeated along that axis again.
ReduceOp matchSpread(Value value, Combiner combiner, Value x);
/// Returns x for `x - max(x)` along `axis`.
Value matchShifted(Value value, int64_t axis);

/// Returns true if `value` follows from weights and constants alone.
bool isConstantData(Value value);

/// Returns true for an op that sums products of data, as no mask needs to.
bool isProduct(Operation *op);

/// Returns true if `value` reaches a norm or a linear through nothing but
/// elementwise ops, layout and sums over ranks, as the embedding of tokens
/// does.
bool feedsLayers(Value value);

/// Returns the ops whose results flow into some product.
DenseSet<Operation *> findInnerOps(func::FuncOp function);

/// Returns true for an op that looks up the tokens that the layers start from.
bool embedsTokens(Operation *op);

/// Returns true if two values are equal to the precision of `element`.
bool isClose(double actual, double expected, Type element);

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

/// Consecutive axes of two shapes that hold the same number of elements.
struct AxisGroup {
  SmallVector<int64_t> from, to;
};

/// Splits a reshape into the smallest groups that can be proved. Axes of size 1
/// belong to none.
SmallVector<AxisGroup> groupAxes(ArrayRef<SizeExpr> from,
                                 ArrayRef<SizeExpr> to);

/// Where the elements of a tensor lie among those of `source`.
struct StridedView {
  Value source;
  int64_t offset;
  SmallVector<int64_t> strides;
};
/// Looks through widening, and through static transposes, slices and reshapes.
std::optional<StridedView> matchStridedView(Value tensor);

/// Returns the stacks of matrices that `stack` joins, or else `stack` itself,
/// before any widening.
SmallVector<Value> findStackParts(Value stack);

Value skipBroadcast(Value value);

/// Returns the shape of `value` with 1 on each axis that it only repeats along.
Shape getCompactShape(TensorBuilder &b, Value value);

/// Returns what that shape would be if `value` were reshaped to `shape`, or
/// nothing if the reshape mixes repeated axes with others.
std::optional<Shape> getCompactShape(TensorBuilder &b, Value value,
                                     ArrayRef<SizeExpr> shape);

/// Returns the smallest tensor, of the rank of `shape`, that broadcasts to
/// `value` reshaped to `shape`.
Value compact(TensorBuilder &b, Value value, ArrayRef<SizeExpr> shape);

/// Returns true if `value` varies along its last axis, and along no other.
bool isRowVector(TensorBuilder &b, Value value);
Value toRowVector(TensorBuilder &b, Value value);

//===----------------------------------------------------------------------===//
// Index arithmetic
//===----------------------------------------------------------------------===//

/// An integer tensor whose element at a position is `offset + slopes ·
/// position`.
struct AffineIndex {
  SmallVector<int64_t> slopes;
  SizeExpr offset;
};

/// Describes a boolean tensor by an index that is not negative exactly where
/// the tensor is true.
std::optional<AffineIndex> matchInequality(TensorBuilder &b, Value condition);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_MATCHERS_H
