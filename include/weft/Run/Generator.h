//===- Generator.h - Feeding tokens to a model with a cache ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_GENERATOR_H
#define WEFT_RUN_GENERATOR_H

#include "Sampler.h"
#include "weft/Run/CompiledModel.h"

namespace mlir::weft {

/// Rows of token ids of one length, with `padding` at their starts.
using TokenRows = std::vector<std::vector<int64_t>>;
inline constexpr int64_t padding = -1;

class Generator {
public:
  /// `inputs` holds those that are not about the tokens, such as an encoder's.
  /// At most `piece` positions are fed at a time.
  static Expected<Generator> create(CompiledModel &model, Team &team,
                                    std::vector<Tensor> inputs, int64_t piece);

  /// Pads `rows` as the model needs, and keeps what the caches hold of them.
  Error start(TokenRows rows);
  /// Returns how many positions the caches still lack.
  int64_t countUnfed() const { return llvm::size(rows.front()) - fed; }
  /// Feeds those, and chooses the next token of each row.
  Expected<SmallVector<int64_t>> predict(TokenSampler &sampler);
  void append(ArrayRef<int64_t> tokens);

private:
  Generator(CompiledModel &model, Team &team, std::vector<Tensor> inputs,
            int64_t piece)
      : model(model), team(team), inputs(std::move(inputs)), piece(piece) {}

  Error feed(int64_t first, int64_t count);
  Expected<SmallVector<int64_t>> choose(TokenSampler &sampler);
  void fill(std::optional<size_t> input, ArrayRef<int64_t> shape,
            function_ref<int64_t(int64_t row, int64_t column)> getElement);

  CompiledModel &model;
  Team &team;
  std::vector<Tensor> inputs;
  int64_t piece, capacity = 0;
  /// The model takes exactly `piece` positions.
  bool isPieceFixed = false;
  /// The places of the inputs and the output, by what they are for.
  std::optional<size_t> ids, mask, positions, cachePositions, pastLength,
      scores;

  TokenRows rows;
  /// How many positions of `rows` the caches hold.
  int64_t fed = 0;
};

} // namespace mlir::weft

#endif // WEFT_RUN_GENERATOR_H
