//===- Balance.cpp - Choosing the stages' borders -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Balance.h"

using namespace mlir;
using namespace mlir::weft;

Balancer::Balancer(WorkGraph &graph, ArrayRef<Unit> units)
    : sendRate(graph.getRates().bytesSent) {
  std::vector<size_t> groupOf;
  for (const Unit &unit : units) {
    groupOf.resize(unit.end, unit.group);
    groups.resize(std::max(groups.size(), unit.group + 1));
    groups[unit.group].isLayer |= unit.isLayer;
  }
  auto give = [&](Value value, size_t reader) {
    size_t writer = groupOf[*graph.findWork(value)];
    if (reader == writer)
      return;
    Export &given =
        groups[writer]
            .exports
            .try_emplace(value, Export{graph.countBytes(value), reader, reader})
            .first->second;
    given.first = std::min(given.first, reader);
    given.last = std::max(given.last, reader);
  };
  for (auto [work, group] : llvm::zip_equal(graph.getWork(), groupOf)) {
    groups[group].seconds += work.seconds;
    for (auto entry : work.held)
      groups[group].held.insert(entry);
    for (Value input : work.inputs)
      give(input, group);
    // The outputs end up on the first stage.
    for (Value result : work.op->getResults())
      if (graph.isReturned(result))
        give(result, 0);
  }
}

Load Balancer::weigh(size_t begin, size_t end) const {
  Load load;
  DenseSet<Value> held;
  for (const Group &group : ArrayRef(groups).slice(begin, end - begin)) {
    load.layers += group.isLayer;
    load.seconds += group.seconds;
    for (auto [value, bytes] : group.held)
      load.heldBytes += held.insert(value).second ? bytes : 0;
    for (const Export &given : llvm::make_second_range(group.exports))
      load.sentBytes +=
          given.first < begin || given.last >= end ? given.bytes : 0;
  }
  load.seconds += load.sentBytes / sendRate;
  return load;
}

std::optional<SmallVector<size_t>>
Balancer::minimise(size_t stages,
                   function_ref<double(const Load &)> cost) const {
  struct Best {
    double cost = HUGE_VAL;
    size_t lastBegin = 0;
  };
  // best[end][count] covers the groups before `end` with `count` stages.
  std::vector<std::vector<Best>> best(groups.size() + 1,
                                      std::vector<Best>(stages + 1));
  best[0][0].cost = 0;
  for (size_t end = 1; end <= groups.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      double own = cost(weigh(begin, end));
      for (size_t count = 1; count <= stages; ++count)
        if (double worst = std::max(own, best[begin][count - 1].cost);
            worst < best[end][count].cost)
          best[end][count] = {worst, begin};
    }
  }
  if (std::isinf(best.back()[stages].cost))
    return std::nullopt;
  SmallVector<size_t> ends(stages, groups.size());
  for (size_t count = stages; count > 1; --count)
    ends[count - 2] = best[ends[count - 1]][count].lastBegin;
  return ends;
}
