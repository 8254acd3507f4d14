//===- Generator.h - Continuing prompts in a batch --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_GENERATOR_H
#define WEFT_RUN_GENERATOR_H

#include "weft/Run/CAPI.h"
#include "weft/Run/Decoder.h"

namespace mlir::weft {

/// The members mean what they do in `WeftRequest`.
struct Request {
  std::vector<int64_t> tokens;
  int64_t maxNewTokens;
  std::vector<int64_t> stopTokens;
  TokenSampler::Settings sampling;
};

/// Gives each prompt a row of the batch, which the next one takes when it has
/// finished. Rows that the model cannot run together run apart.
class Generator {
public:
  static constexpr int64_t usualPiece = 512;

  /// `inputs` holds those that are not about the tokens, such as an encoder's.
  /// At most `piece` positions are fed at a time.
  static Expected<Generator> create(CompiledModel &model, Team &team,
                                    std::vector<Tensor> inputs, int64_t piece);

  /// At most `batch` of the prompts run at a time, or all if that is 0. What
  /// the state holds of them already is kept.
  Error start(std::vector<Request> requests, size_t batch = 0);

  int64_t getCapacity() const { return decoder.getCapacity(); }
  bool isDone() const;
  /// Returns how many positions the state still lacks.
  int64_t countUnfed() const;
  /// Feeds those, and chooses a token for each request that runs. A failure
  /// ends all requests.
  Expected<SmallVector<WeftTokenEvent>> advance();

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

  struct Task {
    /// `maxNewTokens` counts down, and a row takes the tokens over.
    Request request;
    TokenSampler sampler;
    /// Why it ends without a token, if it does.
    WeftRequestEnd refusal = WeftNotEnded;
  };

  Generator(Decoder decoder, Team &team, int64_t piece)
      : decoder(std::move(decoder)), team(team), piece(piece) {}
  Error pad(size_t batch);
  void admitNext(Row &row);
  /// Returns the next token of each row, or `padding` if it has none.
  Expected<SmallVector<int64_t>> predict();
  WeftTokenEvent take(Row &row, int64_t token);
  /// Returns the first position and the number that `row` reads next.
  std::pair<int64_t, int64_t> planStep(const Row &row) const;
  /// Returns the rows from `first` on that can be in one step with it.
  MutableArrayRef<Row> findGroup(size_t first);
  Error step(MutableArrayRef<Row> group);

  Decoder decoder;
  Team &team;
  int64_t piece;
  std::vector<Task> tasks;
  size_t admitted = 0;
  std::vector<Row> rows;
};

} // namespace mlir::weft

#endif // WEFT_RUN_GENERATOR_H
