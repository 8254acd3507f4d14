//===- WorkGraph.h - The ops that must be placed --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op is work if it is costly, or follows from one that is. Masks, tables,
// sizes and broadcasts are not: whichever stage needs them computes them.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_WORKGRAPH_H
#define WEFT_ANALYSIS_WORKGRAPH_H

#include "weft/Dialect/SizeAnalysis.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::weft {

struct Work {
  Operation *op;
  /// Results of earlier work that it reads, perhaps through cheap ops.
  SetVector<Value> inputs;
  /// The weights and the state that it reads, with the bytes of one rank.
  llvm::MapVector<Value, double> held;
  /// The weights that it multiplies by or looks up in.
  SmallVector<Value> matrices;
  double seconds = 0;
};

/// What a rank does in a second. Only the ratios matter.
struct Rates {
  double operations = 1, bytesRead = 1, bytesSent = 1;
};

class WorkGraph : public CostQuery {
public:
  /// Costs are for one row of the batch, and `positions` for any other dynamic
  /// size.
  WorkGraph(func::FuncOp function, int64_t positions, Rates rates = {});

  ArrayRef<Work> getWork() const { return work; }
  /// Returns the place in `getWork` of the op that defines `value`, if any.
  std::optional<size_t> findWork(Value value) const;
  /// Returns the results of work that `value` is, or is cheaply made from.
  SetVector<Value> findInputs(Value value) const;
  bool isReturned(Value value) const { return returned.contains(value); }
  const Rates &getRates() const { return rates; }

  double getSize(Value tensor, int64_t axis) override;
  double getTypicalLength() override { return positions; }
  double countElements(Value tensor) override;
  double countBytes(Value tensor) override;
  /// Returns what one run of an op without regions takes.
  Cost getCost(Operation *op);

private:
  double estimate(const SizeExpr &size) const;
  double estimateSeconds(Operation *op);
  void collect(Value value, double share, Work &user, DenseSet<Value> &seen);

  func::FuncOp function;
  int64_t positions;
  Rates rates;
  SizeAnalysis sizes;
  std::vector<Work> work;
  DenseMap<Operation *, size_t> places;
  /// The work behind the results of broadcasts and size ops.
  DenseMap<Value, SetVector<Value>> indirect;
  DenseSet<Value> returned;
};

/// Returns the operands of `op`, and what its regions use from outside.
SetVector<Value> getAllOperands(Operation *op);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_WORKGRAPH_H
