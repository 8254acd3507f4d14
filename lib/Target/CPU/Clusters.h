//===- Clusters.h - Which ops share a kernel ------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_CLUSTERS_H
#define WEFT_LIB_TARGET_CPU_CLUSTERS_H

#include "KernelLibrary.h"

namespace mlir::weft::cpu {

/// A formula, whose first inputs are linears that it is the epilogue of.
struct Cluster {
  Formula formula;
  SmallVector<LinearOp> products;
};

/// Groups the elementwise ops and linears of a block. An op joins the cluster
/// that all its users are in, so nothing is computed twice.
class Clusters {
public:
  Clusters(Block &block, function_ref<bool(Value)> mayFuse);

  bool contains(Operation *op) const { return rootOf.contains(op); }
  /// Returns the cluster whose result `op` gives, if any.
  const Cluster *findRootedAt(Operation *op) const;

private:
  DenseMap<Operation *, Operation *> rootOf;
  DenseMap<Operation *, Cluster> clusters;
};

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_CLUSTERS_H
