//===- Layers.cpp - Finding layers by their repetition --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Layers.h"

#include "weft/Analysis/Matchers.h"
#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// A product or an embedding, by which layers are compared.
struct Landmark {
  size_t place;
  std::pair<OperationName, Type> signature;
  bool attends;
};

/// `count` repeats of `period` landmarks from `first` on.
struct Repeat {
  size_t first = 0, period = 0, count = 0;
};

class LayerFinder {
public:
  explicit LayerFinder(WorkGraph &graph);
  SmallVector<Unit> run();

private:
  /// Returns the place before a landmark at which least has to be sent.
  size_t findBorder(size_t landmark) const;
  Repeat chooseStart(size_t first, size_t end, size_t period) const;
  Repeat findRepeat(size_t begin, size_t end) const;
  void cover(size_t begin, size_t end);
  void coverIrregular(size_t begin, size_t end);
  void addUnit(size_t begin, size_t end, bool isLayer);

  ArrayRef<Work> work;
  SmallVector<Landmark> landmarks;
  /// For each place, the bytes that go from before it to it or beyond.
  std::vector<double> crossing;
  SmallVector<Unit> units;
};
} // namespace

static bool attends(ArrayRef<Landmark> some) {
  return llvm::any_of(some, [](const Landmark &each) { return each.attends; });
}

static bool multipliesData(Operation *op) {
  return isa<MatmulOp>(op) || (isProduct(op) && getWeights(op).empty());
}

/// Returns true for a convolution that goes on from an input, as a recurrent
/// layer that is spelt as primitives has.
static bool continuesInput(Operation *op) {
  auto conv = dyn_cast<ConvOp>(op);
  if (!conv || conv.getGroups() == 1 || rankOf(conv) != 3)
    return false;
  SmallVector<Value> pending = {conv.getInput()};
  while (!pending.empty()) {
    Operation *source = pending.pop_back_val().getDefiningOp();
    if (!isa_and_present<CastOp, ConcatOp, SliceOp>(source))
      continue;
    if (isa<ConcatOp>(source) && isa<BlockArgument>(source->getOperand(0)))
      return true;
    llvm::append_range(pending, source->getOperands().take_front(2));
  }
  return false;
}

static bool isRecurrent(Operation *op) {
  return (isProduct(op) && isa<StatefulOp>(op)) || continuesInput(op);
}

static Landmark describe(size_t place, const Work &work) {
  Type matrix = work.matrices.empty() ? Type() : work.matrices[0].getType();
  if (auto matmul = dyn_cast<MatmulOp>(work.op);
      matmul && isConstantData(skipBroadcast(matmul.getRhs())))
    matrix = skipBroadcast(matmul.getRhs()).getType();
  return {place,
          {work.op->getName(), matrix},
          isRecurrent(work.op) || (!matrix && multipliesData(work.op))};
}

LayerFinder::LayerFinder(WorkGraph &graph)
    : work(graph.getWork()), crossing(work.size() + 1) {
  llvm::MapVector<Value, size_t> lastUses;
  for (auto [place, each] : llvm::enumerate(work)) {
    for (Value input : each.inputs)
      lastUses[input] = place;
    if (isProduct(each.op) || !each.matrices.empty())
      landmarks.push_back(describe(place, each));
  }
  // Attentions show where layers are, so their widths may differ.
  if (attends(landmarks))
    for (Landmark &landmark : landmarks)
      landmark.signature.second = nullptr;
  for (auto [value, last] : lastUses) {
    double bytes = graph.countBytes(value);
    for (size_t place = *graph.findWork(value) + 1; place <= last; ++place)
      crossing[place] += bytes;
  }
}

size_t LayerFinder::findBorder(size_t landmark) const {
  if (landmark == landmarks.size() || landmark == 0)
    return landmark == 0 ? 0 : work.size();
  size_t best = landmarks[landmark].place;
  for (size_t place = best; place > landmarks[landmark - 1].place; --place)
    best = crossing[place] < crossing[best] ? place : best;
  return best;
}

/// What comes before and after the layers may look like parts of one, so there
/// can be several starts. A layer takes little in, and ends with its MLP.
Repeat LayerFinder::chooseStart(size_t first, size_t end, size_t period) const {
  size_t count = (end - first) / period;
  auto rate = [&](size_t start) {
    ArrayRef<Landmark> layer = ArrayRef(landmarks).slice(start, period);
    auto last = llvm::find_if(llvm::reverse(layer), [](const Landmark &each) {
      return each.attends;
    });
    return std::pair(crossing[findBorder(start + period)], layer.rend() - last);
  };
  size_t best = first;
  for (size_t start = first + 1; start + count * period <= end; ++start)
    best = rate(start) < rate(best) ? start : best;
  return {best, period, count};
}

Repeat LayerFinder::findRepeat(size_t begin, size_t end) const {
  bool needsAttention = attends(landmarks);
  Repeat best;
  for (size_t period = 1; 2 * period <= end - begin; ++period) {
    for (size_t first = begin, next; first + 2 * period <= end;
         first = next - period + 1) {
      next = first + period;
      while (next < end &&
             landmarks[next].signature == landmarks[next - period].signature)
        ++next;
      size_t count = (next - first) / period;
      if (count > 1 && count * period > best.count * best.period &&
          (!needsAttention ||
           attends(ArrayRef(landmarks).slice(first, period))))
        best = chooseStart(first, next, period);
    }
  }
  return best;
}

void LayerFinder::addUnit(size_t begin, size_t end, bool isLayer) {
  if (begin < end)
    units.push_back({findBorder(begin), findBorder(end), isLayer});
}

/// Makes a layer of each attention, apart from any embedding and head.
void LayerFinder::coverIrregular(size_t begin, size_t end) {
  auto isInLayer = [&](size_t landmark) {
    Operation *op = work[landmarks[landmark].place].op;
    return multipliesData(op) || isRecurrent(op) ||
           hasWeight(op, WeightUse::Layer);
  };
  size_t first = begin, last = end;
  while (!isInLayer(first))
    ++first;
  while (!isInLayer(last - 1))
    --last;
  addUnit(begin, first, false);
  std::optional<size_t> previous;
  for (size_t next = first; next < last; ++next) {
    if (!landmarks[next].attends)
      continue;
    // An attention that did not fuse is two products in a row, and a
    // convolution may prepare the operands of a linear attention.
    auto getOp = [&](size_t landmark) {
      return work[landmarks[landmark].place].op;
    };
    bool isPrepared = previous && isa<CausalConvOp, ConvOp>(getOp(*previous)) &&
                      isa<LinearAttentionOp, MatmulOp>(getOp(next));
    if (previous && *previous + 2 < next && !isPrepared) {
      size_t border = next;
      for (size_t other = next; other > *previous; --other)
        border = crossing[findBorder(other)] < crossing[findBorder(border)]
                     ? other
                     : border;
      addUnit(std::exchange(first, border), border, true);
    }
    previous = next;
  }
  addUnit(first, last, true);
  addUnit(last, end, false);
}

void LayerFinder::cover(size_t begin, size_t end) {
  Repeat repeat = findRepeat(begin, end);
  if (repeat.count == 0 &&
      attends(ArrayRef(landmarks).slice(begin, end - begin)))
    return coverIrregular(begin, end);
  if (repeat.count == 0 && end - begin == landmarks.size())
    repeat = {0, 1, landmarks.size()};
  if (repeat.count == 0)
    return addUnit(begin, end, false);
  cover(begin, repeat.first);
  for (size_t i = 0; i < repeat.count; ++i, repeat.first += repeat.period)
    addUnit(repeat.first, repeat.first + repeat.period, true);
  cover(repeat.first, end);
}

SmallVector<Unit> LayerFinder::run() {
  if (landmarks.empty())
    return {{0, work.size(), false}};
  // Where kinds of layers take turns, what repeats is several of them.
  bool isMixed = llvm::any_of(work, [](const Work &each) {
    return isRecurrent(each.op) || isa<MoeOp>(each.op);
  });
  if (isMixed && attends(landmarks))
    coverIrregular(0, landmarks.size());
  else
    cover(0, landmarks.size());
  llvm::IntEqClasses groups(units.size());
  DenseMap<Value, size_t> firstUser;
  for (auto [index, unit] : llvm::enumerate(units))
    for (const Work &each : work.slice(unit.begin, unit.end - unit.begin))
      for (Value matrix : each.matrices)
        groups.join(index, firstUser.try_emplace(matrix, index).first->second);
  groups.compress();
  for (auto [index, unit] : llvm::enumerate(units))
    unit.group = groups[index];
  return units;
}

SmallVector<Unit> weft::findUnits(WorkGraph &graph) {
  return LayerFinder(graph).run();
}

SmallVector<Operation *> weft::findFirstLayer(func::FuncOp function) {
  WorkGraph graph(function, /*positions=*/128);
  SmallVector<Unit> units = findUnits(graph);
  const Unit *layer =
      llvm::find_if(units, [](const Unit &unit) { return unit.isLayer; });
  layer = layer == units.end() ? units.begin() : layer;
  return llvm::map_to_vector(
      graph.getWork().slice(layer->begin, layer->end - layer->begin),
      [](const Work &work) { return work.op; });
}
