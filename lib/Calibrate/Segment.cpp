//===- Segment.cpp - Cutting a function into layers -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Segment.h"

#include "weft/Analysis/Layers.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::calibration;

static bool isCostly(Operation *op) {
  return isProduct(op) || isa<WeightedOp>(op) || op->getNumRegions() > 0;
}

std::vector<Segment> calibration::cutIntoSegments(func::FuncOp function) {
  WorkGraph graph(function, /*positions=*/128);
  DenseSet<Operation *> ends;
  for (const Unit &unit : findUnits(graph))
    if (unit.begin < unit.end && unit.end < graph.getWork().size())
      ends.insert(graph.getWork()[unit.end - 1].op);

  std::vector<Segment> segments(1);
  DenseMap<Value, size_t> makers;
  for (Operation &op : function.front().without_terminator()) {
    Segment &segment = segments.back();
    segment.ops.insert(&op);
    bool givesActivations = isCostly(&op);
    for (Value operand : getAllOperands(&op)) {
      auto maker = makers.find(operand);
      givesActivations |= maker != makers.end();
      if (maker == makers.end() || maker->second + 1 == segments.size())
        continue;
      segment.inputs.insert(operand);
      segments[maker->second].outputs.insert(operand);
    }
    for (Value result : op.getResults())
      if (givesActivations && isa<RankedTensorType>(result.getType()))
        makers[result] = segments.size() - 1;
    if (ends.contains(&op))
      segments.emplace_back();
  }

  for (Value result : function.front().getTerminator()->getOperands())
    if (makers.contains(result))
      segments[makers[result]].results.push_back(result);
  DenseSet<Value> usedLater;
  for (Segment &segment : llvm::reverse(segments))
    for (Value input : segment.inputs)
      if (usedLater.insert(input).second)
        segment.lastUses.push_back(input);
  return segments;
}
