//===- DLPack.cpp - Running on DLPack tensors -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Session.h"

#include <algorithm>
#include <dlpack/dlpack.h>
#include <iterator>

using namespace mlir::weft::runtime;

namespace {
struct ElementType {
  /// As in `WeftTensor`.
  int64_t number;
  uint8_t code, bits;
};
} // namespace

/// DLPack names the first from version 0.8 on, and the others from 1.1 on.
enum Code : uint8_t {
  Bool = 6,
  E4M3FN = 10,
  E4M3FNUZ,
  E5M2,
  E5M2FNUZ,
  E8M0FNU
};

static constexpr ElementType elementTypes[] = {
    {1, kDLFloat, 32},   {2, kDLUInt, 8},   {3, kDLInt, 8},
    {4, kDLUInt, 16},    {5, kDLInt, 16},   {6, kDLInt, 32},
    {7, kDLInt, 64},     {9, Bool, 8},      {10, kDLFloat, 16},
    {11, kDLFloat, 64},  {12, kDLUInt, 32}, {13, kDLUInt, 64},
    {16, kDLBfloat, 16}, {17, E4M3FN, 8},   {18, E4M3FNUZ, 8},
    {19, E5M2, 8},       {20, E5M2FNUZ, 8}, {24, E8M0FNU, 8},
};

/// DLPack packs elements of under a byte, where Weft gives each a byte.
static bool checkTypes(WeftSession &session, const WeftTensor *tensors,
                       int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (std::none_of(std::begin(elementTypes), std::end(elementTypes),
                     [&](const ElementType &element) {
                       return element.number == tensors[i].type;
                     }))
      return session.fail(
          WeftBadInput, "'%s' has elements of under 8 bits, which need weftRun",
          tensors[i].name);
  return true;
}

static bool isRowMajor(const DLTensor &tensor) {
  bool isDense = true;
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; tensor.strides && axis >= 0;
       expected *= tensor.shape[axis--])
    isDense &= tensor.shape[axis] == 1 || tensor.strides[axis] == expected;
  return isDense || expected == 0;
}

static bool convert(WeftSession &session, const DLTensor &given,
                    WeftTensor &tensor) {
  if ((given.device.device_type != device::getType() &&
       given.device.device_type != device::hostType) ||
      given.dtype.lanes != 1 || !isRowMajor(given))
    return session.fail(
        WeftBadInput,
        "the input '%s' must be dense, row-major and on the model's device",
        tensor.name);
  tensor = {tensor.name, 0, given.ndim, given.shape,
            static_cast<char *>(given.data) + given.byte_offset};
  for (const ElementType &element : elementTypes)
    if (element.code == given.dtype.code && element.bits == given.dtype.bits)
      tensor.type = element.number;
  return true;
}

/// Returns where the next tensor's strides may go.
static int64_t *convert(const WeftTensor &tensor, DLDevice place,
                        DLTensor &result, int64_t *strides) {
  result = {tensor.data,
            place,
            static_cast<int>(tensor.rank),
            {},
            const_cast<int64_t *>(tensor.shape),
            strides,
            0};
  for (const ElementType &element : elementTypes)
    if (element.number == tensor.type)
      result.dtype = {element.code, element.bits, 1};
  for (int64_t axis = tensor.rank - 1, stride = 1; axis >= 0;
       stride *= tensor.shape[axis--])
    strides[axis] = stride;
  return strides + tensor.rank;
}

WeftStatus weftRunDLPack(WeftSession *session, const DLTensor *inputs,
                         DLTensor *outputs) {
  session->clearStatus();
  if (!checkTypes(*session, weftSignature.inputs, weftSignature.inputCount) ||
      !checkTypes(*session, weftSignature.outputs, weftSignature.outputCount))
    return session->status;
  int64_t bytes = (weftSignature.inputCount + weftSignature.outputCount) *
                  sizeof(WeftTensor);
  for (int64_t i = 0; i < weftSignature.outputCount; ++i)
    bytes += weftSignature.outputs[i].rank * sizeof(int64_t);
  if (!session->converted)
    session->converted = static_cast<WeftTensor *>(malloc(bytes + 1));
  WeftTensor *taken = session->converted;
  if (!taken) {
    session->fail(WeftOutOfMemory, "out of memory");
    return session->status;
  }
  for (int64_t i = 0; i < weftSignature.inputCount; ++i)
    if (!convert(*session, inputs[i], taken[i] = weftSignature.inputs[i]))
      return session->status;

  WeftTensor *given = taken + weftSignature.inputCount;
  DLDevice place = {static_cast<DLDeviceType>(device::hostType), 0};
  for (int64_t i = 0; i < weftSignature.inputCount; ++i)
    if (inputs[i].device.device_type != device::hostType && !Inputs::isState(i))
      place = {inputs[i].device.device_type,
               static_cast<int>(weftGetDevice(session))};
  if (session->run(taken, given, {}, place.device_type == device::hostType) !=
      WeftOk)
    return session->status;
  auto *strides =
      reinterpret_cast<int64_t *>(given + weftSignature.outputCount);
  for (int64_t i = 0; i < weftSignature.outputCount; ++i) {
    int64_t state = weftPlan.links[weftPlan.results[i]].state;
    strides = convert(given[i], state < 0 ? place : inputs[state].device,
                      outputs[i], strides);
  }
  return WeftOk;
}
