//===- State.h - What one step leaves for the next ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_TRAIN_STATE_H
#define WEFT_LIB_TRANSFORMS_TRAIN_STATE_H

#include "weft/Dialect/Placement.h"
#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// Collects inputs that are tied to results. They start as zeros.
class StepState {
public:
  StepState(TensorBuilder &b, func::FuncOp function);

  /// Returns the number of steps before this one, as an i64 scalar.
  Value getStep() const { return step; }

  /// `sharding` is absent for what every rank has whole.
  Value add(const Twine &name, RankedTensorType type,
            const std::optional<ShardedState> &sharding = std::nullopt);
  /// Adds state that starts as `stored`, a weight or a shard of one, in f32 or
  /// wider.
  Value addStartingAs(const Twine &name, Value stored,
                      const std::optional<ShardedState> &sharding);
  void set(Value state, Value next) { entries[state].next = next; }

  /// Makes the function give `loss`, and then the state. Each of the `weights`
  /// gives way to the state that it is paired with.
  void finish(Value loss, ArrayRef<std::pair<Value, Value>> weights);

private:
  struct Entry {
    DictionaryAttr attributes;
    Value start, next;
  };
  void startFromWeights();

  TensorBuilder &b;
  func::FuncOp function;
  llvm::MapVector<Value, Entry> entries;
  Value step;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_TRAIN_STATE_H
