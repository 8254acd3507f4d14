//===- Balance.h - Choosing the stages' borders ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_STAGES_BALANCE_H
#define WEFT_LIB_TRANSFORMS_STAGES_BALANCE_H

#include "weft/Analysis/Layers.h"

namespace mlir::weft {

struct Load {
  int64_t layers = 0;
  double heldBytes = 0, sentBytes = 0, seconds = 0;
};

/// Stages take consecutive groups of units.
class Balancer {
public:
  Balancer(WorkGraph &graph, ArrayRef<Unit> units);

  size_t countGroups() const { return groups.size(); }
  /// A block that is visited again counts once.
  bool isLayer(size_t group) const { return groups[group].isLayer; }
  /// Returns what a stage has to do for the groups from `begin` to `end`.
  Load weigh(size_t begin, size_t end) const;

  /// Returns where each stage ends, such that none is empty and the largest
  /// `cost` is least. Returns nothing if that is infinite.
  std::optional<SmallVector<size_t>>
  minimise(size_t stages, function_ref<double(const Load &)> cost) const;

private:
  double sendRate;
  /// A tensor that a group gives to the groups from `first` to `last`.
  struct Export {
    double bytes;
    size_t first, last;
  };
  struct Group {
    bool isLayer = false;
    double seconds = 0;
    llvm::MapVector<Value, double> held;
    llvm::MapVector<Value, Export> exports;
  };
  std::vector<Group> groups;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_STAGES_BALANCE_H
