//===- Autocast.cpp - Wrap a function in an autocast region ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTAUTOCAST
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// The sizes of the inputs, and the checks of those, lead a tidy function.
static bool isAboutSizes(Operation &op) {
  return isa<AssumeOp>(op) ||
         (op.getNumResults() == 1 && op.getResult(0).getType().isIndex());
}

static void wrap(func::FuncOp function, Type narrow) {
  Block &body = function.front();
  Operation *end = body.getTerminator();
  OpBuilder builder(end);
  auto autocast = AutocastOp::create(builder, function.getLoc(),
                                     end->getOperandTypes(), narrow);
  Block *region = builder.createBlock(&autocast.getRegion());
  YieldOp::create(builder, function.getLoc(), end->getOperands());
  region->getOperations().splice(region->begin(), body.getOperations(),
                                 llvm::find_if_not(body, isAboutSizes),
                                 autocast->getIterator());
  end->setOperands(autocast.getResults());
}

namespace {
struct AutocastPass : weft::impl::WeftAutocastBase<AutocastPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!function.getBody().hasOneBlock() || function.getNumResults() == 0 ||
        !function.getOps<AutocastOp>().empty())
      return;
    upgradeWideMarks(function);
    if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
      return signalPassFailure();
    tidyUp(function);
    Builder builder(function);
    wrap(function, type == NarrowType::F16 ? builder.getF16Type()
                                           : builder.getBF16Type());
  }
};
} // namespace
