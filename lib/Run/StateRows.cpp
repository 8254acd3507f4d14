//===- StateRows.cpp - Some rows of a model's state -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/CompiledModel.h"

using namespace mlir;
using namespace mlir::weft;

/// What a GPU's widest access needs.
static constexpr uintptr_t deviceAlignment = 16;

Expected<CompiledModel::StateRows>
CompiledModel::findRows(int64_t input, Tensor &state, RowRange rows) {
  const WeftTensor &declared = getInputs()[input];
  StateRows found;
  found.shape = state.shape;
  int64_t axis = 0, rank = std::min(declared.rank, llvm::size(state.shape));
  while (axis < rank && (declared.shape[axis] >= 0 ||
                         state.shape[axis] != static_cast<int64_t>(rows.total)))
    ++axis;
  if (axis == rank && rows.count != rows.total)
    return makeError("the rows cannot run apart: no axis of '" + state.name +
                     "' is the batch");

  MutableArrayRef<char> memory =
      state.isOnDevice
          ? deviceStates.lookup(input)
          : MutableArrayRef(state.bytes.data(), state.bytes.size());
  int64_t outer = 1;
  if (axis < rank) {
    found.shape[axis] = rows.count;
    outer = ShapedType::getNumElements(ArrayRef(state.shape).take_front(axis));
  }
  // The state of another stage has only a shape.
  for (int64_t piece = 0; piece < outer && !memory.empty(); ++piece) {
    size_t rowBytes = memory.size() / outer / rows.total;
    found.pieces.push_back(
        axis == rank
            ? memory
            : memory.slice((piece * rows.total + rows.first) * rowBytes,
                           rows.count * rowBytes));
  }
  return found;
}

bool CompiledModel::isRecurrent(const WeftState &state) const {
  return llvm::is_contained(getProperty(WEFT_RECURRENT_STATE),
                            getInputs()[state.input].name);
}

Error CompiledModel::clearRecurrentState(MutableArrayRef<Tensor> inputs,
                                         RowRange rows) {
  for (const WeftState &state : getStates()) {
    if (!isRecurrent(state))
      continue;
    Expected<StateRows> found =
        findRows(state.input, inputs[state.input], rows);
    if (!found)
      return found.takeError();
    for (MutableArrayRef<char> piece : found->pieces)
      if (Error error = copy(piece.data(), std::string(piece.size(), 0).data(),
                             piece.size()))
        return error;
  }
  return Error::success();
}

Error CompiledModel::runRows(MutableArrayRef<Tensor> inputs,
                             MutableArrayRef<WeftTensor> views, RowRange rows) {
  std::vector<StateRows> states(getStates().size());
  std::vector<std::string> copies(states.size());
  // Rows that are not in one piece run as a copy.
  auto exchange = [&](bool isBack) -> Error {
    for (auto [state, gathered] : llvm::zip_equal(states, copies)) {
      char *place = gathered.data();
      for (MutableArrayRef<char> piece : state.pieces) {
        if (gathered.empty())
          break;
        if (Error error = copy(isBack ? piece.data() : place,
                               isBack ? place : piece.data(), piece.size()))
          return error;
        place += piece.size();
      }
    }
    return Error::success();
  };

  for (auto [state, found, gathered] :
       llvm::zip_equal(getStates(), states, copies)) {
    if (Error error =
            findRows(state.input, inputs[state.input], rows).moveInto(found))
      return error;
    WeftTensor &view = views[state.input];
    view.shape = found.shape.data();
    if (found.pieces.empty())
      continue;
    view.data = found.pieces.front().data();
    if (found.pieces.size() > 1 ||
        (!runsOnHost() &&
         !llvm::isAddrAligned(llvm::Align(deviceAlignment), view.data))) {
      gathered.resize(found.pieces.size() * found.pieces.front().size());
      view.data = gathered.data();
    }
  }
  if (Error error = exchange(/*isBack=*/false))
    return error;
  if (const char *message = runSession(session, views.data(), outputs.data()))
    return makeError(message);
  return exchange(/*isBack=*/true);
}
