//===- Plugin.cpp - A fusion that opt-tool loads --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "weft/Dialect/ShapeChecks.h"
#include "weft/Transforms/GraphRewriter.h"

#include "Dialect.h.inc"

#include "Dialect.cpp.inc"
#define GET_OP_CLASSES
#include "Ops.h.inc"
#define GET_OP_CLASSES
#include "Ops.cpp.inc"

using namespace mlir;
using namespace mlir::weft;
using my::SwiGluOp;

void my::MyDialect::initialize() { addOperations<SwiGluOp>(); }

FailureOr<Shape> SwiGluOp::inferShape(ShapeQuery &query) {
  if (failed(shapes::checkRank(*this, "up", getUp(), rankOf(getGate()))))
    return failure();
  Shape shape = query.getShape(getGate());
  shapes::requireEqual(query, shape, query.getShape(getUp()));
  return shape;
}

SmallVector<Value> SwiGluOp::decompose(TensorBuilder &b) {
  return {b.mul(b.map(ScalarKind::Silu, getGate()), getUp())};
}

Factors SwiGluOp::getFactors() { return Factors::getElementwise(*this); }

static void fuseSwiGlu(GraphRewriter &rewriter, MulOp product) {
  Value gated = product.getLhs(), up = product.getRhs();
  if (!gated.getDefiningOp<SiluOp>())
    std::swap(gated, up);
  auto silu = gated.getDefiningOp<SiluOp>();
  if (!silu)
    return;
  if (!gated.hasOneUse())
    return remarkMissed(product.getLoc(), "swiglu",
                        "the SiLU has another use, so it would run twice");

  remarkFused(product.getLoc(), "swiglu", "a SiLU and a product");
  rewriter.replace(product, rewriter.b.create<SwiGluOp>(elementOf(product),
                                                        silu.getInput(), up));
}

namespace {
struct FusePass : PassWrapper<FusePass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FusePass)
  StringRef getArgument() const override { return "my-fuse-swiglu"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<my::MyDialect>();
  }
  void runOnOperation() override {
    GraphRewriter rewriter(getOperation());
    rewriter.forEach<MulOp>([&](MulOp op) { fuseSwiGlu(rewriter, op); });
  }
};
} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "My", "1",
          [] { PassRegistration<FusePass>(); }};
}

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "My", "1",
          [](DialectRegistry *registry) { registry->insert<my::MyDialect>(); }};
}
