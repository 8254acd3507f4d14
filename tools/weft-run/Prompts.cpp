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

using TokenRows = std::vector<std::vector<int64_t>>;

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
  return *rows;
}

bool weft::hasSeveralRows(StringRef prompt) {
  std::optional<TokenRows> rows = llvm::expectedToOptional(parsePrompt(prompt));
  return rows && rows->size() > 1;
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

namespace {
/// Counts tokens and time in one phase of generation.
struct Meter {
  void print(StringRef phase) const {
    if (tokens > 0)
      llvm::errs() << phase << ": " << tokens
                   << (tokens == 1 ? " token, " : " tokens, ")
                   << llvm::format("%.1f tokens/s\n", tokens / time.count());
  }

  int64_t tokens = 0;
  std::chrono::duration<double> time{0};
};
} // namespace

/// `lengths` are those of the prompts. A row that outgrows the cache fails
/// once the others have ended.
static Error stream(Generator &generator, ArrayRef<size_t> lengths,
                    raw_ostream &out, Meter &prefill, Meter &decode) {
  llvm::scope_exit endLine([&] { (out << "\n").flush(); });
  SmallVector<size_t> counts(lengths.size());
  size_t needed = 0;
  for (llvm::ListSeparator space(" "); !generator.isDone();) {
    int64_t unfed = generator.countUnfed();
    auto start = std::chrono::steady_clock::now();
    SmallVector<WeftTokenEvent> events;
    if (Error error = generator.advance().moveInto(events))
      return error;
    std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;

    bool hasReadPrompt = false, hasToken = false;
    SmallVector<std::string> words(lengths.size(), "-");
    for (const WeftTokenEvent &event : events) {
      if (event.token != padding) {
        hasToken = true;
        hasReadPrompt |= counts[event.request]++ == 0;
        words[event.request] = std::to_string(event.token);
      }
      if (event.end == WeftCacheFull || event.end == WeftPromptTooLong)
        needed =
            std::max({needed, lengths[event.request] + counts[event.request],
                      static_cast<size_t>(generator.getCapacity() + 1)});
    }
    if (!hasToken)
      continue;
    (out << space << llvm::join(words, ";")).flush();
    Meter &meter = hasReadPrompt ? prefill : decode;
    meter.tokens += unfed;
    meter.time += time;
  }
  if (needed > 0)
    return makeError("the cache is full: it holds " +
                     Twine(generator.getCapacity()) + " positions, and " +
                     Twine(needed) + " are needed");
  return Error::success();
}

/// `answered` counts the rows so far, of which each has random numbers of its
/// own.
static Error answer(Generator &generator, StringRef prompt, uint64_t &answered,
                    const RunOptions &options, bool prints) {
  TokenRows rows;
  if (Error error = parsePrompt(prompt).moveInto(rows))
    return error;
  // Neighbouring seeds share no row's numbers.
  constexpr uint64_t seedStride = 0x9e3779b97f4a7c15;
  std::vector<Request> requests;
  SmallVector<size_t> lengths;
  for (std::vector<int64_t> &row : rows) {
    lengths.push_back(row.size());
    requests.push_back({std::move(row),
                        options.generate,
                        {options.stop.begin(), options.stop.end()},
                        options.getSampling()});
    requests.back().sampling.seed += seedStride * answered++;
  }
  if (Error error = generator.start(std::move(requests), options.batch))
    return error;

  Meter prefill, decode;
  if (Error error =
          stream(generator, lengths, prints ? llvm::outs() : llvm::nulls(),
                 prefill, decode))
    return error;
  if (prints) {
    prefill.print("prefill");
    decode.print("decode");
  }
  return Error::success();
}

Error weft::answerPrompts(CompiledModel &model, Team &team,
                          std::vector<Tensor> inputs,
                          const RunOptions &options) {
  Expected<Generator> generator =
      Generator::create(model, team, std::move(inputs), options.prefill);
  if (!generator)
    return generator.takeError();
  uint64_t answered = 0;
  bool isFirst = team.getRank() == 0;
  if (options.prompt != "-")
    return answer(*generator, options.prompt, answered, options, isFirst);
  while (true) {
    std::string line = isFirst ? readPrompt() : "";
    team.broadcast(line);
    if (StringRef(line).trim().empty())
      return Error::success();
    if (Error error = answer(*generator, line, answered, options, isFirst))
      return error;
  }
}
