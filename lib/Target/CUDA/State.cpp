//===- State.cpp - Launching the kernels that update state ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Native/State.h"
#include "Arguments.h"
#include "Kernels.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;
using exec::Lowering;

int64_t cuda::countSharedBytes(LinearAttentionOp op) {
  ArrayRef<int64_t> query = op.getQuery().getType().getShape();
  int64_t group =
      llvm::divideCeil(query[2], op.getValue().getType().getDimSize(2));
  return abi::recurrenceChunk * (2 + group) * query[3] * sizeof(float);
}

static void attend(Lowering &l, LinearAttentionOp op) {
  auto [output, state, written] = native::viewRecurrence(l, op);
  abi::LinearAttentionArguments<Symbolic> a;
  a.query = l.getView(op.getQuery());
  a.key = l.getView(op.getKey());
  a.value = l.getView(op.getValue());
  if (Value decay = op.getDecay())
    a.decay = l.getView(decay).broadcast(joinShapes(
        ArrayRef<SizeExpr>(l.getShape(decay)).drop_back(), state.sizes[2]));
  if (op.getRate())
    a.rate = l.getView(op.getRate());
  a.state = state;
  a.result = output;
  a.scale = op.getScale().convertToDouble();
  launch(l, "weftLinearAttention", a,
         state.sizes[0] * state.sizes[1] *
             countBlocks(state.sizes[3] * abi::columnLanes),
         written, countSharedBytes(op));
}

static void convolve(Lowering &l, CausalConvOp op) {
  auto [output, state, written] = native::viewRecurrence(l, op);
  abi::CausalConvArguments<Symbolic> a;
  a.input = l.getView(op.getInput());
  a.filter = l.getView(op.getFilter());
  if (op.getBias())
    a.bias = l.getView(op.getBias());
  a.state = state;
  a.result = output;
  a.dilation = op.getDilation();
  a.hasSilu = op.getSilu();
  // Only the first chunk may reach into the state, as it also replaces that.
  SizeExpr chunk = maxOf(state.sizes[2], abi::recurrenceChunk);
  a.chunk = chunk;
  launch(l, "weftCausalConv", a,
         countBlocks(output.sizes[0] * divideUp(output.sizes[1], chunk) *
                     output.sizes[2]),
         written);
}

static void writeRows(Lowering &l, KVUpdateOp op) {
  auto [cache, part, starts] = native::viewRowWrite(l, op);
  abi::RowWriteArguments<Symbolic> a;
  a.cache = cache;
  a.part = part;
  a.starts = starts;
  launch(l, "weftWriteRows", a, countBlocks(product(part.sizes)), cache.buffer);
}

void cuda::lowerStateKernel(Lowering &l, Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](CausalConvOp each) { convolve(l, each); })
      .Case([&](KVUpdateOp each) { writeRows(l, each); })
      .Case([&](LinearAttentionOp each) { attend(l, each); });
}
