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

Value weft::buildGelu(TensorBuilder &b, ScalarKind kind, Value x) {
  Value sign;
  if (kind == ScalarKind::Gelu) {
    sign =
        b.map(ScalarKind::Erf, b.div(x, b.scalarLike(x, llvm::numbers::sqrt2)));
  } else {
    Value bent = b.mul(x, b.shift(b.scale(b.mul(x, x), 0.044715), 1));
    sign = b.map(ScalarKind::Tanh,
                 b.scale(bent, std::sqrt(2 / llvm::numbers::pi)));
  }
  return b.scale(b.mul(x, b.shift(sign, 1)), 0.5);
}

void weft::decomposeActivations(
    func::FuncOp function, function_ref<bool(Operation *)> shouldDecompose) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<ElementwiseOp>([&](ElementwiseOp op) {
    if (!isa<GeluOp, GeluTanhOp, SiluOp>(op) || !shouldDecompose(op))
      return;
    Value x = b.widen(op->getOperand(0)), result = op->getResult(0);
    rewriter.replace(
        result, b.cast(isa<SiluOp>(op) ? b.mul(x, b.map(ScalarKind::Sigmoid, x))
                                       : buildGelu(b, op.getScalarKind(), x),
                       elementOf(result)));
  });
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
      if (!op.hasInterface<CompositeOp>() &&
          !llvm::is_contained({"gelu", "gelu_tanh", "silu"}, name)) {
        emitError(getOperation().getLoc(), "cannot decompose '")
            << name << "': it is not a composite op, such as rope or attention";
        return signalPassFailure();
      }
      chosen.insert(op);
    }
    decomposeOps(getOperation(), [&](CompositeOp op) {
      return chosen.empty() || chosen.contains(op->getName());
    });
    decomposeActivations(getOperation(), [&](Operation *op) {
      return chosen.contains(op->getName());
    });
  }
};
} // namespace
