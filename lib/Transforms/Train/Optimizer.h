//===- Optimizer.h - Updates of the weights -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_TRAIN_OPTIMIZER_H
#define WEFT_LIB_TRANSFORMS_TRAIN_OPTIMIZER_H

#include "State.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {

struct Parameter {
  std::string name;
  /// A weight, or a shard of one.
  Value stored;
  std::optional<ShardedState> sharding;
  bool isEmbedding;
};

/// Adds to a step what one of the published algorithms does, with the meanings
/// and the defaults that its settings have in PyTorch.
class WeightUpdater {
public:
  WeightUpdater(TensorBuilder &b, StepState &state,
                const WeftTrainOptions &options);

  /// Returns the state that holds the weight.
  Value update(const Parameter &parameter, Value gradient);
  /// Adds what needs the gradients of all weights.
  void finish();

  /// The bytes of the optimiser's own state, and what they would be in f32.
  int64_t stateBytes = 0, wideStateBytes = 0;

private:
  /// Returns what `step` makes of a moment, which is kept for the next step.
  Value advance(const Parameter &parameter, StringRef role, Value like,
                bool isSigned, function_ref<Value(Value)> step);
  Value average(const Parameter &parameter, StringRef role, Value term,
                bool isSigned, double decay);
  /// Returns 1 - decay ^ steps, in f64.
  Value getBiasCorrection(double decay);
  Value times(Value tensor, Value scalar) {
    return b.mul(tensor, b.cast(scalar, elementOf(tensor)));
  }
  Value getAdamStep(const Parameter &parameter, Value gradient);
  void observeForProdigy(const Parameter &parameter, Value weight,
                         Value gradient);

  TensorBuilder &b;
  StepState &state;
  Optimizer kind;
  bool isNarrow;
  double rate, weightDecay, momentum, beta1, beta2, epsilon;

  struct Pending {
    Value weight, mean, square;
  };
  /// Prodigy's estimate of the distance to the optimum, and what goes into the
  /// next one. The sums are kept apart for whole weights and for shards.
  struct {
    Value excess, distance, products[2], norms[2];
    SmallVector<Pending> pending;
  } prodigy;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_TRAIN_OPTIMIZER_H
