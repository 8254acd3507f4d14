//===- Collectives.cpp - Shards, and what ranks exchange ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scheduler.h"

#include "weft/Dialect/Placement.h"
#include "weft/Transforms/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::cpu;

View Scheduler::viewShard(ShardOp op) {
  Buffer whole = schedule.buffers[getView(op.getInput()).buffer], part = whole;
  ArrayRef<int64_t> shape = op.getInput().getType().getShape();
  int64_t size = shape[op.getAxis()];
  int64_t outer = ShapedType::getNumElements(shape.take_front(op.getAxis()));
  int64_t bytes =
      ShapedType::getNumElements(shape.drop_front(op.getAxis() + 1)) *
      getByteWidth(elementOf(op));
  part.isShard = true;
  part.key += llvm::formatv(" cut on {0} by {1}", op.getAxis(),
                            op.getParts().getAsOpaquePointer());
  // The copy of `whole` keeps a constant's bytes alive.
  part.write = [=, parts = op.getParts()](raw_ostream &stream, int64_t shard) {
    ArrayRef<int64_t> runs = cast<DenseI64ArrayAttr>(parts[shard]);
    for (int64_t row = 0; row < outer; ++row) {
      for (size_t i = 0; i < runs.size(); i += 2) {
        if (runs[i] == Partition::zero)
          stream.write_zeros(runs[i + 1] * bytes);
        else
          stream << whole.data.substr((row * size + runs[i]) * bytes,
                                      runs[i + 1] * bytes);
      }
    }
  };
  return addBuffer(part, elementOf(op), getShape(op));
}

void Scheduler::startAllReduce(const View &dense) {
  schedule.steps.emplace_back(
      Collective{"weftStartAllReduce",
                 {Word::getAddress(dense), product(dense.sizes),
                  getByteWidth(dense.element)}});
}

View Scheduler::takeForSum(Value tensor) {
  bool hasOwnBuffer =
      getSoleUser(tensor) &&
      isa_and_present<ElementwiseOp, LinearOp, MatmulOp, ScatterOp>(
          tensor.getDefiningOp());
  return hasOwnBuffer ? getView(tensor) : copy(getView(tensor));
}

View Scheduler::averageReplicas(ReplicaMeanOp op) {
  // A step of training could not hold all its state twice.
  schedule.updatesEarly = true;
  View view = takeForSum(op.getInput());
  schedule.steps.emplace_back(Collective{
      "weftAverageReplicas", {Word::getAddress(view), product(view.sizes)}});
  return view;
}

View Scheduler::allReduce(AllReduceOp op) {
  Value input = op.getInput();
  View view = summed.contains(input) ? getView(input) : takeForSum(input);
  if (!summed.contains(input))
    startAllReduce(view);
  schedule.steps.emplace_back(
      Collective{"weftFinishAllReduce", {Word::getAddress(view)}});
  return view;
}

/// Takes each position from the first rank that holds it.
static std::vector<runtime::Gathering::Run> findRuns(AllGatherOp op) {
  std::vector<runtime::Gathering::Run> runs;
  llvm::BitVector isTaken(op.getType().getDimSize(op.getAxis()));
  Partition partition = getPartition(op);
  for (int64_t shard = 0; shard < llvm::size(partition.positions); ++shard) {
    for (int64_t from = 0; from < partition.getLocalSize(); ++from) {
      int64_t to = partition.positions[shard][from];
      if (to == Partition::zero || isTaken[to])
        continue;
      isTaken.set(to);
      runtime::Gathering::Run *last = runs.empty() ? nullptr : &runs.back();
      if (last && last->shard == shard && last->from + last->count == from &&
          last->to + last->count == to)
        ++last->count;
      else
        runs.push_back({shard, from, to, 1});
    }
  }
  return runs;
}

View Scheduler::allGather(AllGatherOp op) {
  std::vector<runtime::Gathering::Run> runs = findRuns(op);
  Buffer table{Buffer::Constant, 0};
  table.key.assign(reinterpret_cast<const char *>(runs.data()),
                   runs.size() * sizeof(runs[0]));
  table.write = [bytes = table.key](raw_ostream &stream, int64_t) {
    stream << bytes;
  };
  View listed =
      addBuffer(table, Builder(op).getI8Type(), {llvm::size(table.key)});

  View part = asDense(getView(op.getInput())),
       whole = allocate(part.element, getShape(op));
  int64_t axis = op.getAxis();
  SizeExpr bytes = product(ArrayRef(part.sizes).drop_front(axis + 1)) *
                   getByteWidth(part.element);
  schedule.steps.emplace_back(
      Collective{"weftAllGather",
                 {Word::getAddress(part), Word::getAddress(whole),
                  product(ArrayRef(part.sizes).take_front(axis)),
                  part.sizes[axis] * bytes, whole.sizes[axis] * bytes, bytes,
                  llvm::size(runs), Word::getAddress(listed)}});
  return whole;
}
