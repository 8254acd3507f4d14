//===- Decoder.h - One step of a model that has state -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_DECODER_H
#define WEFT_RUN_DECODER_H

#include "Sampler.h"
#include "weft/Run/CompiledModel.h"

namespace mlir::weft {

/// Stands for no token.
inline constexpr int64_t padding = -1;

/// Makes a model's masks, positions and lengths from tokens, and finds its
/// scores.
class Decoder {
public:
  /// What one row of the batch reads in a step.
  struct Feed {
    /// The whole sequence, with any `padding` at its start.
    ArrayRef<int64_t> tokens;
    /// How many of them the state holds.
    int64_t past;
    /// Its row in the inputs that were given.
    size_t prompt;
  };

  /// `inputs` holds those that are not about the tokens, such as an encoder's.
  static Expected<Decoder> create(CompiledModel &model,
                                  std::vector<Tensor> inputs);

  int64_t getCapacity() const { return capacity; }
  int64_t getLongestStep() const { return longestStep; }
  /// These return nothing if the model takes any number.
  std::optional<int64_t> getFixedBatch() const { return getFixedSize(0); }
  std::optional<int64_t> getFixedStep() const { return getFixedSize(1); }
  /// Returns true if the state may go back to a shorter past.
  bool canRewind() const;
  /// Returns true if rows with these pasts may be in one step.
  bool canShareStep(int64_t past, int64_t other) const;
  bool hasRowLengths() const;
  bool takesGivenRows() const { return !given.empty(); }
  /// Returns why padding would change a row's tokens, or nothing.
  StringRef findPaddingObstacle() const;

  /// Makes state for `rows` rows, which will continue `prompts` prompts.
  Error resize(size_t rows, size_t prompts);
  /// Forgets the recurrent state of a row.
  Error clear(size_t row);
  /// Gives `count` tokens to each row from `firstRow` on.
  Error step(size_t firstRow, ArrayRef<Feed> feeds, int64_t count);
  /// Chooses the token after the last step, for one of its `feeds`.
  Expected<int64_t> choose(size_t feed, ArrayRef<int64_t> seen,
                           TokenSampler &sampler) const;

private:
  Decoder(CompiledModel &model, std::vector<Tensor> inputs)
      : model(model), inputs(std::move(inputs)) {}
  std::optional<int64_t> getFixedSize(int64_t axis) const;
  Error findPorts();
  void findLimits();
  void setAsideGiven();
  void fill(std::optional<size_t> input, ArrayRef<int64_t> shape,
            function_ref<int64_t(int64_t index)> getElement);
  void fillAll(ArrayRef<Feed> feeds, int64_t count);
  void pickGivenRows(ArrayRef<Feed> feeds);

  CompiledModel &model;
  std::vector<Tensor> inputs;
  /// The places of the inputs and the output, by what they are for.
  std::optional<size_t> ids, mask, positions, cachePositions, pastLength,
      cacheBranch, scores;
  int64_t capacity = INT64_MAX, longestStep = INT64_MAX;
  /// The first step of a merged decoder computes its cross attention's keys.
  bool startsByBranch = false;
  /// The other inputs as they came, with their places, and which prompts' rows
  /// of them `inputs` has.
  std::vector<std::pair<size_t, Tensor>> given;
  SmallVector<size_t> pickedPrompts;
  size_t rowCount = 0, promptCount = 0, fedRows = 0;
};

} // namespace mlir::weft

#endif // WEFT_RUN_DECODER_H
