//===- Probe.h - Running a changed copy of a segment ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_CALIBRATE_PROBE_H
#define WEFT_LIB_CALIBRATE_PROBE_H

#include "Samples.h"
#include "Segment.h"
#include "mlir/IR/IRMapping.h"
#include "weft/Run/CompiledModel.h"
#include "weft/Transforms/Extract.h"
#include "weft/Transforms/GraphRewriter.h"

namespace mlir::weft::calibration {

/// Is first edited, then extracted and compiled, and then run.
class Probe {
public:
  Probe(func::FuncOp function, const Segment &segment);

  Value getCopy(Value original) const { return copies.lookup(original); }
  Operation *getCopy(Operation *original) const {
    return copies.lookup(original);
  }
  /// Returns an i64 that each run sets to its `choice`.
  Value getChoice() const { return choice; }
  GraphRewriter &getRewriter() { return *rewriter; }
  /// Returns a builder at the end of the copy of `block`. Adding an output
  /// ends its use.
  TensorBuilder &buildIn(Block *block);

  /// Returns the number of the new output. One from a branch must have a static
  /// shape, and is zeros in a run that takes the other.
  size_t addOutput(Value copy);
  bool hasOutputs() {
    return function.front().getTerminator()->getNumOperands() > 0;
  }
  /// Drops all that the outputs do not need.
  LogicalResult extract();
  /// Returns an operator that is then left and that cannot run, if any.
  OpaqueOp findOpaqueOp();
  LogicalResult compile();

  LogicalResult run(const Samples &samples, size_t sample, int64_t choice = 0);
  /// These give an output of the last run. The first is for f32 alone.
  ArrayRef<float> viewFloats(size_t output) const;
  Tensor getOutput(size_t output) const { return model->getOutput(output); }
  ArrayRef<int64_t> getShape(size_t output) const;

private:
  Value carryOutOfBranch(Value copy);

  const Segment &segment;
  IRMapping copies;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  Value choice;
  std::optional<GraphRewriter> rewriter;
  std::unique_ptr<CompiledModel> model;
};

/// Returns true unless `block` is in a region other than a branch.
bool canBeWatched(Block *block);

/// Returns `tensor` in f32, with zeros for NaN and for magnitudes from `limit`
/// on.
Value keepBelow(TensorBuilder &b, Value tensor, double limit);

} // namespace mlir::weft::calibration

#endif // WEFT_LIB_CALIBRATE_PROBE_H
