//===- Staging.cpp - Tensors on their way to a device and back ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Staging.h"
#include "Session.h"

using namespace mlir::weft::runtime;

static int64_t countTensors() {
  return Inputs::count() + weftSignature.outputCount;
}

Staging::~Staging() {
  for (int64_t i = 0; staged && i < countTensors(); ++i)
    staged[i].region.release();
  free(staged);
  free(tensors);
}

const WeftTensor *Staging::bringInputs() {
  const WeftTensor *given = session.inputs.get();
  if (device::isHost())
    return given;
  tensors = tensors ? tensors : allocateZeros<WeftTensor>(Inputs::count());
  staged = staged ? staged : allocateZeros<Staged>(countTensors());
  if (!tensors || !staged) {
    session.fail(WeftOutOfMemory, "out of memory");
    return nullptr;
  }

  for (int64_t i = 0; i < Inputs::count(); ++i) {
    int64_t bytes = session.inputs.getBytes(i);
    tensors[i] = given[i];
    staged[i].source = nullptr;
    if (bytes == 0) {
      tensors[i].data = nullptr;
      continue;
    }
    device::Place place = device::locate(*session.device, given[i].data);
    if (place == device::Place::Here)
      continue;
    char *copy = session.reserve(staged[i].region, bytes);
    if (!copy)
      return nullptr;
    tensors[i].data = copy;
    staged[i].source = static_cast<char *>(given[i].data);
    staged[i].isFromHost = place == device::Place::Host;
    device::copy(*session.device, copy, staged[i].source, bytes);
  }
  return tensors;
}

bool Staging::returnOutputs(WeftTensor *outputs, bool toHost) {
  if (device::isHost())
    return true;
  for (int64_t i = 0; i < weftSignature.outputCount; ++i) {
    const LinkInfo &link = weftPlan.links[weftPlan.results[i]];
    auto *data = static_cast<char *>(outputs[i].data);
    if (!data || (link.state < 0 && !toHost))
      continue;
    int64_t bytes = countBytes(weftPlan.results[i], outputs[i].shape);
    char *target =
        link.state >= 0
            ? static_cast<char *>(session.inputs.get()[link.state].data)
            : session.reserveOnHost(staged[Inputs::count() + i].region, bytes);
    if (!target)
      return false;
    if (target != data)
      device::copy(*session.device, target, data, bytes);
    outputs[i].data = target;
  }
  return true;
}

bool Staging::readsOutputs() const {
  for (int64_t i = 0; staged && i < Inputs::count(); ++i)
    for (int64_t j = Inputs::count(); j < countTensors(); ++j)
      if (staged[j].region.contains(staged[i].source))
        return true;
  return false;
}

void Staging::releaseMemory() {
  for (int64_t i = 0; staged && i < Inputs::count(); ++i)
    session.release(staged[i].region);
}

const char *Staging::findOnHost(const char *address) const {
  if (device::isHost())
    return address;
  // Kernels may have changed a state.
  for (int64_t i = 0; i < Inputs::count(); ++i)
    if (staged[i].source && staged[i].isFromHost &&
        staged[i].region.contains(address) && !Inputs::isState(i))
      return staged[i].source +
             (address - static_cast<char *>(tensors[i].data));
  return nullptr;
}
