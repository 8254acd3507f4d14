//===- Parts.h - Computing each rank's part of a tensor -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Any tensor that all ranks hold can be cut by a `weft.shard`. What saves work
// is to move that cut towards the weights, one op at a time.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_PARTS_H
#define WEFT_LIB_TRANSFORMS_PLACE_PARTS_H

#include "weft/Dialect/Placement.h"
#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

struct Cut {
  int64_t axis;
  Partition partition;
};

/// Returns true for an op with one result and a matrix that ranks can share
/// out.
inline bool isLayer(Operation *op) {
  return isa<SizedOp>(op) && hasWeight(op, WeightUse::Layer);
}

/// A position that is repeated must count only once in a sum.
Partition zeroRepeats(Partition partition);

/// Cuts `value` as it is. A weight is cut before any transpose or cast of it.
Value buildShard(TensorBuilder &b, Value value, const Cut &cut);
/// Cuts the weights that `value` is arranged from. `cut` may hold zeros.
Value buildShardOfWeights(TensorBuilder &b, Value value, const Cut &cut);

/// Undoes `cut`, which left `part` of an axis of `size`.
Value buildAllGather(TensorBuilder &b, Value part, const Cut &cut,
                     int64_t size);

/// The ops that can compute a cut of one operand from cuts of their own.
class PartPlan {
public:
  /// `cut` must hold no zeros.
  PartPlan(TensorBuilder &b, OpOperand &root, Cut cut);

  /// Returns true if some linear is then needed only in parts, and nothing but
  /// an attention's operands has to be computed whole and then cut.
  bool savesWork() const;
  /// Returns the rank's part. Outputs on the way are gathered from the parts.
  Value build();

private:
  using Key = std::tuple<Value, int64_t, Attribute>;
  Key getKey(Value value, const Cut &cut) const;
  void explore(Value value, const Cut &cut, bool isAttended);
  void exploreOperands(Operation *op, const Cut &cut, bool isAttended);
  /// Adds `cut` to those of an op with state, and returns false if it cannot.
  bool join(Value value, const Cut &cut);
  void markWhole(Operation *op);
  void gatherIfReturned(Value value, Value part, const Cut &cut);
  Value build(Value value, const Cut &cut);

  TensorBuilder &b;
  OpOperand &root;
  Cut rootCut;
  DenseSet<Key> explored;
  /// The ops on the way, and those of them that follow from a cut linear.
  SetVector<Operation *> ops;
  DenseSet<Operation *> derived;
  /// Derived ops that something needs whole, and those before an attention.
  DenseSet<Operation *> whole, attended;
  SmallVector<Value> neededWhole;
  bool cutsData = false;
  DenseMap<Key, Value> built;
  /// An op with state is built once, so that the state stays in one part. Its
  /// cut has those that are asked of it one after another, from these starts.
  DenseMap<Operation *, Cut> joined;
  DenseMap<Key, int64_t> starts;
  SetVector<Operation *> unexplored;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_PARTS_H
