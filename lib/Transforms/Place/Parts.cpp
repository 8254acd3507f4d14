//===- Parts.cpp - Computing each rank's part of a tensor -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Parts.h"

#include "weft/Analysis/Axes.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

template <typename PartitionOp>
static Value buildPartitionOp(TensorBuilder &b, Value input, const Cut &cut,
                              int64_t size) {
  SmallVector<int64_t> dims(typeOf(input).getShape());
  dims[cut.axis] = size;
  return PartitionOp::create(b.getBuilder(), b.getLoc(),
                             typeOf(input).clone(dims), input, cut.axis,
                             cut.partition.encode(input.getContext()));
}

Value weft::buildShard(TensorBuilder &b, Value value, const Cut &cut) {
  if (isConstantData(value)) {
    if (auto transpose = value.getDefiningOp<TransposeOp>())
      return b.transpose(
          buildShard(b, transpose.getInput(),
                     {transpose.getPermutation()[cut.axis], cut.partition}),
          transpose.getPermutation());
    if (auto cast = value.getDefiningOp<CastOp>())
      return b.cast(buildShard(b, cast.getInput(), cut), elementOf(value));
  }
  return buildPartitionOp<ShardOp>(b, value, cut, cut.partition.getLocalSize());
}

Partition weft::zeroRepeats(Partition partition) {
  DenseSet<int64_t> seen;
  for (SmallVector<int64_t> &held : partition.positions)
    for (int64_t &position : held)
      position = seen.insert(position).second ? position : Partition::zero;
  return partition;
}

Value weft::buildAllGather(TensorBuilder &b, Value part, const Cut &cut,
                           int64_t size) {
  return buildPartitionOp<AllGatherOp>(b, part, cut, size);
}

//===----------------------------------------------------------------------===//
// Rules
//===----------------------------------------------------------------------===//

namespace {
/// A cut for each operand of an op that needs one.
using OperandCuts = SmallVector<std::optional<Cut>, 4>;

/// An axis among neighbours that are flattened with it.
struct FlatAxis {
  FlatAxis(ArrayRef<int64_t> shape, ArrayRef<int64_t> group, int64_t axis)
      : size(shape[axis]) {
    for (int64_t other : group)
      if (other != axis)
        (other < axis ? outer : inner) *= shape[other];
  }
  /// Returns where the element `index` of a part lies in the flattened whole.
  int64_t locate(ArrayRef<int64_t> held, int64_t index) const {
    int64_t row = index / inner;
    return (row / llvm::size(held) * size + held[row % held.size()]) * inner +
           index % inner;
  }
  int64_t outer = 1, size, inner = 1;
};
} // namespace

/// Finds the cut of `from` that holds the same elements, in the same order.
static std::optional<Partition> regroup(const Partition &partition, FlatAxis to,
                                        FlatAxis from) {
  int64_t elements = to.outer * partition.getLocalSize() * to.inner;
  if (elements == 0 || elements % (from.outer * from.inner) != 0)
    return std::nullopt;
  Partition result;
  for (ArrayRef<int64_t> held : partition.positions) {
    SmallVector<int64_t> &source = result.positions.emplace_back();
    for (int64_t i = 0; i < elements / from.outer / from.inner; ++i)
      source.push_back(to.locate(held, i * from.inner) / from.inner %
                       from.size);
    for (int64_t i = 0; i < elements; ++i)
      if (from.locate(source, i) != to.locate(held, i))
        return std::nullopt;
  }
  return result;
}

static bool holdsZeros(const Partition &partition) {
  return llvm::any_of(partition.positions, [](ArrayRef<int64_t> held) {
    return llvm::is_contained(held, Partition::zero);
  });
}

static std::optional<Cut> cutBeforeReshape(TensorBuilder &b, ReshapeOp op,
                                           const Cut &cut) {
  ArrayRef<int64_t> from = op.getInput().getType().getShape(),
                    to = op.getType().getShape();
  for (const AxisGroup &group :
       groupAxes(b.shape(op.getInput()), b.shape(op))) {
    if (group.to == ArrayRef(cut.axis) && group.from.size() == 1 &&
        from[group.from[0]] > 0)
      return Cut{group.from[0], cut.partition};
    if (!llvm::is_contained(group.to, cut.axis) || holdsZeros(cut.partition) ||
        llvm::any_of(group.from, [&](int64_t i) { return from[i] <= 0; }) ||
        llvm::any_of(group.to, [&](int64_t i) { return to[i] <= 0; }))
      continue;
    for (int64_t axis : group.from)
      if (auto partition = regroup(cut.partition, {to, group.to, cut.axis},
                                   {from, group.from, axis}))
        return Cut{axis, *partition};
  }
  return std::nullopt;
}

/// Returns the fewest key heads that serve each rank's query heads evenly.
static Partition findKeyHeads(const Partition &queryHeads, int64_t group) {
  for (int64_t count = queryHeads.getLocalSize(), share = count;; --share) {
    Partition keyHeads;
    bool fits = count % share == 0;
    for (ArrayRef<int64_t> held : queryHeads.positions) {
      SmallVector<int64_t> &keys = keyHeads.positions.emplace_back();
      for (auto [i, head] : llvm::enumerate(held)) {
        if (i % share == 0)
          keys.push_back(head / group);
        fits &= keys.back() == head / group;
      }
    }
    if (fits)
      return keyHeads;
  }
}

static std::optional<OperandCuts> cutOperands(TensorBuilder &b, Operation *op,
                                              const Cut &cut) {
  if (!op || !hasShapeRule(op) || isa<ShardOp, AllGatherOp, AllReduceOp>(op) ||
      hasWeight(op, WeightUse::Head))
    return std::nullopt;
  OperandCuts cuts(op->getNumOperands());
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return (cuts[0] = cutBeforeReshape(b, reshape, cut)) ? std::optional(cuts)
                                                         : std::nullopt;
  if (auto slice = dyn_cast<SliceOp>(op);
      slice && slice.getAxis() == cut.axis) {
    std::optional<int64_t> start = b.size(slice.getStart()).getConstant();
    if (!start || slice.getInput().getType().isDynamicDim(cut.axis))
      return std::nullopt;
    cuts[0] = cut;
    for (SmallVector<int64_t> &held : cuts[0]->partition.positions)
      for (int64_t &position : held)
        if (position != Partition::zero)
          position = *start + position * slice.getStep();
    return cuts;
  }

  Factors factors = getFactors(b, op);
  const Factor *factor = factors.find(cut.axis);
  // A layer saves memory only if the cut reaches its weights.
  if (!factor ||
      (isLayer(op) && llvm::any_of(getWeights(op), [&](const WeightUse &use) {
         return factor->operands[use.operand] == noAxis;
       })))
    return std::nullopt;
  for (auto [operand, axis, operandCut] :
       llvm::zip_equal(op->getOperands(), factor->operands, cuts)) {
    if (axis == noAxis)
      continue;
    if (typeOf(operand).isDynamicDim(axis))
      return std::nullopt;
    operandCut = Cut{axis, cut.partition};
  }
  for (unsigned operand : factor->grouped) {
    int64_t axis = factor->operands[operand];
    int64_t group = typeOf(op->getResult(0)).getDimSize(cut.axis) /
                    typeOf(op->getOperand(operand)).getDimSize(axis);
    cuts[operand] = Cut{axis, findKeyHeads(cut.partition, group)};
  }
  return cuts;
}

static Value rebuildFromParts(TensorBuilder &b, Operation *op, ValueRange parts,
                              const Cut &cut) {
  auto slice = dyn_cast<SliceOp>(op);
  return slice && slice.getAxis() == cut.axis
             ? parts[0]
             : rebuildAlong(b, op, parts, cut.axis,
                            cut.partition.getLocalSize());
}

Value weft::buildShardOfWeights(TensorBuilder &b, Value value, const Cut &cut) {
  Operation *op = value.getDefiningOp();
  std::optional<OperandCuts> cuts =
      isa_and_present<CastOp, ConcatOp, ReshapeOp, SliceOp, TransposeOp>(op)
          ? cutOperands(b, op, cut)
          : std::nullopt;
  if (!cuts)
    return buildShard(b, value, cut);
  SmallVector<Value> parts(op->getOperands());
  for (auto [part, own] : llvm::zip_equal(parts, *cuts))
    part = own ? buildShardOfWeights(b, part, *own) : part;
  return rebuildFromParts(b, op, parts, cut);
}

//===----------------------------------------------------------------------===//
// Planning
//===----------------------------------------------------------------------===//

static bool isOnlyReturned(Operation *user) {
  return isa<func::ReturnOp>(user) ||
         (isa<AppendOp, CastOp, ReshapeOp, SliceOp, TransposeOp>(user) &&
          llvm::all_of(user->getUsers(), isOnlyReturned));
}

PartPlan::Key PartPlan::getKey(Value value, const Cut &cut) const {
  return {value, cut.axis, cut.partition.encode(value.getContext())};
}

void PartPlan::explore(Value value, const Cut &cut, bool isAttended) {
  if (!explored.insert(getKey(value, cut)).second)
    return;
  Operation *op = value.getDefiningOp();
  bool hasState = isa_and_present<MultiResultOp>(op);
  if (!cutOperands(b, op, cut) || (hasState && !join(value, cut))) {
    cutsData |= !isAttended && !isConstantData(value);
    return neededWhole.push_back(value);
  }
  ops.insert(op);
  if (isAttended)
    attended.insert(op);
  if (!hasState)
    exploreOperands(op, cut, isAttended);
}

bool PartPlan::join(Value value, const Cut &cut) {
  Operation *op = value.getDefiningOp();
  if (value != op->getResult(0))
    return false;
  auto [entry, isNew] = joined.try_emplace(op, cut);
  Cut &all = entry->second;
  if (all.axis != cut.axis)
    return false;
  starts[getKey(value, cut)] = isNew ? 0 : all.partition.getLocalSize();
  for (auto [held, more] :
       llvm::zip_equal(all.partition.positions, cut.partition.positions))
    if (!isNew)
      held.append(more);
  unexplored.insert(op);
  derived.insert(op);
  return true;
}

void PartPlan::exploreOperands(Operation *op, const Cut &cut, bool isAttended) {
  OperandCuts cuts = *cutOperands(b, op, cut);
  for (auto [operand, operandCut] : llvm::zip_equal(op->getOperands(), cuts)) {
    if (!operandCut)
      neededWhole.push_back(operand);
    else
      explore(operand, *operandCut,
              isAttended || isa<MatmulOp>(op) || isProduct(op));
    if (isLayer(op) || derived.contains(operand.getDefiningOp()))
      derived.insert(op);
  }
}

void PartPlan::markWhole(Operation *op) {
  if (derived.contains(op) && whole.insert(op).second)
    for (Value operand : op->getOperands())
      markWhole(operand.getDefiningOp());
}

PartPlan::PartPlan(TensorBuilder &b, OpOperand &root, Cut cut)
    : b(b), root(root), rootCut(std::move(cut)) {
  explore(root.get(), rootCut, /*isAttended=*/false);
  // The last op has been asked for all of its cuts.
  while (!unexplored.empty()) {
    Operation *last = *llvm::max_element(
        unexplored, std::mem_fn(&Operation::isBeforeInBlock));
    unexplored.remove(last);
    exploreOperands(last, Cut(joined.at(last)), /*isAttended=*/true);
  }
  for (Value value : neededWhole)
    markWhole(value.getDefiningOp());
  for (Operation *op : ops)
    for (OpOperand &use : op->getUses())
      if (Operation *user = use.getOwner();
          &use != &root && !ops.contains(user) && !isa<tensor::DimOp>(user) &&
          !isOnlyReturned(user))
        markWhole(op);
}

bool PartPlan::savesWork() const {
  return !cutsData && llvm::all_of(whole, [&](Operation *op) {
    return attended.contains(op);
  }) && llvm::any_of(ops, [&](Operation *op) {
    return isLayer(op) && !whole.contains(op);
  });
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

static bool coversAll(const Partition &partition, int64_t size) {
  llvm::BitVector isHeld(size);
  for (ArrayRef<int64_t> held : partition.positions)
    for (int64_t position : held)
      isHeld.set(position);
  return isHeld.all();
}

void PartPlan::gatherIfReturned(Value value, Value part, const Cut &cut) {
  auto isOutput = [&](OpOperand &use) {
    return !ops.contains(use.getOwner()) && isOnlyReturned(use.getOwner());
  };
  int64_t size = typeOf(value).getDimSize(cut.axis);
  if (llvm::any_of(value.getUses(), isOutput) && coversAll(cut.partition, size))
    value.replaceUsesWithIf(
        b.conform(buildAllGather(b, part, cut, size), value.getType()),
        isOutput);
}

Value PartPlan::build(Value value, const Cut &cut) {
  // As with one key head, which every rank needs.
  bool keepsAll =
      llvm::all_of(cut.partition.positions, [&](ArrayRef<int64_t> held) {
        return llvm::equal(held, llvm::seq(typeOf(value).getDimSize(cut.axis)));
      });
  Key key = getKey(value, cut);
  if (Value known = built.lookup(key))
    return known;
  Operation *op = value.getDefiningOp();
  std::optional<OperandCuts> cuts =
      whole.contains(op) ? std::nullopt : cutOperands(b, op, cut);
  OpBuilder::InsertionGuard guard(b.getBuilder());
  b.getBuilder().setInsertionPointAfterValue(value);
  bool hasState = isa_and_present<MultiResultOp>(op);
  bool isJoined = hasState && value == op->getResult(0) &&
                  joined.contains(op) && key == getKey(value, joined.at(op));
  if (!cuts || (hasState && !isJoined && !starts.contains(key)))
    return built[key] = keepsAll ? value : buildShard(b, value, cut);
  if (hasState && !isJoined) {
    Value all = build(value, joined.at(op));
    b.getBuilder().setInsertionPointAfterValue(all);
    return built[key] = b.slice(all, cut.axis, starts.at(key),
                                cut.partition.getLocalSize());
  }

  SmallVector<Value> operands(op->getOperands());
  for (auto [operand, operandCut] : llvm::zip_equal(operands, *cuts))
    operand = operandCut ? build(operand, *operandCut) : operand;
  if (keepsAll && llvm::equal(operands, op->getOperands()))
    return built[key] = value;
  Value part = rebuildFromParts(b, op, operands, cut);
  if (derived.contains(op))
    gatherIfReturned(value, part, cut);
  for (const StateUse &use : getStates(op))
    if (use.result > 0)
      gatherIfReturned(op->getResult(use.result),
                       part.getDefiningOp()->getResult(use.result),
                       *(*cuts)[use.operand]);
  return built[key] = part;
}

Value PartPlan::build() { return build(root.get(), rootCut); }
