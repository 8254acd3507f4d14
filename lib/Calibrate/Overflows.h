//===- Overflows.h - Finding what overflows f16 -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_CALIBRATE_OVERFLOWS_H
#define WEFT_LIB_CALIBRATE_OVERFLOWS_H

#include "Probe.h"

namespace mlir::weft::calibration {

class Overflows {
public:
  explicit Overflows(func::FuncOp function) : function(function) {}

  /// Has `probe` give the largest magnitude of each float tensor of `segment`.
  void watch(Probe &probe, const Segment &segment);
  /// Takes them from its last run.
  void record(const Probe &probe);
  /// Marks the ops that make or read too large a tensor as wide.
  void mark() const;

private:
  func::FuncOp function;
  /// For each output of the present probe, the tensors of one block.
  SmallVector<std::pair<size_t, SmallVector<Value>>> watched;
  /// The blocks that some sample has run.
  DenseSet<Block *> visited;
  llvm::MapVector<Value, float> peaks;
};

} // namespace mlir::weft::calibration

#endif // WEFT_LIB_CALIBRATE_OVERFLOWS_H
