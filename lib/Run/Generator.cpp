//===- Generator.cpp - Continuing prompts in a batch ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Generator.h"

using namespace mlir;
using namespace mlir::weft;

Expected<Generator> Generator::create(CompiledModel &model, Team &team,
                                      std::vector<Tensor> inputs,
                                      int64_t piece) {
  Expected<Decoder> decoder = Decoder::create(model, std::move(inputs));
  if (!decoder)
    return decoder.takeError();
  std::optional<int64_t> fixed = decoder->getFixedStep();
  if (fixed > 1 && !decoder->canRewind())
    return makeError("cannot generate: the model takes " + Twine(*fixed) +
                     " positions at a time, and its state cannot go back");
  piece = std::clamp<int64_t>(piece, 1, decoder->getLongestStep());
  return Generator(std::move(*decoder), team, fixed.value_or(piece));
}

/// Rows that share one past length stay in one step only if equally long.
Error Generator::pad(size_t batch) {
  StringRef obstacle = decoder.findPaddingObstacle();
  size_t longest = 0;
  int64_t mostNew = 0;
  for (const Task &task : tasks) {
    longest = std::max(longest, task.request.tokens.size());
    mostNew = std::max(mostNew, task.request.maxNewTokens);
  }
  // Padding takes up room in the cache, which no row should run out of early.
  bool paysOff = obstacle.empty() && decoder.canRewind() &&
                 !decoder.hasRowLengths() && decoder.canShareStep(0, 0) &&
                 batch == tasks.size() &&
                 mostNew - 1 <= getCapacity() - static_cast<int64_t>(longest);
  size_t length = decoder.getFixedStep().value_or(0);
  if (paysOff || decoder.getFixedBatch() > 1)
    length = std::max(length, longest);
  for (Task &task : tasks) {
    std::vector<int64_t> &prompt = task.request.tokens;
    if (prompt.size() >= length)
      continue;
    if (!obstacle.empty())
      return makeError(obstacle + ", so each row of the prompt needs " +
                       Twine(length) + " tokens");
    prompt.insert(prompt.begin(), length - prompt.size(), padding);
  }
  return Error::success();
}

void Generator::admitNext(Row &row) {
  std::vector<int64_t> &tokens = tasks[admitted].request.tokens;
  // The last position is fed in any case, for its logits.
  auto end = tokens.begin() + std::min(row.fed, llvm::size(tokens) - 1);
  int64_t shared =
      std::mismatch(tokens.begin(), end, row.tokens.begin()).first -
      tokens.begin();
  bool isReused = (shared == row.fed || decoder.canRewind()) &&
                  (row.prompt == admitted || !decoder.takesGivenRows());
  row = {std::move(tokens), isReused ? shared : 0, admitted++,
         /*isLive=*/true, row.isUsed};
}

static Error check(const Request &request) {
  if (request.tokens.empty())
    return makeError("each row of a prompt needs a token");
  if (int64_t lowest = *llvm::min_element(request.tokens); lowest < 0)
    return makeError("the prompt holds '" + Twine(lowest) +
                     "', which is no token id");
  return TokenSampler::check(request.sampling);
}

Error Generator::start(std::vector<Request> requests, size_t batch) {
  for (Row &row : rows)
    row.isLive = false;
  for (const Request &request : requests)
    if (Error error = check(request))
      return error;
  if (requests.empty())
    return Error::success();

  std::optional<int64_t> fixed = decoder.getFixedBatch();
  size_t count = requests.size();
  batch = fixed == 1 ? 1 : batch == 0 || fixed ? count : std::min(batch, count);
  bool fits = batch == rows.size() && count == tasks.size();
  tasks.clear();
  for (Request &request : requests) {
    TokenSampler sampler(request.sampling);
    Task &task = tasks.emplace_back(Task{std::move(request), sampler});
    task.refusal = llvm::size(task.request.tokens) > getCapacity()
                       ? WeftPromptTooLong
                   : task.request.maxNewTokens <= 0 ? WeftTokenLimit
                                                    : WeftNotEnded;
    // It keeps its row for one short step, as a batch may have a fixed size.
    if (task.refusal != WeftNotEnded)
      task.request.tokens.resize(std::min<size_t>(
          task.request.tokens.size(), decoder.getFixedStep().value_or(1)));
  }
  admitted = 0;
  if (Error error = pad(batch))
    return error;
  if (!fits) {
    rows.assign(batch, {});
    if (Error error = decoder.resize(batch, count)) {
      rows.clear();
      return error;
    }
  }

  int64_t least = INT64_MAX;
  for (Row &row : rows) {
    admitNext(row);
    least = std::min(least, row.fed);
  }
  if (fixed > 1)
    for (Row &row : rows)
      row.fed = row.fed == least || decoder.canRewind() ? least : 0;
  return Error::success();
}

bool Generator::isDone() const {
  return llvm::none_of(rows, std::mem_fn(&Row::isLive));
}

int64_t Generator::countUnfed() const {
  return llvm::sum_of(llvm::map_range(rows, std::mem_fn(&Row::countUnfed)));
}

std::pair<int64_t, int64_t> Generator::planStep(const Row &row) const {
  // A model that takes a fixed number of positions sees some again.
  int64_t length = row.tokens.size();
  int64_t first =
      decoder.getFixedStep() ? std::min(row.fed, length - piece) : row.fed;
  return {first, std::min(piece, length - first)};
}

MutableArrayRef<Generator::Row> Generator::findGroup(size_t first) {
  if (decoder.getFixedBatch())
    return rows;
  auto [past, count] = planStep(rows[first]);
  size_t last = first;
  // To carry a finished row along is cheaper than to read the weights twice.
  for (size_t next = first + 1; next < rows.size(); ++next) {
    if (!rows[next].isLive && count == 1)
      continue;
    auto [otherPast, otherCount] = planStep(rows[next]);
    if (rows[next].countUnfed() == 0 || otherCount != count ||
        !decoder.canShareStep(past, otherPast))
      break;
    last = next;
  }
  return MutableArrayRef(rows).slice(first, last + 1 - first);
}

Error Generator::step(MutableArrayRef<Row> group) {
  const Row &leader = *llvm::find_if(group, std::mem_fn(&Row::isLive));
  int64_t count = planStep(leader).second;
  SmallVector<Decoder::Feed> feeds;
  for (Row &row : group) {
    const Row &source = row.isLive ? row : leader;
    feeds.push_back({source.tokens, planStep(source).first, row.prompt});
    if (row.isLive && row.isUsed && row.fed == 0)
      if (Error error = decoder.clear(&row - rows.data()))
        return error;
  }
  for (auto [row, feed] : llvm::zip_equal(group, feeds)) {
    row.isUsed = true;
    if (row.isLive)
      row.fed = feed.past + count;
    else
      row.fed = decoder.canRewind() ? std::min(row.fed, feed.past) : 0;
  }
  return decoder.step(group.data() - rows.data(), feeds, count);
}

Expected<SmallVector<int64_t>> Generator::predict() {
  SmallVector<int64_t> tokens(rows.size(), padding);
  for (size_t first = 0; first < rows.size();) {
    if (rows[first].countUnfed() == 0) {
      ++first;
      continue;
    }
    MutableArrayRef<Row> group = findGroup(first);
    if (Error error = step(group))
      return error;
    for (auto [feed, row] : llvm::enumerate(group))
      if (team.getRank() == 0 && row.isLive && row.countUnfed() == 0)
        if (Error error =
                decoder.choose(feed, row.tokens, tasks[row.prompt].sampler)
                    .moveInto(tokens[&row - rows.data()]))
          return error;
  }
  team.broadcast(tokens);
  return tokens;
}

WeftTokenEvent Generator::take(Row &row, int64_t token) {
  Task &task = tasks[row.prompt];
  WeftTokenEvent event = {static_cast<int64_t>(row.prompt), token,
                          WeftNotEnded};
  if (task.refusal != WeftNotEnded)
    event = {event.request, padding, task.refusal};
  else if (llvm::is_contained(task.request.stopTokens, token))
    event.end = WeftStopToken;
  else if (--task.request.maxNewTokens == 0)
    event.end = WeftTokenLimit;
  else if (llvm::size(row.tokens) >= getCapacity())
    event.end = WeftCacheFull;

  row.isLive = event.end == WeftNotEnded;
  if (row.isLive)
    row.tokens.push_back(token);
  else if (admitted < tasks.size())
    admitNext(row);
  return event;
}

Expected<SmallVector<WeftTokenEvent>> Generator::advance() {
  Expected<SmallVector<int64_t>> tokens = predict();
  if (!tokens) {
    // The state may hold anything now.
    for (Row &row : rows)
      row = {{}, 0, row.prompt, /*isLive=*/false, /*isUsed=*/true};
    return tokens.takeError();
  }
  SmallVector<WeftTokenEvent> events;
  for (auto [row, token] : llvm::zip(rows, *tokens))
    if (row.isLive)
      events.push_back(take(row, token));
  if (tokens->size() != rows.size())
    return makeError("another rank has failed");
  return events;
}
