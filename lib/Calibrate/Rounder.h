//===- Rounder.h - Rounding weights to suit the samples ---------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_CALIBRATE_ROUNDER_H
#define WEFT_LIB_CALIBRATE_ROUNDER_H

#include "Probe.h"
#include "weft/Calibrate/Calibrate.h"
#include "weft/Transforms/NarrowLayers.h"

namespace mlir::weft::calibration {

/// The first three methods are called for each segment in turn.
class Rounder {
public:
  Rounder(func::FuncOp function, const WeftQuantizeOptions &options,
          double bitBudget);

  /// Has `probe` give the Gram matrix of each input of the segment's layers.
  void watch(Probe &probe, const Segment &segment);
  /// Adds those of its last run to their sums.
  void record(const Probe &probe);
  /// Rounds the matrices whose last readers are in `segment`.
  LogicalResult round(const Segment &segment, const Samples &samples);

  /// Returns true if no segment after the last one watched is needed.
  bool isDone() const {
    return llvm::all_of(groups,
                        [](const Group &group) { return group.unseen == 0; });
  }
  /// Gives the layers their narrow weights.
  LogicalResult apply(size_t sampleCount);

private:
  /// Matrices that multiply the same inputs, like those of query, key and
  /// value.
  struct Group {
    SmallVector<Candidate, 0> candidates;
    /// How many of the inputs are still to come.
    size_t unseen;
    std::vector<float> gram;
  };
  struct Rounded {
    const Candidate *candidate;
    NarrowMatrix matrix;
    /// How much that changes the outputs of its segment, squared.
    double harm = 0;
  };

  LogicalResult measureHarm(MutableArrayRef<Rounded> fresh,
                            const Segment &segment, const Samples &samples);
  LogicalResult spendBudget();

  func::FuncOp function;
  WeftQuantizeOptions options;
  double bitBudget;
  std::vector<Group> groups;
  /// Matrices of layers that get no calibration.
  size_t leftOut = 0;
  /// Each output of the present probe, and its group.
  SmallVector<std::pair<size_t, Group *>> watched;
  std::vector<Rounded> rounded;
};

} // namespace mlir::weft::calibration

#endif // WEFT_LIB_CALIBRATE_ROUNDER_H
