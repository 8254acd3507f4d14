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

View Scheduler::allReduce(AllReduceOp op) {
  Value input = op.getInput();
  View view = getView(input);
  if (!summed.contains(input)) {
    bool hasOwnBuffer = getSoleUser(input) &&
                        isa_and_present<ElementwiseOp, LinearOp, MatmulOp>(
                            input.getDefiningOp());
    view = hasOwnBuffer ? view : copy(view);
    startAllReduce(view);
  }
  schedule.steps.emplace_back(
      Collective{"weftFinishAllReduce", {Word::getAddress(view)}});
  return view;
}

View Scheduler::allGather(AllGatherOp op) {
  View part = asDense(getView(op.getInput()));
  Partition partition = getPartition(op);
  int64_t axis = op.getAxis();
  View all = allocate(
      part.element, joinShapes({llvm::size(partition.positions)}, part.sizes));
  schedule.steps.emplace_back(Collective{
      "weftAllGather",
      {Word::getAddress(part), product(part.sizes) * getByteWidth(part.element),
       Word::getAddress(all)}});

  View whole = allocate(part.element, getShape(op));
  llvm::BitVector isCopied(op.getType().getDimSize(axis));
  for (auto [rank, held] : llvm::enumerate(partition.positions)) {
    View source = *all.slice(0, rank, 1).reshape(part.sizes);
    for (int64_t first = 0, count; first < llvm::size(held);
         first += std::max<int64_t>(count, 1)) {
      for (count = 0;
           held[first] != Partition::zero && first + count < llvm::size(held) &&
           held[first + count] == held[first] + count &&
           !isCopied[held[first + count]];
           ++count)
        isCopied.set(held[first + count]);
      if (count > 0)
        launch({}, {source.slice(axis, first, count),
                    whole.slice(axis, held[first], count)});
    }
  }
  return whole;
}
