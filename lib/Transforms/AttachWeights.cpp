//===- AttachWeights.cpp - Map a module's side file -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTATTACHWEIGHTS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
struct AttachWeightsPass
    : weft::impl::WeftAttachWeightsBase<AttachWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(emitIfError(module.getLoc(), attachSideFile(module, path))))
      return signalPassFailure();
    // The host prints mapped weights into its output, which then has them all.
    module->removeAttr(weightsAttrName);
    getOperation()->removeAttr(referencesAttrName);
  }
};
} // namespace
