//===- OutsideOpt.cpp - Weft's compiler, with one more op -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Weft shards, autocasts, quantises, stages and compiles the op of
// OutsideOps.td, as that answers what the passes ask.
//
// Usage: outside-opt INPUT OUTPUT [OPTION OF opt-tool...]
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"
#include "weft/Compiler/Compile.h"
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
using outside::SquaredReluOp;

void outside::OutsideDialect::initialize() { addOperations<SquaredReluOp>(); }

FailureOr<Shape> SquaredReluOp::inferShape(ShapeQuery &query) {
  if (failed(shapes::checkHasAxes(*this, getInput())) ||
      failed(shapes::checkRank(*this, "weight", getWeight(), 2)))
    return failure();
  Shape shape = query.getShape(getInput()),
        weight = query.getShape(getWeight());
  query.requireEqual(shape.back(), weight[0]);
  shape.back() = weight[1];
  return shape;
}

SmallVector<Value> SquaredReluOp::decompose(TensorBuilder &b) {
  Value x = b.create<LinearOp>(elementOf(*this), getInput(), getWeight(),
                               Value(), /*transposed=*/false);
  x = b.max(x, b.scalarLike(x, 0));
  return {b.mul(x, x)};
}

// The weight's rows are no factor, as parts of the sum cannot be squared apart.
Factors SquaredReluOp::getFactors() {
  Factors factors = Factors::getRows(*this);
  factors.add(rankOf(*this) - 1).on(/*operand=*/1, /*axis=*/1);
  return factors;
}

SmallVector<WeightUse> SquaredReluOp::getWeights() {
  return {{WeightUse::Layer, /*operand=*/1, /*summedAxis=*/0}};
}

Precision SquaredReluOp::getPrecision() { return Precision::Narrow; }

double SquaredReluOp::estimateReach(ReachQuery &query) {
  double reach =
      query.getProductReach(getInput(), getWeight(), /*outputAxis=*/1);
  return reach * reach;
}

bool SquaredReluOp::isProduct() { return true; }

void SquaredReluOp::refineCost(CostQuery &query, Cost &cost) {
  cost.operations *= 2 * query.getSize(getWeight(), 0);
}

namespace {
struct FusePass : PassWrapper<FusePass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FusePass)
  StringRef getArgument() const override { return "outside-fuse"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<outside::OutsideDialect>();
  }
  void runOnOperation() override {
    GraphRewriter rewriter(getOperation());
    rewriter.forEach<MulOp>([&](MulOp square) {
      auto relu = square.getLhs().getDefiningOp<MaxOp>();
      if (!relu || square.getLhs() != square.getRhs() ||
          getSplat(relu.getRhs()) != 0.0)
        return;
      auto linear = relu.getLhs().getDefiningOp<LinearOp>();
      if (linear && !linear.getBias() && !linear.getTransposed() &&
          !linear.getReduces())
        rewriter.replace(square, rewriter.b.create<SquaredReluOp>(
                                     elementOf(square), linear.getInput(),
                                     linear.getWeight()));
    });
  }
};
} // namespace

int main(int argc, char **argv) {
  if (argc < 3) {
    llvm::errs() << "usage: outside-opt INPUT OUTPUT [OPTION...]\n";
    return 1;
  }
  CompileOptions options;
  options.input = argv[1];
  options.output = argv[2];
  for (const char *setting : ArrayRef(argv + 3, argv + argc)) {
    if (llvm::Error error = setOption(options, setting)) {
      llvm::errs() << error << "\n";
      llvm::consumeError(std::move(error));
      return 1;
    }
  }

  PassRegistration<FusePass>();
  CompileHooks hooks;
  hooks.onMessage = [](const Message &message) {
    if (message.kind != Message::Progress)
      (message.kind == Message::Output ? llvm::outs() : llvm::errs())
          << message.text << "\n";
  };
  hooks.registerDialects = [](DialectRegistry &registry) {
    registry.insert<outside::OutsideDialect>();
  };
  return failed(compile(options, hooks));
}
