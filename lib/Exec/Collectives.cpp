//===- Collectives.cpp - Shards, and what ranks exchange ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Lowering.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Placement.h"
#include "weft/Runtime/ABI.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::exec;

View Lowering::viewShard(weft::ShardOp op) {
  int64_t bytes = op.getType().getNumElements() * getByteWidth(elementOf(op));
  return View::getDense(e.create<exec::ShardOp>(getView(op.getInput()).buffer,
                                                op.getAxis(), op.getParts(),
                                                bytes, IntegerAttr()),
                        elementOf(op), getShape(op));
}

void Lowering::startAllReduce(const View &dense) {
  callRuntime<StartAllReduceOp>(
      {dense.getAddress(), product(dense.sizes), getByteWidth(dense.element)});
}

void Lowering::computeRows(
    Value result, const View &matrix,
    function_ref<void(const SizeExpr &, const SizeExpr &)> compute) {
  SizeExpr rows = matrix.sizes[0];
  auto sum = dyn_cast_if_present<AllReduceOp>(getSoleUser(result));
  if (!sum || !sum.getRows())
    return compute(0, rows);

  // Each piece is on its way to the other ranks while the next is computed.
  int64_t piece = *sum.getRows();
  SizeExpr first = sizes.createSymbol(sum);
  SizeExpr count = minOf(rows - first, piece);
  SmallVector<Value> bounds = e.emitAll({0, rows, piece});
  auto loop = e.create<scf::ForOp>(bounds[0], bounds[1], bounds[2]);
  e.within(loop.getBody(), [&] {
    e.define(first, loop.getInductionVar());
    compute(first, count);
    startAllReduce(matrix.slice(0, first, count));
  });
  summed.insert(result);
}

View Lowering::takeForSum(Value tensor) {
  bool hasOwnBuffer =
      getSoleUser(tensor) &&
      isa_and_present<ElementwiseOp, LinearOp, MatmulOp, MoeOp, ScatterOp>(
          tensor.getDefiningOp());
  return hasOwnBuffer ? getView(tensor) : copy(getView(tensor));
}

View Lowering::averageReplicas(ReplicaMeanOp op) {

  View view = takeForSum(op.getInput());
  callRuntime<AverageReplicasOp>({view.getAddress(), product(view.sizes)});
  return view;
}

View Lowering::allReduce(AllReduceOp op) {
  Value input = op.getInput();
  View view = summed.contains(input) ? getView(input) : takeForSum(input);
  if (!summed.contains(input))
    startAllReduce(view);
  callRuntime<FinishAllReduceOp>({view.getAddress()});
  return view;
}

/// Takes each position from the first rank that holds it.
static std::vector<runtime::Gathering::Run> findRuns(weft::AllGatherOp op) {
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

View Lowering::allGather(weft::AllGatherOp op) {
  std::vector<runtime::Gathering::Run> runs = findRuns(op);
  SmallVector<int64_t> numbers;
  for (auto [shard, from, to, count] : runs)
    numbers.append({shard, from, to, count});
  View listed = View::getDense(
      createConstant(e.builder, e.loc, e.builder.getI64TensorAttr(numbers)),
      e.builder.getI64Type(), {});

  View part = asDense(getView(op.getInput())),
       whole = allocate(part.element, getShape(op));
  int64_t axis = op.getAxis();
  SizeExpr bytes = product(ArrayRef(part.sizes).drop_front(axis + 1)) *
                   getByteWidth(part.element);
  callRuntime<exec::AllGatherOp>(
      {part.getAddress(), whole.getAddress(),
       product(ArrayRef(part.sizes).take_front(axis)), part.sizes[axis] * bytes,
       whole.sizes[axis] * bytes, bytes, llvm::size(runs), listed});
  return whole;
}
