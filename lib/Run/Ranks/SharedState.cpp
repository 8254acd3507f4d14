//===- SharedState.cpp - Whole state and each rank's part -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Ranks/SharedState.h"

using namespace mlir;
using namespace mlir::weft;

/// Calls `visit` with the offsets of each block of bytes in a shard's part and
/// in the whole, and with its size.
static void forEachBlock(const WeftState &state, int64_t shard,
                         const Tensor &part,
                         function_ref<void(int64_t, int64_t, int64_t)> visit) {
  ArrayRef<int64_t> shape = part.shape;
  int64_t held = shape[state.shardAxis];
  int64_t outer = ShapedType::getNumElements(shape.take_front(state.shardAxis));
  int64_t bytes =
      ShapedType::getNumElements(shape.drop_front(state.shardAxis + 1)) *
      part.element->bytes;
  for (int64_t row = 0; row < outer; ++row)
    for (int64_t i = 0; i < held; ++i)
      if (int64_t position = state.positions[shard * held + i]; position >= 0)
        visit((row * held + i) * bytes,
              (row * state.wholeSize + position) * bytes, bytes);
}

Error weft::takeOwnState(const CompiledModel &model, const Team &team,
                         MutableArrayRef<Tensor> inputs) {
  for (const WeftState &state : model.getStates()) {
    Tensor &whole = inputs[state.input];
    const WeftTensor &declared = model.getInputs()[state.input];
    if (state.shardAxis < 0 || !whole.element ||
        llvm::size(whole.shape) != declared.rank)
      continue;
    if (whole.shape[state.shardAxis] != state.wholeSize)
      return makeError(llvm::formatv(
          "the input '{0}' must have size {1} on axis {2}, not {3}",
          declared.name, state.wholeSize, state.shardAxis,
          whole.shape[state.shardAxis]));
    SmallVector<int64_t> shape = whole.shape;
    shape[state.shardAxis] = declared.shape[state.shardAxis];
    Tensor part = Tensor::getZeros(whole.name, *whole.element, shape);
    forEachBlock(state, team.getRank() % model.getShards(), part,
                 [&](int64_t to, int64_t from, int64_t bytes) {
                   whole.bytes.copy(&part.bytes[to], bytes, from);
                 });
    whole = std::move(part);
  }
  return Error::success();
}

std::vector<Tensor> weft::collectOutputs(const CompiledModel &model,
                                         Team &team) {
  std::vector<Tensor> outputs =
      team.getRank() == 0 ? model.getOutputs() : std::vector<Tensor>();
  for (const WeftState &state : model.getStates()) {
    int64_t first = std::max<int64_t>(state.stage, 0) * model.getShards();
    int64_t count = state.shardAxis < 0 ? 1 : model.getShards();
    if (team.getRank() > 0) {
      if (team.getRank() >= first && team.getRank() < first + count)
        team.send(0, model.getOutput(state.output).bytes);
      continue;
    }
    Tensor &whole = outputs[state.output];
    if (state.shardAxis < 0) {
      if (first > 0)
        team.receive(first, whole.bytes);
      continue;
    }
    Tensor part = whole;
    whole.shape[state.shardAxis] = state.wholeSize;
    whole = Tensor::getZeros(whole.name, *whole.element, whole.shape);
    for (int64_t shard = 0; shard < count; ++shard) {
      if (first + shard > 0)
        team.receive(first + shard, part.bytes);
      if (!part.bytes.empty())
        forEachBlock(state, shard, part,
                     [&](int64_t from, int64_t to, int64_t bytes) {
                       part.bytes.copy(&whole.bytes[to], bytes, from);
                     });
    }
  }
  return outputs;
}
