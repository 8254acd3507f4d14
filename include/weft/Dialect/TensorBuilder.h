//===- TensorBuilder.h - Builds ops from symbolic shapes ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_TENSORBUILDER_H
#define WEFT_DIALECT_TENSORBUILDER_H

#include "mlir/IR/Builders.h"
#include "weft/Dialect/SizeAnalysis.h"

namespace mlir::weft {

/// Builds weft ops in NumPy's manner: it works out result types and dynamic
/// sizes, broadcasts, leaves out ops that would do nothing, and adds a
/// `weft.assume` for each equality that an op needs and that is not known.
///
/// Axes are never negative. Sizes that cannot be equal are reported at the
/// current location and remembered in `hasFailed`.
class TensorBuilder {
public:
  TensorBuilder(OpBuilder &builder, SizeAnalysis &sizes, Location loc)
      : builder(builder), sizes(sizes), loc(loc) {}

  OpBuilder &getBuilder() { return builder; }
  SizeAnalysis &getSizes() { return sizes; }
  Location getLoc() const { return loc; }
  void setLoc(Location location) { loc = location; }
  bool hasFailed() const { return failed; }
  void forgetFailure() { failed = false; }

  //===--------------------------------------------------------------------===//
  // Sizes
  //===--------------------------------------------------------------------===//

  Shape shape(Value tensor) { return sizes.getShape(tensor, getScope()); }
  SizeExpr size(Value tensor, int64_t axis) { return shape(tensor)[axis]; }
  SizeExpr size(Value index) { return sizes.getSize(index, getScope()); }
  SizeExpr simplify(const SizeExpr &size) {
    return sizes.simplify(size, getScope());
  }
  bool areEqual(const SizeExpr &lhs, const SizeExpr &rhs) {
    return sizes.areEqual(lhs, rhs, getScope());
  }
  bool areSameShape(ArrayRef<SizeExpr> lhs, ArrayRef<SizeExpr> rhs);

  /// Returns an `index` value that computes `size`.
  Value materialize(const SizeExpr &size);
  /// Without a `message`, one is made that names the sizes.
  void assumeEqual(const SizeExpr &lhs, const SizeExpr &rhs,
                   const Twine &message = {});
  void assumeNonNegative(const SizeExpr &size, const Twine &message);
  /// A slice of a table is clamped to the table's end, as in `min(n, 512)`.
  SizeExpr withoutClamps(const SizeExpr &size);
  void assumeWithinClamps(const SizeExpr &size);
  /// Assumes, at the insertion point, whatever the shape rule of `op` demands.
  FailureOr<SmallVector<Shape>> assumeDemandsOf(Operation *op);

  //===--------------------------------------------------------------------===//
  // Data
  //===--------------------------------------------------------------------===//

  Value constant(DenseElementsAttr value);
  /// Returns `value`, rounded to `element`, as a tensor of rank 0.
  Value scalar(Type element, double value);
  Value scalarLike(Value tensor, double value) {
    return scalar(elementOf(tensor), value);
  }
  /// Returns `size` as an i64 tensor of rank 0.
  Value fromSize(const SizeExpr &size);
  /// Returns the number in an i64 tensor of rank 0, as a size.
  SizeExpr toSize(Value scalar) {
    return size(ToSizeOp::create(builder, loc, scalar));
  }
  /// Returns i64 `numbers`, and ends a run in which one is not from 0 to
  /// `most`.
  Value checkRange(Value numbers, const SizeExpr &most);
  Value indices(ArrayRef<int64_t> values);
  Value iota(const SizeExpr &length);
  Value random(ArrayRef<SizeExpr> shape, int64_t stream);
  /// Returns an iota that lies along `axis`, in a tensor of rank `rank`.
  Value iotaAlong(const SizeExpr &length, int64_t axis, int64_t rank);

  //===--------------------------------------------------------------------===//
  // Elementwise ops
  //===--------------------------------------------------------------------===//

  /// Applies `kind`. A cast needs the `target` element type.
  Value map(ScalarKind kind, ArrayRef<Value> operands, Type target = nullptr);
  Value cast(Value input, Type element);
  /// Casts to the type in which sums are computed.
  Value widen(Value input) {
    return cast(input, getAccumulatorType(elementOf(input)));
  }
  Value neg(Value input) { return map(ScalarKind::Neg, input); }
  Value add(Value lhs, Value rhs) { return map(ScalarKind::Add, {lhs, rhs}); }
  Value sub(Value lhs, Value rhs) { return map(ScalarKind::Sub, {lhs, rhs}); }
  Value mul(Value lhs, Value rhs) { return map(ScalarKind::Mul, {lhs, rhs}); }
  Value div(Value lhs, Value rhs) { return map(ScalarKind::Div, {lhs, rhs}); }
  Value min(Value lhs, Value rhs) { return map(ScalarKind::Min, {lhs, rhs}); }
  Value max(Value lhs, Value rhs) { return map(ScalarKind::Max, {lhs, rhs}); }
  Value eq(Value lhs, Value rhs) { return map(ScalarKind::Eq, {lhs, rhs}); }
  Value lt(Value lhs, Value rhs) { return map(ScalarKind::Lt, {lhs, rhs}); }
  Value le(Value lhs, Value rhs) { return map(ScalarKind::Le, {lhs, rhs}); }
  Value negate(Value condition) { return map(ScalarKind::Not, condition); }
  /// Joins conditions, of which either may be null.
  Value both(Value lhs, Value rhs);
  Value select(Value condition, Value ifTrue, Value ifFalse) {
    return map(ScalarKind::Select, {condition, ifTrue, ifFalse});
  }
  Value scale(Value input, double factor) {
    return factor == 1 ? input : mul(input, scalarLike(input, factor));
  }
  /// Returns `limit * tanh(input / limit)`.
  Value softcap(Value input, double limit);
  Value shift(Value input, double amount) {
    return add(input, scalarLike(input, amount));
  }
  Value clamp(Value input, Value lowest, Value highest) {
    return min(max(input, lowest), highest);
  }

  //===--------------------------------------------------------------------===//
  // Layout
  //===--------------------------------------------------------------------===//

  Value reshape(Value input, ArrayRef<SizeExpr> shape);
  /// Gives `input` a type that differs only in which sizes are static.
  Value conform(Value input, Type type);
  Value unsqueeze(Value input, int64_t axis);
  Value squeeze(Value input, int64_t axis);
  /// Adds leading axes of size 1.
  Value expandRank(Value input, int64_t rank);
  Value flatten(Value input) { return reshape(input, product(shape(input))); }
  /// Lays the elements of `input` along `axis`, in a tensor of rank `rank`.
  Value layAlong(Value input, int64_t axis, int64_t rank);
  Value broadcast(Value input, ArrayRef<SizeExpr> shape);
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  Value swapAxes(Value input, int64_t first, int64_t second);
  Value moveAxis(Value input, int64_t from, int64_t to);
  Value slice(Value input, int64_t axis, const SizeExpr &start,
              const SizeExpr &count, int64_t step = 1);
  Value insert(Value input, Value part, int64_t axis, const SizeExpr &start);
  Value concat(ArrayRef<Value> inputs, int64_t axis);
  Value gather(Value input, ArrayRef<Value> indices, int64_t axis);
  /// Takes the given positions along `axis`, by a slice where one will do.
  Value take(Value input, int64_t axis, ArrayRef<int64_t> positions);
  /// Replaces `axis` by two: the sliding windows, and the places in each.
  Value windows(Value input, int64_t axis, int64_t taps, int64_t stride,
                int64_t dilation);

  //===--------------------------------------------------------------------===//
  // Sums
  //===--------------------------------------------------------------------===//

  Value reduce(Combiner combiner, Value input, ArrayRef<int64_t> axes);
  Value mean(Value input, ArrayRef<int64_t> axes);
  /// Returns a tensor of rank 0.
  Value sumAll(Value input) {
    return reshape(
        reduce(Combiner::Add, input, llvm::to_vector(llvm::seq(rankOf(input)))),
        {});
  }
  /// Multiplies tensors of rank 2 or more, broadcasting the leading axes.
  Value matmul(Value lhs, Value rhs);
  Value softmax(Value input, int64_t axis);
  /// The result is f32 or wider.
  Value logSoftmax(Value input, int64_t axis);
  Value topK(Value input, const SizeExpr &count, bool smallest);

  /// Builds a loop over consecutive slices of `length` positions, of which the
  /// last may be shorter than `step`. `body` returns the next `state`, whose
  /// shapes stay as they are.
  SmallVector<Value> forEachSlice(
      const SizeExpr &length, int64_t step, ArrayRef<Value> state,
      function_ref<SmallVector<Value>(const SizeExpr &start,
                                      const SizeExpr &count, ValueRange state)>
          body);

  /// Creates an op that gives an output and the next value of `state`.
  template <typename OpType, typename... Arguments>
  OpType createRecurrent(Type output, Value state, Arguments &&...arguments) {
    auto op = OpType::create(builder, loc, output, state.getType(),
                             std::forward<Arguments>(arguments)...);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(op);
    (void)assumeDemandsOf(op);
    return op;
  }

  /// Creates any op whose shape follows from its operands.
  template <typename OpType, typename... Arguments>
  Value create(Type element, Arguments &&...arguments) {
    return inferType(OpType::create(builder, loc,
                                    RankedTensorType::get({}, element),
                                    std::forward<Arguments>(arguments)...));
  }

private:
  Block *getScope() { return builder.getInsertionBlock(); }
  Value inferType(Operation *op);
  void addAssumption(const SizeExpr &lhs, const SizeExpr &rhs,
                     const Twine &message);

  Value materializeAtom(const SizeExpr::Atom &atom);
  /// Creates a reshape or a broadcast.
  template <typename OpType>
  Value resize(Value input, ArrayRef<SizeExpr> shape, ArrayRef<int64_t> dims);
  Shape getBroadcastShape(ArrayRef<Shape> shapes);
  SmallVector<Value> broadcastTogether(ArrayRef<Value> tensors);
  SmallVector<Value> materializeDynamic(ArrayRef<SizeExpr> shape,
                                        ArrayRef<int64_t> dims);
  SmallVector<int64_t> getDims(ArrayRef<SizeExpr> shape);

  OpBuilder &builder;
  SizeAnalysis &sizes;
  Location loc;
  bool failed = false;
};

/// Repeats each head of a [batch, heads, positions, size] tensor until there
/// are `heads` of them.
Value repeatHeads(TensorBuilder &b, Value input, const SizeExpr &heads);

/// Builds the condition under which a query of `op` sees a key, or returns null
/// if it always does.
Value buildVisibility(TensorBuilder &b, AttentionOp op);

/// Builds what `op` gives for other `operands`, whose first query is at
/// position `first` among the keys, or else where `op` has it. `stacksGroups`
/// saves repeating shared heads.
Value decomposeAttention(TensorBuilder &b, AttentionOp op, ValueRange operands,
                         const std::optional<SizeExpr> &first,
                         bool stacksGroups = false);

/// Builds the condition that a key, counted along `axis` of four, is within the
/// length of `op`. Returns null if it has none.
Value buildValidity(TensorBuilder &b, AttentionOp op, int64_t axis);

/// Builds f32 numbers from 0 to 1, which are hashes of their places and of the
/// low 32 bits of the scalars `keys`.
Value drawUniform(TensorBuilder &b, ArrayRef<SizeExpr> shape,
                  ArrayRef<Value> keys);

/// Returns `value`, rounded to the type `element`.
TypedAttr getNumberAttr(Type element, double value);
/// Returns the element that `combiner` leaves others unchanged with.
TypedAttr getIdentityAttr(Combiner combiner, Type element);
ScalarKind getScalarKind(Combiner combiner);

} // namespace mlir::weft

#endif // WEFT_DIALECT_TENSORBUILDER_H
