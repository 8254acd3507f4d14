//===- FaultyOptTool.cpp - opt-tool, with passes that are wrong -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// They show that --verify and --reproducer find a fault.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "weft/Dialect/Ops.h"
#include "weft/Driver/Tools.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
struct ReverseRope : PassWrapper<ReverseRope, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReverseRope)
  StringRef getArgument() const override { return "test-reverse-rope"; }

  void runOnOperation() override {
    getOperation().walk([](RopeOp op) { op.setReversed(!op.getReversed()); });
  }
};

struct CrashOnAttention
    : PassWrapper<CrashOnAttention, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CrashOnAttention)
  StringRef getArgument() const override { return "test-crash-on-attention"; }

  void runOnOperation() override {
    getOperation().walk([](AttentionOp) { std::abort(); });
  }
};
} // namespace

int main(int argc, char **argv) {
  PassRegistration<ReverseRope>();
  PassRegistration<CrashOnAttention>();
  return runOptTool(argc, argv);
}
