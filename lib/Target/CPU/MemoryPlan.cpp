//===- MemoryPlan.cpp - Where each buffer lies ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Schedule.h"

#include "weft/Dialect/Ops.h"
#include "weft/Runtime/ABI.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

Word Word::getAddress(const View &view) {
  Word word(view.offset * getByteWidth(view.element));
  word.buffer = view.buffer;
  return word;
}

void cpu::appendView(std::vector<Word> &words, const View &view) {
  words.push_back(Word::getAddress(view));
  llvm::append_range(words, view.sizes);
  llvm::append_range(words, view.strides);
}

static SmallVector<BufferId> getTouchedBuffers(const Step &step) {
  ArrayRef<Word> words;
  if (const auto *allocate = std::get_if<Allocate>(&step))
    return {allocate->buffer};
  if (const auto *end = std::get_if<EndFor>(&step))
    return end->carried;
  if (const auto *launch = std::get_if<Launch>(&step))
    words = launch->arguments;
  else if (const auto *collective = std::get_if<Collective>(&step))
    words = collective->arguments;
  else if (const auto *check = std::get_if<CheckIndices>(&step))
    words = check->indices;
  else if (const auto *define = std::get_if<Define>(&step))
    words = define->source;
  SmallVector<BufferId> buffers;
  for (const Word &word : words)
    if (word.buffer)
      buffers.push_back(*word.buffer);
  return buffers;
}

static void dropUnusedWork(Schedule &schedule) {
  std::vector<bool> isNeeded;
  for (const Buffer &buffer : schedule.buffers)
    isNeeded.push_back(buffer.kind == Buffer::Output ||
                       buffer.kind == Buffer::Input);
  std::vector<Step> kept;
  for (Step &step : llvm::reverse(schedule.steps)) {
    const auto *launch = std::get_if<Launch>(&step);
    const auto *allocate = std::get_if<Allocate>(&step);
    if ((launch && !isNeeded[launch->result]) ||
        (allocate && !isNeeded[allocate->buffer]))
      continue;
    for (BufferId buffer : getTouchedBuffers(step))
      isNeeded[buffer] = true;
    kept.push_back(std::move(step));
  }
  std::reverse(kept.begin(), kept.end());
  schedule.steps = std::move(kept);
}

/// What a loop reads from before it must last through all its rounds.
static void extendAcrossLoops(Schedule &schedule) {
  struct Loop {
    size_t start;
    SetVector<BufferId> earlier;
  };
  SmallVector<Loop> open;
  DenseMap<BufferId, size_t> firstUse;
  for (auto [index, step] : llvm::enumerate(schedule.steps)) {
    if (std::holds_alternative<For>(step))
      open.push_back({index, {}});
    for (BufferId buffer : getTouchedBuffers(step))
      for (size_t first = firstUse.try_emplace(buffer, index).first->second,
                  i = 0;
           i < open.size(); ++i)
        if (first < open[i].start)
          open[i].earlier.insert(buffer);
    if (auto *end = std::get_if<EndFor>(&step))
      end->carried = llvm::to_vector(open.pop_back_val().earlier);
  }
}

/// State is replaced by the last launches. Each moves up to where its buffers
/// were last touched, so that the new state does not wait in a buffer of its
/// own.
static void hoistStateUpdates(Schedule &schedule) {
  std::vector<Step> &steps = schedule.steps;
  auto firstUpdate =
      llvm::find_if_not(llvm::reverse(steps), [&](const Step &step) {
        const auto *launch = std::get_if<Launch>(&step);
        return launch && schedule.buffers[launch->result].kind == Buffer::Input;
      }).base();
  // Whatever a branch or a loop touches counts as touched at its end.
  std::vector<size_t> lastTouch(schedule.buffers.size());
  SmallVector<BufferId> touched;
  int depth = 0;
  std::vector<std::pair<size_t, Step>> placed;
  for (auto [index, step] : llvm::enumerate(steps)) {
    touched.append(getTouchedBuffers(step));
    depth += std::holds_alternative<If>(step) +
             std::holds_alternative<For>(step) -
             std::holds_alternative<EndIf>(step) -
             std::holds_alternative<EndFor>(step);
    size_t place = index;
    if (steps.begin() + index >= firstUpdate &&
        llvm::any_of(touched, [&](BufferId id) { return lastTouch[id] > 0; })) {
      place = 0;
      for (BufferId buffer : touched)
        place = std::max(place, lastTouch[buffer]);
    }
    if (depth == 0)
      for (BufferId buffer : std::exchange(touched, {}))
        lastTouch[buffer] = place;
    placed.emplace_back(place, std::move(step));
  }
  llvm::stable_sort(placed, llvm::less_first());
  for (auto [step, entry] : llvm::zip_equal(steps, placed))
    step = std::move(entry.second);
}

/// Takes the free slot that was used last, as it may still be in the cache. One
/// of the same size is preferred to one that is known to be larger.
static int64_t takeArenaSlot(Schedule &schedule, SmallVectorImpl<int64_t> &free,
                             const SizeExpr &bytes) {
  for (bool mustBeEqual : {true, false}) {
    for (auto slot = free.rbegin(); slot != free.rend(); ++slot) {
      SizeExpr spare = schedule.arenaSlots[*slot] - bytes;
      if (mustBeEqual ? spare != 0 : !spare.isNonNegative())
        continue;
      int64_t index = *slot;
      free.erase(std::next(slot).base());
      return index;
    }
  }
  schedule.arenaSlots.push_back(bytes);
  return schedule.arenaSlots.size() - 1;
}

void cpu::planMemory(Schedule &schedule, ConstantPool &constants) {
  dropUnusedWork(schedule);
  extendAcrossLoops(schedule);
  if (schedule.updatesEarly)
    hoistStateUpdates(schedule);
  std::vector<const Step *> lastUse(schedule.buffers.size());
  for (const Step &step : schedule.steps)
    for (BufferId buffer : getTouchedBuffers(step))
      lastUse[buffer] = &step;

  std::vector<bool> isPlaced(schedule.buffers.size());
  SmallVector<int64_t> freePlanned, freeLate;

  for (const Step &step : schedule.steps) {
    SmallVector<BufferId> touched = getTouchedBuffers(step);
    for (BufferId id : touched) {
      Buffer &buffer = schedule.buffers[id];
      if (isPlaced[id])
        continue;
      isPlaced[id] = true;
      if (buffer.kind == Buffer::Planned) {
        buffer.index = takeArenaSlot(schedule, freePlanned, buffer.bytes);
      } else if (buffer.kind == Buffer::Late) {
        buffer.index =
            freeLate.empty() ? schedule.lateSlots++ : freeLate.pop_back_val();
      } else if (buffer.kind == Buffer::Constant) {
        buffer.index = constants.place(buffer);
      }
    }
    for (BufferId id : touched) {
      const Buffer &buffer = schedule.buffers[id];
      if (lastUse[id] != &step)
        continue;
      lastUse[id] = nullptr;
      if (buffer.kind == Buffer::Planned || buffer.kind == Buffer::Late)
        (buffer.kind == Buffer::Late ? freeLate : freePlanned)
            .push_back(buffer.index);
    }
  }
}

int64_t ConstantPool::place(const Buffer &constant) {
  auto [entry, isNew] =
      offsets.try_emplace(constant.key, llvm::alignTo(size, bufferAlignment));
  if (isNew) {
    constants.push_back(constant);
    size = entry->second + *constant.bytes.getConstant();
  }
  return entry->second;
}

void ConstantPool::write(raw_ostream &stream, int64_t shard) const {
  int64_t written = 0;
  for (const Buffer &constant : constants) {
    int64_t offset = offsets.at(constant.key);
    stream.write_zeros(offset - written);
    constant.write(stream, shard);
    written = offset + *constant.bytes.getConstant();
  }
}
