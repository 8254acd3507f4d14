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

static bool mayOverflow(Value value) {
  // The range analysis knows constants exactly.
  return isa<RankedTensorType>(value.getType()) &&
         isa<Float32Type, BFloat16Type>(elementOf(value)) &&
         !isConstantData(skipBroadcast(value));
}

void Overflows::watch(Probe &probe, const Segment &segment) {
  llvm::MapVector<Block *, SmallVector<Value>> blocks;
  auto add = [&](Value value) {
    if (mayOverflow(value) && canBeWatched(value.getParentBlock()))
      blocks[value.getParentBlock()].push_back(value);
  };
  if (segment.contains(&function.front().front()))
    llvm::for_each(function.getArguments(), add);
  for (Operation *op : segment.ops)
    op->walk([&](Operation *each) { llvm::for_each(each->getResults(), add); });

  watched.clear();
  for (auto &[block, tensors] : blocks) {
    TensorBuilder &b = probe.buildIn(block);
    auto findPeak = [&](Value original) {
      Value sizes = b.map(ScalarKind::Abs,
                          keepBelow(b, probe.getCopy(original), smallestFill));
      return b.reduce(Combiner::Max, b.flatten(sizes), 0);
    };
    watched.emplace_back(
        probe.addOutput(b.concat(llvm::map_to_vector(tensors, findPeak), 0)),
        tensors);
  }
}

void Overflows::record(const Probe &probe) {
  for (const auto &[output, tensors] : watched) {
    for (auto [value, peak] :
         llvm::zip_equal(tensors, probe.viewFloats(output))) {
      if (peak > 0)
        visited.insert(Value(value).getParentBlock());
      if (peak > largestSafe)
        peaks[value] = std::max(peaks[value], peak);
    }
  }
}

/// Returns the tensors that `output` holds a copy of, in any branch. A cache
/// comes back as the input that it was joined to.
static SmallVector<Value> findJoined(Value output) {
  SmallVector<Value> parts = {output};
  for (size_t next = 0; next < parts.size(); ++next) {
    auto result = dyn_cast<OpResult>(parts[next]);
    Operation *maker = result ? result.getOwner() : nullptr;
    if (auto branch = dyn_cast_if_present<scf::IfOp>(maker))
      for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()})
        parts.push_back(yield.getOperand(result.getResultNumber()));
    else if (isa_and_present<AppendOp, ConcatOp, ReshapeOp, SliceOp,
                             StatefulOp>(maker))
      llvm::copy_if(
          maker->getOperands(), std::back_inserter(parts), [&](Value part) {
            return mayOverflow(part) && !llvm::is_contained(parts, part);
          });
  }
  return parts;
}

void Overflows::mark() const {
  func::FuncOp entry = function;
  size_t unseen = 0;
  entry.walk([&](Operation *op) {
    unseen += isProduct(op) && mayOverflow(op->getResult(0)) &&
              op->getParentOp() != entry && !visited.contains(op->getBlock());
  });
  if (unseen > 0)
    remarkNote(entry.getLoc(), "warning",
               "overflows were not looked for in loops, or in branches that no "
               "sample takes; products there: " +
                   Twine(unseen));

  auto unit = UnitAttr::get(entry.getContext());
  auto markInput = [&](Value value) {
    if (auto input = dyn_cast<BlockArgument>(value);
        input && input.getOwner() == &entry.front())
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
      llvm::for_each(findJoined(value), markInput);
    }
  }
}
