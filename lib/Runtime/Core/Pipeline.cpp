//===- Pipeline.cpp - Running stretches on micro-batches ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipeline.h"

#include "Session.h"

#include <algorithm>
#include <cstring>

using namespace mlir::weft::runtime;

Pipeline::~Pipeline() {
  for (Held *tensors : held) {
    for (int64_t link = 0; tensors && link < weftPlan.linkCount; ++link) {
      for (Region &region : tensors[link].regions)
        region.release();
      tensors[link].onHost.release();
    }
    free(tensors);
  }
  free(operands);
  free(squeezedShapes);
}

void Pipeline::releaseMemory(const WeftTensor *kept, int64_t keptCount) {
  for (Held *tensors : held)
    for (int64_t link = 0; tensors && link < weftPlan.linkCount; ++link)
      for (Region &region : tensors[link].regions)
        if (std::none_of(kept, kept + keptCount, [&](const WeftTensor &tensor) {
              return region.contains(tensor.data);
            }))
          session.release(region);
}

/// Makes room for a micro-batch's tensors, and after them for their shapes.
bool Pipeline::prepare(int64_t batch) {
  if (!operands) {
    int64_t most = 0;
    for (int64_t i = 0; i < weftPlan.stretchCount; ++i)
      most = std::max(most, weftPlan.stretches[i].inputCount);
    operands = allocateZeros<WeftTensor>(most);
  }
  if (!squeezedShapes) {
    for (int64_t i = 0; i < weftSignature.outputCount; ++i)
      highestRank = std::max(highestRank, weftSignature.outputs[i].rank);
    squeezedShapes =
        allocateZeros<int64_t>(weftSignature.outputCount * highestRank);
  }
  if (!held[batch]) {
    int64_t bytes = 0;
    for (int64_t link = 0; link < weftPlan.linkCount; ++link)
      bytes += sizeof(Held) + weftPlan.links[link].rank * sizeof(int64_t);
    held[batch] = static_cast<Held *>(calloc(bytes + 1, 1));
  }
  if (!operands || !squeezedShapes || !held[batch])
    return session.fail(WeftOutOfMemory, "out of memory");
  auto *shape = reinterpret_cast<int64_t *>(held[batch] + weftPlan.linkCount);
  for (int64_t link = 0; link < weftPlan.linkCount;
       shape += weftPlan.links[link++].rank) {
    held[batch][link].shape = shape;
    held[batch][link].isPresent = false;
    held[batch][link].lentFor = -1;
  }
  return true;
}

int64_t Pipeline::countBatches(const WeftTensor *inputs) const {
  int64_t rows = 0;
  for (int64_t i = 0; i < Inputs::count(); ++i) {
    if (!weftPlan.links[i].isBatched)
      continue;
    if (rows != 0 && rows != inputs[i].shape[0])
      return 1;
    rows = std::max<int64_t>(inputs[i].shape[0], 1);
  }
  int64_t wanted = wantedBatches > 0          ? wantedBatches
                   : weftSignature.stages > 1 ? 4 * weftSignature.stages
                                              : 1;
  return std::clamp<int64_t>(std::min(rows, wanted), 1, mostBatches);
}

bool Pipeline::bindInputs(const WeftTensor *inputs, int64_t batch,
                          int64_t batches) {
  if (!prepare(batch))
    return false;
  for (int64_t i = 0; i < Inputs::count(); ++i) {
    Held &tensor = held[batch][i];
    tensor.data = static_cast<char *>(inputs[i].data);
    tensor.isPresent = true;
    std::copy_n(inputs[i].shape, inputs[i].rank, tensor.shape);
    if (batches == 1 || !weftPlan.links[i].isBatched)
      continue;
    int64_t rows = tensor.shape[0], first = rows * batch / batches;
    tensor.data += countBytes(i, tensor.shape) / rows * first;
    tensor.shape[0] = rows * (batch + 1) / batches - first;
  }
  return true;
}

void Pipeline::squeeze(int64_t output, WeftTensor &tensor) {
  auto [count, axes] = weftPlan.squeezed[output];
  if (count == 0)
    return;
  int64_t *kept = squeezedShapes + output * highestRank, rank = 0;
  for (int64_t axis = 0; axis < tensor.rank; ++axis)
    if (tensor.shape[axis] != 1 || std::count(axes, axes + count, axis) == 0)
      kept[rank++] = tensor.shape[axis];
  tensor.shape = kept;
  tensor.rank = rank;
}

char *Pipeline::borrowOutput(int64_t output, const Held &tensor) {
  WeftTensor wanted = weftSignature.outputs[output];
  wanted.shape = tensor.shape;
  squeeze(output, wanted);
  void *memory = destination.allocate(destination.context, output, wanted.rank,
                                      wanted.shape);
  // Allocators may well give null for no bytes.
  static char nothing;
  if (!memory && countBytes(weftPlan.results[output], tensor.shape) == 0)
    return &nothing;
  if (!memory)
    session.fail(WeftOutOfMemory,
                 "the caller gave no memory for the output '%s'", wanted.name);
  return static_cast<char *>(memory);
}

char *Pipeline::reserveOutput(int64_t output, int64_t bytes, bool isFinal) {
  int64_t link = stretch->outputs[output];
  Held &tensor = current[link];
  if (isFinal && destination.allocate && current == held[whole] &&
      session.ranks.getStage() == 0) {
    int64_t place =
        std::find(weftPlan.results,
                  weftPlan.results + weftSignature.outputCount, link) -
        weftPlan.results;
    if (place < weftSignature.outputCount) {
      tensor.lent = borrowOutput(tensor.lentFor = place, tensor);
      if (!tensor.lent ||
          device::locate(*session.device, tensor.lent) == device::Place::Here)
        return tensor.data = tensor.lent;
    }
  }
  return tensor.data = session.reserve(tensor.regions[side], bytes);
}

void Pipeline::setOutputSize(int64_t output, int64_t axis, int64_t size) {
  current[stretch->outputs[output]].shape[axis] = size;
}

bool Pipeline::send(int64_t link, Held &tensor) {
  const LinkInfo &info = weftPlan.links[link];
  int64_t bytes = countBytes(link, tensor.shape);
  char *data = tensor.data;
  if (info.readerCount > 0 && !device::isHost()) {
    if (data = session.reserveOnHost(tensor.onHost, bytes); !data)
      return false;
    device::copy(*session.device, data, tensor.data, bytes);
    if (!device::wait(*session.device))
      return false;
  }
  for (int64_t reader = 0; reader < info.readerCount; ++reader) {
    session.ranks.send(info.readers[reader], link, tensor.shape,
                       info.rank * sizeof(int64_t));
    session.ranks.send(info.readers[reader], link, data, bytes);
  }
  return true;
}

bool Pipeline::receive(int64_t link, Held &tensor) {
  const LinkInfo &info = weftPlan.links[link];
  if (tensor.isPresent)
    return true;
  if (!session.ranks.receive(info.stage, link, tensor.shape,
                             info.rank * sizeof(int64_t)))
    return false;
  int64_t bytes = countBytes(link, tensor.shape);
  tensor.data = session.reserve(tensor.regions[side], bytes);
  char *inbox = !tensor.data || device::isHost()
                    ? tensor.data
                    : session.reserveOnHost(tensor.onHost, bytes);
  tensor.isPresent =
      inbox && session.ranks.receive(info.stage, link, inbox, bytes);
  if (tensor.isPresent && inbox != tensor.data)
    device::copy(*session.device, tensor.data, inbox, bytes);
  return tensor.isPresent;
}

/// Does this stage's part in a direct transfer. The shape goes by the host.
bool Pipeline::handOver(int64_t link, Held &tensor) {
  const LinkInfo &info = weftPlan.links[link];
  Ranks &ranks = session.ranks;
  int64_t shapeBytes = info.rank * sizeof(int64_t);
  auto carry = [&](device::Direction direction, int64_t stage) {
    return directTransfer(*session.device, direction, ranks.getRankIn(stage),
                          tensor.data, countBytes(link, tensor.shape));
  };
  for (int64_t i = 0; i < info.readerCount; ++i) {
    int64_t reader = info.readers[i];
    if (ranks.getStage() == info.stage) {
      // What a failed check has left must not reach the first stage as a
      // result.
      if (!device::wait(*session.device))
        return false;
      ranks.send(reader, link, tensor.shape, shapeBytes);
      if (!ranks.finishSending() || !carry(device::Direction::Send, reader))
        return false;
    } else if (ranks.getStage() == reader) {
      if (!ranks.receive(info.stage, link, tensor.shape, shapeBytes))
        return false;
      tensor.data =
          session.reserve(tensor.regions[side], countBytes(link, tensor.shape));
      if (!tensor.data || !carry(device::Direction::Receive, info.stage))
        return false;
      tensor.isPresent = true;
    }
  }
  return true;
}

bool Pipeline::runStretch(const StretchInfo &next, int64_t batch) {
  stretch = &next;
  current = held[batch];
  for (int64_t i = 0; i < next.inputCount; ++i) {
    Held &tensor = current[next.inputs[i]];
    if (!receive(next.inputs[i], tensor))
      return false;
    operands[i].shape = tensor.shape;
    operands[i].data = tensor.data;
  }
  if (!next.run(&session, operands, device::getWeights(*session.device)))
    return false;
  for (int64_t i = 0; i < next.outputCount; ++i) {
    int64_t link = next.outputs[i];
    const LinkInfo &info = weftPlan.links[link];
    Held &tensor = current[link];
    tensor.isPresent = true;
    if (info.state >= 0)
      tensor.data = current[info.state].data;
    if (!directTransfer && !send(link, tensor))
      return false;
  }
  return true;
}

bool Pipeline::runIfOwn(const StretchInfo &next, int64_t batch,
                        int64_t batches) {
  if (next.stage < 0)
    return batch > 0 || runStretch(next, whole);
  return next.stage != session.ranks.getStage() ||
         runStretch(next, batches == 1 ? whole : batch);
}

bool Pipeline::runInTurn(int64_t batches) {
  for (int64_t i = 0; i < weftPlan.stretchCount; ++i)
    for (int64_t batch = 0; batch < batches; ++batch)
      if (!runIfOwn(weftPlan.stretches[i], batch, batches))
        return false;
  return true;
}

/// In each wave a micro-batch advances by one stretch, and a new one enters.
bool Pipeline::runInWaves(int64_t batches) {
  for (int64_t wave = 0; wave < weftPlan.stretchCount + batches - 1; ++wave) {
    int64_t first = std::max<int64_t>(wave - batches + 1, 0),
            end = std::min(wave + 1, weftPlan.stretchCount);
    for (int64_t i = first; i < end; ++i)
      if (!runIfOwn(weftPlan.stretches[i], wave - i, batches))
        return false;
    // This stage computes while it waits for the one before it.
    if (!device::flush(*session.device))
      return false;
    for (int64_t i = first; i < end; ++i) {
      const StretchInfo &done = weftPlan.stretches[i];
      Held *tensors = held[batches == 1 ? whole : wave - i];
      for (int64_t j = 0; j < done.outputCount; ++j)
        if (!handOver(done.outputs[j], tensors[done.outputs[j]]))
          return false;
    }
  }
  return true;
}

bool Pipeline::joinBatches(int64_t link, int64_t batches) {
  Held &joined = held[whole][link];
  if (batches == 1 || joined.isPresent)
    return receive(link, joined);
  int64_t rows = 0;
  for (int64_t batch = 0; batch < batches; ++batch) {
    if (!receive(link, held[batch][link]))
      return false;
    rows += held[batch][link].shape[0];
  }
  std::copy_n(held[0][link].shape, weftPlan.links[link].rank, joined.shape);
  joined.shape[0] = rows;
  char *next = joined.data =
      session.reserve(joined.regions[side], countBytes(link, joined.shape));
  for (int64_t batch = 0; next && batch < batches; ++batch) {
    int64_t bytes = countBytes(link, held[batch][link].shape);
    device::copy(*session.device, next, held[batch][link].data, bytes);
    next += bytes;
  }
  return joined.isPresent = next != nullptr;
}

bool Pipeline::runAll(const WeftTensor *inputs, WeftTensor *outputs) {
  int64_t batches = countBatches(inputs), stage = session.ranks.getStage();
  if (!bindInputs(inputs, whole, 1))
    return false;
  for (int64_t batch = 0; batches > 1 && batch < batches; ++batch)
    if (!bindInputs(inputs, batch, batches))
      return false;
  if (weftSignature.stages > 1)
    directTransfer = device::findDirectTransfer(*session.device);
  if (session.status != WeftOk ||
      !(directTransfer ? runInWaves(batches) : runInTurn(batches)))
    return false;

  for (int64_t i = 0; i < weftSignature.outputCount; ++i) {
    int64_t link = weftPlan.results[i], state = weftPlan.links[link].state;
    if (state < 0 && stage == 0 && !joinBatches(link, batches))
      return false;
    const Held &tensor = held[whole][state < 0 ? link : state];
    outputs[i] = weftSignature.outputs[i];
    outputs[i].shape = tensor.shape;
    outputs[i].data = state >= 0 || stage == 0 ? tensor.data : nullptr;
    if (!destination.allocate || state >= 0 || stage != 0)
      continue;
    char *memory = tensor.lentFor == i ? tensor.lent : borrowOutput(i, tensor);
    if (!memory)
      return false;
    if (memory != tensor.data)
      device::copy(*session.device, memory, tensor.data,
                   countBytes(link, tensor.shape));
    outputs[i].data = memory;
  }
  for (int64_t i = 0; i < weftSignature.stateCount; ++i)
    if (const WeftState &state = weftSignature.states[i];
        state.stage >= 0 && state.stage != stage)
      outputs[state.output].data = nullptr;
  return session.ranks.finishSending();
}

bool Pipeline::run(const WeftTensor *inputs, WeftTensor *outputs,
                   Destination where) {
  destination = where;
  bool readsOutputs = false;
  for (int64_t i = 0; held[whole] && i < Inputs::count(); ++i)
    for (int64_t j = 0; j < weftSignature.outputCount; ++j)
      readsOutputs |= held[whole][weftPlan.results[j]].regions[side].contains(
          inputs[i].data);
  side ^= readsOutputs;
  if (runAll(inputs, outputs))
    return true;
  side ^= readsOutputs;
  return false;
}
