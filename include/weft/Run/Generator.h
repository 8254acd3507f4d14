//===- Generator.h - Continuing prompts in a batch --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_GENERATOR_H
#define WEFT_RUN_GENERATOR_H

#include "weft/Run/Decoder.h"

namespace mlir::weft {

using TokenRows = std::vector<std::vector<int64_t>>;

/// Gives each prompt a row of the batch, which the next one takes when it has
/// finished. Rows that the model cannot run together run apart.
class Generator {
public:
  /// `inputs` holds those that are not about the tokens, such as an encoder's.
  /// At most `piece` positions are fed at a time.
  static Expected<Generator> create(CompiledModel &model, Team &team,
                                    std::vector<Tensor> inputs, int64_t piece);

  /// At most `batch` of the prompts run at a time, or all if that is 0. What
  /// the state holds of them already is kept.
  Error start(TokenRows prompts, size_t batch = 0);
  bool isDone() const;
  /// Returns how many positions the state still lacks.
  int64_t countUnfed() const;
  /// Feeds those. Returns each prompt's next token, by its own sampler, or
  /// `padding` if it waits or has finished.
  Expected<SmallVector<int64_t>>
  predict(MutableArrayRef<TokenSampler> samplers);
  /// One of these must follow for each token that was predicted.
  void append(size_t prompt, int64_t token);
  void finish(size_t prompt);

private:
  struct Row {
    int64_t countUnfed() const { return isLive ? llvm::size(tokens) - fed : 0; }

    std::vector<int64_t> tokens;
    /// How many of them the state holds.
    int64_t fed = 0;
    size_t prompt = 0;
    bool isLive = false;
    /// A step has changed its state.
    bool isUsed = false;
  };

  Generator(Decoder decoder, Team &team, int64_t piece)
      : decoder(std::move(decoder)), team(team), piece(piece) {}
  Error pad(size_t batch);
  void admitNext(Row &row);
  Row &findRow(size_t prompt);
  /// Returns the first position and the number that `row` reads next.
  std::pair<int64_t, int64_t> planStep(const Row &row) const;
  /// Returns the rows from `first` on that can be in one step with it.
  MutableArrayRef<Row> findGroup(size_t first);
  Error step(MutableArrayRef<Row> group);

  Decoder decoder;
  Team &team;
  int64_t piece;
  TokenRows prompts;
  size_t admitted = 0;
  std::vector<Row> rows;
};

} // namespace mlir::weft

#endif // WEFT_RUN_GENERATOR_H
