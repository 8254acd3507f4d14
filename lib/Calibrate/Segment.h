//===- Segment.h - Cutting a function into layers ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_CALIBRATE_SEGMENT_H
#define WEFT_LIB_CALIBRATE_SEGMENT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft::calibration {

/// Consecutive ops of a function's own block, usually one layer. Activations
/// pass from one segment to later ones. What needs no product, such as a mask,
/// is computed again by each.
struct Segment {
  /// Also looks inside its ops.
  bool contains(Operation *op) const {
    return !ops.empty() &&
           ops.contains(ops.front()->getBlock()->findAncestorOpInBlock(*op));
  }

  SetVector<Operation *> ops;
  /// The activations that it takes from others, and that it gives them.
  SetVector<Value> inputs, outputs;
  /// The inputs that no later segment takes.
  SmallVector<Value> lastUses;
  /// The function's results that it computes.
  SmallVector<Value> results;
};

std::vector<Segment> cutIntoSegments(func::FuncOp function);

} // namespace mlir::weft::calibration

#endif // WEFT_LIB_CALIBRATE_SEGMENT_H
