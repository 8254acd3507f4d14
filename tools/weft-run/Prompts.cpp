//===- Prompts.cpp - Prompts in and tokens out ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Prompts.h"

#include "weft/Run/Generator.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include "llvm/Support/JSON.h"
#include <chrono>
#include <iostream>

using namespace mlir;
using namespace mlir::weft;

/// Reads a list of rows, as JSON and Python print it.
static std::optional<TokenRows> parseList(StringRef text) {
  llvm::json::Value list = nullptr;
  if (nestsTooDeeply(text) ||
      llvm::errorToBool(llvm::json::parse(text).moveInto(list)))
    return std::nullopt;
  llvm::json::Path::Root root;
  TokenRows rows;
  return llvm::json::fromJSON(list, rows, root) && !rows.empty()
             ? std::optional(rows)
             : std::nullopt;
}

static Expected<std::vector<int64_t>> parseRow(StringRef text) {
  text = text.trim();
  if (text.starts_with("[") && text.ends_with("]"))
    text = text.drop_front().drop_back();
  SmallVector<StringRef> words;
  llvm::SplitString(text, words, ", \t");
  std::vector<int64_t> row;
  for (StringRef word : words)
    if (word.getAsInteger(10, row.emplace_back()))
      return makeError("the prompt holds '" + word + "', which is no token id");
  return row;
}

static Expected<TokenRows> parsePrompt(StringRef text) {
  std::optional<TokenRows> rows = parseList(text);
  if (!rows) {
    rows.emplace();
    for (StringRef row : llvm::split(text, ';'))
      if (Error error = parseRow(row).moveInto(rows->emplace_back()))
        return error;
  }
  for (ArrayRef<int64_t> row : *rows) {
    if (row.empty())
      return makeError("each row of a prompt needs a token");
    if (int64_t lowest = *llvm::min_element(row); lowest < 0)
      return makeError("the prompt holds '" + Twine(lowest) +
                       "', which is no token id");
  }
  return *rows;
}

/// Returns the next line that is not blank, however it ends, or nothing.
static std::string readPrompt() {
  std::string line;
  for (char next; std::cin.get(next);) {
    if (next != '\n' && next != '\r')
      line += next;
    else if (!StringRef(line).trim().empty())
      break;
  }
  return line;
}

static Error answer(Generator &generator, TokenSampler &sampler,
                    StringRef prompt, const RunOptions &options, bool prints) {
  raw_ostream &out = prints ? llvm::outs() : llvm::nulls();
  TokenRows rows;
  if (Error error = parsePrompt(prompt).moveInto(rows))
    return error;
  if (Error error = generator.start(rows))
    return error;

  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now(), prefilled = start;
  int64_t read = generator.countUnfed() * rows.size(), decoded = 0;
  llvm::BitVector ended(rows.size());
  {
    llvm::scope_exit endLine([&] { (out << "\n").flush(); });
    for (unsigned step = 0; step < options.generate && !ended.all(); ++step) {
      SmallVector<int64_t> tokens;
      if (Error error = generator.predict(sampler).moveInto(tokens))
        return error;
      if (step == 0)
        prefilled = Clock::now();
      else
        decoded += rows.size() - ended.count();
      for (auto [row, token] : llvm::enumerate(tokens)) {
        out << (row    ? ";"
                : step ? " "
                       : "")
            << (ended[row] ? "-" : std::to_string(token));
        ended[row] = ended[row] || llvm::is_contained(options.stop, token);
      }
      out.flush();
      generator.append(tokens);
    }
  }

  auto printSpeed = [&](StringRef phase, int64_t tokens,
                        std::chrono::duration<double> time) {
    if (prints && tokens > 0)
      llvm::errs() << phase << ": " << tokens
                   << (tokens == 1 ? " token, " : " tokens, ")
                   << llvm::format("%.1f tokens/s\n", tokens / time.count());
  };
  printSpeed("prefill", options.generate ? read : 0, prefilled - start);
  printSpeed("decode", decoded, Clock::now() - prefilled);
  return Error::success();
}

Error weft::answerPrompts(CompiledModel &model, Team &team,
                          std::vector<Tensor> inputs,
                          const RunOptions &options) {
  Expected<Generator> generator =
      Generator::create(model, team, std::move(inputs), options.prefill);
  if (!generator)
    return generator.takeError();
  TokenSampler sampler(options.temperature, options.topK, options.seed);
  bool isFirst = team.getRank() == 0;
  if (options.prompt != "-")
    return answer(*generator, sampler, options.prompt, options, isFirst);
  while (true) {
    std::string line = isFirst ? readPrompt() : "";
    team.broadcast(line);
    if (StringRef(line).trim().empty())
      return Error::success();
    if (Error error = answer(*generator, sampler, line, options, isFirst))
      return error;
  }
}
