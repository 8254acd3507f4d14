//===- Inputs.cpp - What a run is given -----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Inputs.h"
#include "Session.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>

using namespace mlir::weft::runtime;

Inputs::~Inputs() {
  free(tensors);
  free(extents);
}

bool Inputs::isState(int64_t input) {
  return std::any_of(
      weftSignature.states, weftSignature.states + weftSignature.stateCount,
      [&](const WeftState &state) { return state.input == input; });
}

bool Inputs::start() {
  tensors = allocateZeros<WeftTensor>(count());
  extents = allocateZeros<uint64_t>(count());
  if (!tensors || !extents)
    return false;
  useDefaults();
  return true;
}

void Inputs::useDefaults() {
  for (int64_t i = 0; session.weights.data && i < weftPlan.optionalCount; ++i) {
    WeftTensor &tensor = tensors[weftSignature.inputCount + i] =
        weftPlan.defaults[i];
    tensor.data = device::getWeights(*session.device) +
                  __builtin_bit_cast(int64_t, tensor.data);
  }
}

bool Inputs::check(const WeftTensor &given, const WeftTensor &expected) {
  if (given.type != expected.type)
    return session.fail(WeftBadInput,
                        "the input '%s' must have element type %" PRId64
                        ", not %" PRId64 ", as ONNX numbers them",
                        expected.name, expected.type, given.type);
  if (given.rank != expected.rank)
    return session.fail(
        WeftBadInput, "the input '%s' must have rank %" PRId64 ", not %" PRId64,
        expected.name, expected.rank, given.rank);
  for (int64_t axis = 0; axis < given.rank; ++axis) {
    if (given.shape[axis] < 0)
      return session.fail(WeftBadInput, "the input '%s' has a negative size",
                          expected.name);
    if (expected.shape[axis] >= 0 && given.shape[axis] != expected.shape[axis])
      return session.fail(WeftBadInput,
                          "the input '%s' must have size %" PRId64
                          " on axis %" PRId64 ", not %" PRId64,
                          expected.name, expected.shape[axis], axis,
                          given.shape[axis]);
  }
  return true;
}

/// State is written in place, so it can share its memory with no other input.
bool Inputs::checkStatesApart() {
  for (int64_t i = 0; i < count(); ++i)
    extents[i] = countBytes(i, tensors[i].shape);
  const WeftState *states = weftSignature.states,
                  *end = states + weftSignature.stateCount;
  for (const WeftState *state = states; state != end; ++state)
    if (state->stage >= 0 && state->stage != session.ranks.getStage())
      extents[state->input] = 0;

  auto getName = [](int64_t input) {
    int64_t optional = input - weftSignature.inputCount;
    return (optional < 0 ? weftSignature.inputs[input]
                         : weftPlan.optionalInputs[optional])
        .name;
  };
  auto startsWithin = [&](int64_t inner, int64_t outer) {
    return reinterpret_cast<uintptr_t>(tensors[inner].data) -
                   reinterpret_cast<uintptr_t>(tensors[outer].data) <
               extents[outer] &&
           extents[inner] > 0;
  };
  for (const WeftState *state = states; state != end; ++state)
    for (int64_t other = 0; other < count(); ++other)
      if (other != state->input && (startsWithin(other, state->input) ||
                                    startsWithin(state->input, other)))
        return session.fail(WeftBadInput,
                            "the input '%s' is updated in place, so it cannot "
                            "share its memory with '%s'",
                            getName(state->input), getName(other));
  return true;
}

bool Inputs::setRequired(const WeftTensor *given) {
  for (int64_t i = 0; i < weftSignature.inputCount; ++i)
    if (!check(tensors[i] = given[i], weftSignature.inputs[i]))
      return false;
  return checkStatesApart();
}

bool Inputs::setOptional(const WeftTensor &given) {
  if (!given.name)
    return session.fail(WeftBadInput, "an optional input needs its name");
  for (int64_t i = 0; i < weftPlan.optionalCount; ++i)
    if (strcmp(given.name, weftPlan.optionalInputs[i].name) == 0)
      return check(tensors[weftSignature.inputCount + i] = given,
                   weftPlan.optionalInputs[i]);
  bool isFixed = std::any_of(
      weftPlan.properties, weftPlan.properties + weftPlan.propertyCount,
      [&](const WeftProperty &property) {
        return strcmp(property.key, WEFT_FIXED_INPUT) == 0 &&
               strcmp(property.value, given.name) == 0;
      });
  return session.fail(
      WeftBadInput,
      isFixed ? "the input '%s' was compiled as a weight, so it cannot be "
                "given; compile the model with --defaults=inputs"
              : "the model has no optional input '%s'",
      given.name);
}

bool Inputs::setOptional(int64_t count, const WeftTensor *given) {
  useDefaults();
  if (std::all_of(given, given + count, [&](const WeftTensor &tensor) {
        return setOptional(tensor);
      }))
    return true;
  useDefaults();
  return false;
}
