//===- Decompose.cpp - Composite ops to their definitions -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTDECOMPOSE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

void weft::decomposeOps(func::FuncOp function,
                        function_ref<bool(CompositeOp)> shouldDecompose) {
  GraphRewriter rewriter(function);
  for (bool changed = true; std::exchange(changed, false);) {
    rewriter.forEach<CompositeOp>([&](CompositeOp op) {
      if (!shouldDecompose(op))
        return;
      rewriter.replaceOp(op, op.decompose(rewriter.b));
      changed = true;
    });
  }
  tidyUp(function);
}

namespace {
struct DecomposePass : weft::impl::WeftDecomposeBase<DecomposePass> {
  using Base::Base;

  void runOnOperation() override {
    DenseSet<OperationName> chosen;
    for (StringRef name : ops) {
      name.consume_front("weft.");
      OperationName op(name.contains('.') ? name.str() : ("weft." + name).str(),
                       &getContext());
      if (!op.hasInterface<CompositeOp>()) {
        emitError(getOperation().getLoc(), "cannot decompose '")
            << name << "': it is not a composite op, such as rope or attention";
        return signalPassFailure();
      }
      chosen.insert(op);
    }
    decomposeOps(getOperation(), [&](CompositeOp op) {
      return chosen.empty() || chosen.contains(op->getName());
    });
  }
};
} // namespace
