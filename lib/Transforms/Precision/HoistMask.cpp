//===- HoistMask.cpp - Keep masks out of 16-bit types ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"
#include "weft/Dialect/Evaluator.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTHOISTMASK
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// Returns a copy of `value` that is computed before `region`. The original
/// stays for its other users, which may be narrowed.
static Value copyOut(Value value, AutocastOp region, IRMapping &copies) {
  Operation *op = value.getDefiningOp();
  if (!op || !region->isProperAncestor(op) || copies.contains(value))
    return copies.lookupOrDefault(value);
  for (Value operand : op->getOperands())
    copyOut(operand, region, copies);
  OpBuilder(region).clone(*op, copies);
  return copies.lookup(value);
}

/// The sizes of scores exist only in the region, and what a branch or a loop
/// computes may fail outside it.
static bool canCopyOut(Value value, AutocastOp region, const MaskFinder &finder,
                       DenseSet<Value> &approved) {
  if (!region.getRegion().isAncestor(value.getParentRegion()) ||
      approved.contains(value))
    return true;
  Operation *op = value.getDefiningOp();
  if (!op ||
      (op->getParentOp() != region &&
       !isa<ConstantOp, BroadcastOp, ReshapeOp>(op) &&
       !value.getType().isIndex()) ||
      finder.comesFromProduct(value) || !isMemoryEffectFree(op) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) {
        return canCopyOut(operand, region, finder, approved);
      }))
    return false;
  approved.insert(value);
  return true;
}

static void hoistFrom(AutocastOp region, const MaskFinder &finder) {
  SmallVector<Operation *> consumers;
  region.walk([&](Operation *op) {
    if (finder.takesMasks(op))
      consumers.push_back(op);
  });
  IRMapping copies;
  DenseSet<Value> approved, hoisted;
  for (Operation *consumer : consumers) {
    for (OpOperand *use : finder.findMasks(consumer)) {
      Value mask = use->get();
      if (!region.getRegion().isAncestor(mask.getParentRegion()) ||
          (getSplat(mask) && isa<MulOp, DivOp>(use->getOwner())))
        continue;
      if (!canCopyOut(mask, region, finder, approved)) {
        keepWide(use->getOwner());
        remarkMissed(
            consumer->getLoc(), "mask",
            "it depends on the region's own sizes, branches or loops, so it "
            "stays there, in f32");
        continue;
      }
      use->set(copyOut(mask, region, copies));
      if (!getSplat(mask) && hoisted.insert(mask).second)
        remarkFused(consumer->getLoc(), "mask",
                    "hoisted out of the autocast region");
    }
  }
  region.walk<WalkOrder::PostOrder, ReverseIterator>([](SizedOp op) {
    if (op->use_empty())
      op->erase();
  });
}

namespace {
struct HoistMaskPass : weft::impl::WeftHoistMaskBase<HoistMaskPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    repairMasks(function, onlyInfinite);
    MaskFinder finder(function);
    for (AutocastOp region : llvm::to_vector(function.getOps<AutocastOp>()))
      hoistFrom(region, finder);
  }
};
} // namespace
