//===- Layers.h - Finding layers by their repetition ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_LAYERS_H
#define WEFT_ANALYSIS_LAYERS_H

#include "WorkGraph.h"

namespace mlir::weft {

/// Consecutive work that no stage's border goes through.
struct Unit {
  size_t begin, end;
  bool isLayer;
  /// Units that share a matrix form a group. Groups are numbered as they occur.
  size_t group = 0;
};

/// Covers all work with at least one unit. Where no sequence of products
/// repeats, each attention makes a layer, or in a model without any, each
/// product.
SmallVector<Unit> findUnits(WorkGraph &graph);

/// Returns the ops of the first of the layers that repeat, without the masks
/// and tables that it reads.
SmallVector<Operation *> findFirstLayer(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_LAYERS_H
