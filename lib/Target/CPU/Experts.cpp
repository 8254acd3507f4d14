//===- Experts.cpp - Launching a layer of experts -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The arguments of each launch follow a struct in
// lib/Runtime/CPU/Kernels/Experts.cpp.
//
//===----------------------------------------------------------------------===//

#include "../Native/Experts.h"
#include "QuantizedPanels.h"
#include "TunedKernels.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using namespace mlir::weft::exec;
using namespace mlir::weft::native;
using Arguments = SmallVector<Argument, 16>;

/// Appends a `Weight` for the first expert, and returns the stride to the next.
static SizeExpr appendStack(Lowering &l, Arguments &words, Value stack,
                            VectorUnit unit) {
  SmallVector<QuantizedMatrix, 1> matrices = QuantizedMatrix::matchStack(stack);
  SmallVector<View, 4> stored = viewStoredStack(l, stack);
  if (matrices.empty() && stored.empty()) {
    View view = l.getView(stack);
    View first = {view.buffer,
                  view.element,
                  view.offset,
                  {view.sizes[1], view.sizes[2]},
                  {view.strides[1], view.strides[2]}};
    words.append(
        {llvm::to_underlying(runtime::WeightFormat::Strided), first, 0, 0});
    return view.strides[0];
  }
  PackedWeight packed;
  SmallVector<Value> buffers;
  for (const QuantizedMatrix &matrix : matrices)
    buffers.push_back((packed = packQuantized(l, matrix, unit)).buffer);
  if (matrices.empty())
    packed = packStacks(l, stored, unit, /*inPairs=*/false);
  else
    packed.buffer = join(l, buffers);
  words.append({llvm::to_underlying(packed.format),
                View::getDense(packed.buffer, elementOf(stack), packed.shape),
                0, llvm::bit_cast<int64_t>(packed.layout)});
  // Only within one quantised matrix does an expert not start a panel.
  return llvm::alignTo(typeOf(stack).getDimSize(2),
                       matrices.size() == 1 ? 1
                                            : runtime::getPanelWidth(
                                                  unit.lanes, unit.registers));
}

void cpu::lowerExperts(Lowering &l, MoeOp op, VectorUnit unit) {
  l.checkIndices(op, op.getIndices(), op.getGate(), /*axis=*/0);
  Type f32 = elementOf(op);
  SizeExpr slots = product(l.getShape(op.getIndices()));
  int64_t experts = op.getGate().getType().getDimSize(0);
  View table = l.allocate(elementOf(op.getIndices()),
                          runtime::countRoutingWords(slots, experts));
  const Arguments routing = {table.getAddress(), slots, experts};
  View shares = l.reshape(l.getView(op.getShares()), slots);

  auto multiply = [&](View rows, ArrayRef<std::pair<Value, Value>> weights,
                      const Argument &activation) {
    ArrayRef<int64_t> shape = typeOf(weights.front().first).getShape();
    if (op.getRounding())
      rows = roundRows(l, rows, getRoundingBlock(*op.getRounding(), shape[1]),
                       HUGE_VAL);
    Arguments products;
    for (auto [stack, bias] : weights) {
      products.push_back(rows);
      SizeExpr stride = appendStack(l, products, stack, unit);
      products.append(
          {op.getRounding()
               ? Argument(View::getDense(rows.buffer, rows.element, {}))
               : Absent{0},
           stride,
           bias ? Argument(l.withDenseRows(l.getView(bias))) : Absent{2}});
    }
    View result = l.allocate(f32, {slots, shape[2]});
    Arguments words = routing;
    words.append({result, activation, llvm::size(weights)});
    words.append(products);
    l.launch("weftExperts", words,
             slots * (shape[1] * shape[2] * llvm::size(weights)),
             result.buffer);
    return result;
  };

  View input = l.withDenseRows(l.getView(op.getInput()));
  View sorted = l.allocate(f32, {slots, op.getGate().getType().getDimSize(1)});
  Arguments words = routing;
  words.append({l.reshape(l.getView(op.getIndices()), slots),
                op.getWeighsInput() ? Argument(shares) : Absent{1}, input,
                sorted});
  l.launch("weftSortSlots", words, product(sorted.sizes), sorted.buffer);

  std::pair<Value, Value> inward[] = {{op.getGate(), op.getGateBias()},
                                      {op.getUp(), op.getUpBias()}};
  View hidden =
      multiply(sorted, ArrayRef(inward).take_front(op.getUp() ? 2 : 1),
               KernelName{addActivation(l, op, /*rank=*/2)});
  View terms =
      multiply(hidden, {{op.getDown(), op.getDownBias()}}, SizeExpr(0));

  View result = l.allocateLike(op);
  words = routing;
  words.append(
      {op.getWeighsInput() ? Absent{1} : Argument(shares), terms, result});
  l.launch("weftMixSlots", words, product(terms.sizes), result.buffer);
  l.bind(op, result);
}
