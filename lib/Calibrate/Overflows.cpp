//===- Overflows.cpp - Finding what overflows f16 -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Overflows.h"

#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::calibration;

/// Half of f16's range, as other inputs may go further than the samples.
static constexpr float largestSafe = 32768;
/// Larger numbers stand for infinity in masks, which are hoisted anyway.
static constexpr double smallestFill = 1e30;

static bool holdsFloats(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         isa<FloatType>(elementOf(value)) && !isStorageType(elementOf(value));
}

void Overflows::watch(Probe &probe, const Segment &segment) {
  watched.clear();
  if (segment.ops.contains(&function.front().front()))
    llvm::append_range(watched, function.getArguments());
  for (Operation *op : segment.ops)
    llvm::append_range(watched, op->getResults());
  // The range analysis knows constants exactly.
  llvm::erase_if(watched, [](Value value) {
    return !holdsFloats(value) || isConstantData(skipBroadcast(value));
  });
  if (watched.empty())
    return;

  TensorBuilder &b = probe.getBuilder();
  auto findPeak = [&](Value original) {
    Value sizes = b.map(ScalarKind::Abs,
                        keepBelow(b, probe.getCopy(original), smallestFill));
    return b.reduce(Combiner::Max, b.flatten(sizes), 0);
  };
  output = probe.addOutput(b.concat(llvm::map_to_vector(watched, findPeak), 0));
}

void Overflows::record(const Probe &probe) {
  if (watched.empty())
    return;
  for (auto [value, peak] : llvm::zip_equal(watched, probe.viewFloats(output)))
    if (peak > largestSafe)
      peaks[value] = std::max(peaks[value], peak);
}

void Overflows::mark() const {
  func::FuncOp entry = function;
  auto unit = UnitAttr::get(entry.getContext());
  auto markInput = [&](Value value) {
    if (auto input = dyn_cast<BlockArgument>(value))
      entry.setArgAttr(input.getArgNumber(), wideAttrName, unit);
  };
  for (auto [value, peak] : peaks) {
    Operation *maker = value.getDefiningOp();
    markInput(value);
    if (maker)
      keepWide(maker);
    // Only where it arises is a large number worth a note.
    if (!maker || llvm::none_of(maker->getOperands(), [&](Value operand) {
          return peaks.contains(operand);
        }))
      remarkNote(maker ? maker->getLoc() : entry.getLoc(), "wide",
                 llvm::formatv(
                     "{0} stays f32, and so does what reads it: the samples "
                     "take it to {1:e1}",
                     maker ? describeNode(maker)
                           : "the input '" +
                                 getInputName(cast<BlockArgument>(value)) + "'",
                     peak));

    for (OpOperand &use : value.getUses()) {
      if (getOperandRole(use) != OperandRole::ScoreTerm)
        keepWide(use.getOwner());
      if (use.getOwner() != entry.front().getTerminator())
        continue;
      entry.setResultAttr(use.getOperandNumber(), wideAttrName, unit);
      // A cache comes back as the input that it was joined to.
      if (maker && !isProduct(maker))
        llvm::for_each(maker->getOperands(), markInput);
    }
  }
}
