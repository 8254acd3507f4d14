//===- FreeParameters.cpp - Choose what can be learned --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFREEPARAMETERS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
struct FreeParametersPass
    : weft::impl::WeftFreeParametersBase<FreeParametersPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    function->setAttr(learnsAttrName, UnitAttr::get(&getContext()));
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    DenseMap<std::pair<Attribute, Attribute>, DenseResourceElementsAttr>
        weights;
    auto setFree = [&](auto op) {
      MappedFile bytes = op.getParameter() ? findStoredBytes(op) : nullptr;
      if (!bytes)
        return;
      auto &weight = weights[{op.getParameterAttr(), op.getValue()}];
      if (!weight)
        weight = makeWeightAttr(op.getType(), *op.getParameter(),
                                bytes->getBuffer(), bytes);
      rewriter.replace(op, WeightOp::create(b.getBuilder(), op.getLoc(),
                                            op.getType(), weight));
    };
    rewriter.forEach<WeightOp>([&](WeightOp op) {
      if (!op.getFixed() || !op.hasData())
        return setFree(op);
      rewriter.replace(
          op, b.constant(makeDenseAttr(op.getType(), getBytes(op.getValue()))));
    });
    rewriter.forEach<ConstantOp>(setFree);
    tidyUp(function);
  }
};
} // namespace
