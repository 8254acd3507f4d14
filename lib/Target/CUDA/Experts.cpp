//===- Experts.cpp - Launching a layer of experts -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The routing stays on the device. The host launches blocks for as many bands
// of slots as any routing could need, and the spare ones return at once.
//
//===----------------------------------------------------------------------===//

#include "../Native/Experts.h"
#include "Kernels.h"
#include "Packing.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;
using exec::Lowering;
using exec::View;

static View formBands(Lowering &l, MoeOp op, const SizeExpr &slots) {
  int64_t experts = op.getGate().getType().getDimSize(0);
  Type i64 = elementOf(op.getIndices());
  SizeExpr most = minOf(slots, floorDiv(slots, abi::productRows) + experts);
  View bands = l.allocate(i64, {most, 1 + abi::productRows});
  abi::BandArguments<Symbolic> a;
  a.indices = l.reshape(l.getView(op.getIndices()), slots);
  a.counts = l.allocate(i64, SizeExpr(experts));
  a.bands = bands;
  launch(l, "weftFormBands", a, minOf(slots, 1), bands.buffer);
  return bands;
}

void cuda::lowerExperts(Lowering &l, MoeOp op, const CUDAOptions &options) {
  l.checkIndices(op, op.getIndices(), op.getGate(), /*axis=*/0);
  View shares = l.getView(op.getShares());
  SizeExpr slots = product(shares.sizes);
  View bands = formBands(l, op, slots);

  auto multiply = [&](abi::ExpertArguments<Symbolic> a, const View &input,
                      ArrayRef<std::pair<Value, Value>> weights) {
    SizeExpr columns = l.getShape(weights.front().first)[2];
    for (auto [product, bias, weight] :
         llvm::zip(a.products, a.biases, weights)) {
      product.input = input;
      product.isAligned = hasAlignedRows(input);
      packStack(l, weight.first, options.narrowsExactly)
          .describe(product.weight);
      if (weight.second)
        bias = l.getView(weight.second);
    }
    View result =
        l.allocate(Float32Type::get(l.getContext()), {slots, columns});
    a.productCount = weights.size();
    a.bands = bands;
    a.result = result;
    launch(l, "weftExperts", a,
           bands.sizes[0] * divideUp(columns, abi::blockWarps), result.buffer);
    return result;
  };

  abi::ExpertArguments<Symbolic> first, second;
  abi::MixArguments<Symbolic> mix;
  first.slotsPerRow = shares.sizes[1];
  first.activation = native::addActivation(l, op, /*rank=*/0);
  second.slotsPerRow = 1;
  (op.getWeighsInput() ? first.shares : mix.shares) = l.reshape(shares, slots);
  std::pair<Value, Value> inward[] = {{op.getGate(), op.getGateBias()},
                                      {op.getUp(), op.getUpBias()}};
  View hidden = multiply(first, l.withDenseRows(l.getView(op.getInput())),
                         ArrayRef(inward).take_front(op.getUp() ? 2 : 1));
  mix.terms = multiply(second, hidden, {{op.getDown(), op.getDownBias()}});

  View result = l.allocateLike(op);
  mix.slotsPerRow = shares.sizes[1];
  mix.result = result;
  launch(l, "weftMixSlots", mix, countBlocks(product(result.sizes)),
         result.buffer);
  l.bind(op, result);
}
