//===- Target.h - What the back end asks of a kind of device ----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_TARGET_H
#define WEFT_EXEC_TARGET_H

#include "weft/Exec/Ops.h"
#include "weft/Transforms/Pipeline.h"

namespace mlir::weft::exec {

class Lowering;
struct Dispatch;
struct Program;

/// Decides on the kernels of one function.
class DispatchRules {
public:
  virtual ~DispatchRules() = default;

  /// Returns true if `result` need not exist in memory.
  virtual bool mayFuse(Value result) = 0;
  /// Returns the target's own kernel for `op`, or nothing.
  virtual StringRef chooseKernel(Operation *op) = 0;
  /// Returns how that kernel reads the weights or the caches of `op`.
  virtual SmallVector<StringRef> chooseLayouts(Operation *op) = 0;
  /// Returns true if that kernel also computes the elementwise ops that follow.
  /// Only linears share such an epilogue.
  virtual bool takesEpilogue(Operation *op) { return isa<LinearOp>(op); }

  /// Returns true if the kernel that `first` has got can go on to compute
  /// `next`, the only user of `last`, which is what it computes so far.
  virtual bool mayGoOn(Operation *first, Operation *last, Operation *next) {
    return false;
  }

  /// The most linears that share an epilogue, and the most tensors in a
  /// formula.
  size_t mostProducts = 1, mostOperands = 16;
};

class Target {
public:
  virtual ~Target() = default;

  /// Gives the passes before the back end this target's rates and tiles.
  virtual void tune(PipelineOptions &options) const = 0;

  /// Leaves only primitives, and the composite ops that have kernels in their
  /// types.
  virtual void prepare(ArrayRef<func::FuncOp> functions) const = 0;
  /// Returns rules for each of `functions`, which share their weights.
  virtual SmallVector<std::unique_ptr<DispatchRules>>
  getRules(ArrayRef<func::FuncOp> functions) const = 0;
  /// Launches one of the kernels that those rules chose, and binds its results.
  virtual void lower(Lowering &lowering, const Dispatch &dispatch) const = 0;

  /// Returns a kernel that copies a view of rank 4 whose columns are dense into
  /// one whose rows are, or nothing if generated code is to do that.
  virtual StringRef getTransposeKernel(Type element) const { return {}; }

  /// Writes one rank's bytes of an op that `lower` made.
  virtual void pack(PackOp op, int64_t shard, raw_ostream &stream) const = 0;
  /// Writes a shared library, without its weights.
  virtual LogicalResult link(const Program &program, StringRef path) const = 0;
};

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_TARGET_H
