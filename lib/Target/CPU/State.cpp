//===- State.cpp - Launching the kernels that update state ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The arguments of each launch follow a struct in lib/Runtime/CPU/Kernels.
//
//===----------------------------------------------------------------------===//

#include "../Native/State.h"
#include "TunedKernels.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

static Argument viewRows(Lowering &l, Value tensor, unsigned rank) {
  return tensor ? Argument(l.withDenseRows(l.getView(tensor))) : Absent{rank};
}

static void attend(Lowering &l, LinearAttentionOp op) {
  auto [output, state, written] = native::viewRecurrence(l, op);
  l.launch("weftLinearAttention",
           {viewRows(l, op.getQuery(), 4), viewRows(l, op.getKey(), 4),
            viewRows(l, op.getValue(), 4), viewRows(l, op.getDecay(), 4),
            viewRows(l, op.getRate(), 3), state, output,
            Real{op.getScale().convertToDouble()}},
           product(output.sizes) * state.sizes[2] * 3, written);
}

static void convolve(Lowering &l, CausalConvOp op) {
  auto [output, state, written] = native::viewRecurrence(l, op);
  l.launch("weftCausalConv",
           {viewRows(l, op.getInput(), 3), l.getView(op.getFilter()),
            viewRows(l, op.getBias(), 1), state, output, op.getDilation(),
            op.getSilu()},
           (product(output.sizes) + product(state.sizes)) * 8, written);
}

static void writeRows(Lowering &l, KVUpdateOp op) {
  auto [cache, part, starts] = native::viewRowWrite(l, op);
  l.launch("weftWriteRows", {cache, part, starts, getByteWidth(part.element)},
           product(part.sizes), cache.buffer);
}

void cpu::lowerStateKernel(Lowering &l, Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](CausalConvOp each) { convolve(l, each); })
      .Case([&](KVUpdateOp each) { writeRows(l, each); })
      .Case([&](LinearAttentionOp each) { attend(l, each); });
}
