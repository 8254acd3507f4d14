//===- Queue.cpp - Launches, gathered so that they go as a graph ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <cinttypes>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;

static constexpr int64_t tableWords = 1 << 17;

bool Queue::open() {
  table = reinterpret_cast<int64_t *>(
      device::allocate(context, tableWords * sizeof(int64_t)));
  return table &&
         context.check(context.driver.cuStreamCreate(
                           &captureStream, api::CU_STREAM_NON_BLOCKING),
                       "creating a stream");
}

void Queue::close() {
  for (Recording &recording : recordings)
    dropGraph(recording);
  if (captureStream)
    context.driver.cuStreamDestroy(captureStream);
  if (table)
    context.driver.cuMemFree(table);
}

void Queue::add(Step step, const int64_t *words) {
  if (held.words.size() + step.wordCount > tableWords)
    flush();
  step.firstWord = held.words.size();
  if (!held.words.append(words, step.wordCount) || !held.steps.append(&step, 1))
    context.session.fail(WeftOutOfMemory, "out of memory");
}

void Queue::launch(const KernelInfo &kernel, const int64_t *words,
                   int64_t blocks) {
  if (blocks > INT32_MAX)
    context.session.fail(
        WeftBadInput,
        "these inputs need %" PRId64
        " blocks of threads at once, which is more than a GPU takes",
        blocks);
  else if (blocks > 0)
    add({&kernel, nullptr, 0, kernel.wordCount, blocks}, words);
}

void Queue::call(Call function, const int64_t *words, int64_t count,
                 bool isCollective) {
  add({nullptr, function, 0, count, 0}, words);
  holdsCollective |= isCollective;
}

bool Queue::issue(const Sequence &sequence, Handle stream) {
  bool succeeds = std::all_of(
      sequence.steps.begin(), sequence.steps.end(), [&](const Step &step) {
        if (step.function)
          return step.function(context, sequence.words.begin() + step.firstWord,
                               stream);
        const int64_t *words = table + step.firstWord;
        void *parameters[] = {static_cast<void *>(&words),
                              static_cast<void *>(&context.status)};
        return context.check(context.driver.cuLaunchKernel(
                                 context.functions[step.kernel->number],
                                 step.blocks, 1, 1, blockSize, 1, 1,
                                 step.kernel->sharedBytes, stream, parameters,
                                 nullptr),
                             "launching a kernel");
      });
  return context.collectives.join(stream) && succeeds;
}

/// A graph holds the words of a library's call, and not those of a kernel.
bool Queue::isRepeatOf(const Recording &recording) const {
  return std::equal(
      held.steps.begin(), held.steps.end(), recording.steps.begin(),
      recording.steps.end(), [&](const Step &step, const Step &old) {
        const int64_t *words = held.words.begin() + step.firstWord;
        return step.kernel == old.kernel && step.function == old.function &&
               (step.kernel ||
                std::equal(words, words + step.wordCount,
                           recording.words.begin() + old.firstWord));
      });
}

/// Returns true if the recording's numbers of blocks had to change. Blocks
/// beyond those that a kernel's words ask for end at once, so a number that
/// changes gets room to grow.
bool Queue::adaptBlocks(Recording &recording) const {
  bool hasChanged = false;
  for (int64_t i = 0; i < held.steps.size(); ++i) {
    int64_t needed = held.steps[i].blocks,
            &recorded = recording.steps[i].blocks;
    if (recorded >= needed && recorded <= 4 * needed)
      continue;
    recorded = std::min<int64_t>(2 * needed, INT32_MAX);
    hasChanged = true;
  }
  return hasChanged;
}

void Queue::dropGraph(Recording &recording) {
  if (recording.graph)
    context.driver.cuGraphExecDestroy(recording.graph);
  recording.graph = nullptr;
}

bool Queue::capture(Recording &recording) {
  const Driver &driver = context.driver;
  constexpr const char *what = "capturing a graph";
  dropGraph(recording);
  if (!context.check(driver.cuStreamBeginCapture(
                         captureStream, api::CU_STREAM_CAPTURE_MODE_RELAXED),
                     what))
    return false;
  bool succeeds = issue(recording, captureStream);
  Handle graph = nullptr;
  succeeds =
      context.check(driver.cuStreamEndCapture(captureStream, &graph), what) &&
      succeeds &&
      context.check(
          driver.cuGraphInstantiateWithFlags(&recording.graph, graph, 0), what);
  if (graph)
    driver.cuGraphDestroy(graph);
  return succeeds;
}

void Queue::remember(Recording &recording) {
  dropGraph(recording);
  recording.steps.clear();
  recording.words.clear();
  // Without the memory for that, the sequence only stays new.
  (void)(recording.words.append(held.words.begin(), held.words.size()) &&
         recording.steps.append(held.steps.begin(), held.steps.size()));
}

bool Queue::submit() {
  // The driver stages unpinned memory within the call, so it may then be
  // reused.
  if (held.words.size() > 0 &&
      !context.check(context.driver.cuMemcpyAsync(
                         table, held.words.begin(),
                         held.words.size() * sizeof(int64_t), context.stream),
                     "copying arguments"))
    return false;

  Recording *recording =
      std::find_if(std::begin(recordings), std::end(recordings),
                   [&](const Recording &each) { return isRepeatOf(each); });
  bool repeats = recording != std::end(recordings);
  if (!repeats)
    recording = std::min_element(std::begin(recordings), std::end(recordings),
                                 [](const Recording &a, const Recording &b) {
                                   return a.lastUse < b.lastUse;
                                 });
  recording->lastUse = ++uses;
  bool captures = repeats && (adaptBlocks(*recording) || !recording->graph);

  // NCCL wants all shards to launch, capture or replay alike, and their
  // addresses need not repeat alike.
  if (holdsCollective)
    repeats &= context.collectives.allAgreeOn(!repeats   ? 0
                                              : captures ? -1
                                                         : recording->capture);
  if (!repeats) {
    remember(*recording);
    return context.session.status == WeftOk && issue(held, context.stream);
  }
  if (captures && holdsCollective)
    recording->capture = ++collectiveCaptures;
  return (!captures || capture(*recording)) &&
         context.check(
             context.driver.cuGraphLaunch(recording->graph, context.stream),
             "launching a graph");
}

bool Queue::flush() {
  bool succeeds =
      context.session.status == WeftOk && (held.steps.size() == 0 || submit());
  held.steps.clear();
  held.words.clear();
  holdsCollective = false;
  return succeeds;
}
