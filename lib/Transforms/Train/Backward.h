//===- Backward.h - Differentiation in reverse ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_TRAIN_BACKWARD_H
#define WEFT_LIB_TRANSFORMS_TRAIN_BACKWARD_H

#include "weft/Dialect/Placement.h"
#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// Builds, at the builder's place, the gradients of some leaves of a graph.
///
/// On several ranks, a tensor that all of them have gets the same whole
/// gradient on each. So what it gets from ops that differ between the ranks is
/// summed over them.
class Backward {
public:
  /// `ops` are in order, and compute from `leaves` all that will be seeded.
  Backward(TensorBuilder &b, ArrayRef<Operation *> ops, ArrayRef<Value> leaves,
           bool sumsOverRanks = false);

  /// Returns true if `value` is a float that depends on a leaf.
  bool isActive(Value value) const { return active.contains(value); }
  bool differsByRank(Value value) const { return varying.contains(value); }

  /// Adds to the gradient of `value`. A `partial` one is this rank's share.
  void seed(Value value, Value gradient, bool isPartial = false);
  /// Has the ops of `layer` computed again, once their gradients are due.
  void recompute(ArrayRef<Operation *> layer);

  /// Goes back through the ops. If they define a leaf, calls `onLeaf` as soon
  /// as its gradient is whole. Fails on an op that has no derivative.
  LogicalResult
  run(function_ref<void(Value leaf, Value gradient)> onLeaf = nullptr);
  /// Returns the gradient of `value`, or null if it has none.
  Value take(Value value);

private:
  LogicalResult visit(Operation *op, Value gradient);
  void computeAgain(ArrayRef<Operation *> layer, Value earlier);

  TensorBuilder &b;
  ArrayRef<Operation *> ops;
  DenseSet<Value> leaves, active, varying;
  DenseMap<Value, Value> wholeSums, partialSums;
  std::vector<SmallVector<Operation *>> layers;
  DenseMap<Operation *, size_t> layerOf;
  DenseMap<Operation *, Operation *> copies;
};

using IsWanted = function_ref<bool(unsigned operand)>;

/// The table of derivatives. Fails after naming an op that has none.
FailureOr<Gradients> differentiate(TensorBuilder &b, Operation *op,
                                   Value gradient, IsWanted isWanted);

/// Differentiates what `build` computes from `inputs`, which may repeat.
FailureOr<Gradients>
differentiateThrough(TensorBuilder &b, ValueRange inputs, Value gradient,
                     IsWanted isWanted, function_ref<Value(ValueRange)> build);

/// Returns a rank's `part` of a tensor with zeros where it is padded.
Value zeroPadding(TensorBuilder &b, Value part, const ShardedState &sharding);

/// Returns a copy of `op` that reads `operands`, which have the same shapes.
Operation *cloneWith(TensorBuilder &b, Operation *op, ValueRange operands);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_TRAIN_BACKWARD_H
