//===- main.cpp - A compiler that uses Weft's passes ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// It stands for a vendor's, whose device has kernels for rope, attention and
// all_reduce. It fuses with Weft, calls those kernels where they apply, and has
// Weft spell out everything else in primitives.
//
// Usage: outside-compiler model.mlir
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Pipeline.h"
#include "weft/Weights/Weights.h"

using namespace mlir;

/// The predicate sees the op, and so can say what a kernel does not cover.
static bool hasKernel(Operation *op) {
  if (auto attention = dyn_cast<weft::AttentionOp>(op))
    return !attention.getSoftcap() && !attention.getSinks();
  return isa<weft::RopeOp, weft::AllReduceOp>(op);
}

static void callKernel(Operation *op, SymbolTable &symbols) {
  OpBuilder builder(op->getContext());
  auto kernel = func::FuncOp::create(
      op->getLoc(), ("device_" + op->getName().stripDialect()).str(),
      builder.getFunctionType(op->getOperandTypes(), op->getResultTypes()));
  kernel.setPrivate();
  kernel->setAttr("device.options", op->getAttrDictionary());
  symbols.insert(kernel);
  builder.setInsertionPoint(op);
  op->replaceAllUsesWith(
      func::CallOp::create(builder, op->getLoc(), kernel, op->getOperands()));
  op->erase();
}

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: outside-compiler model.mlir\n";
    return 1;
  }
  MLIRContext context;
  context.loadDialect<weft::WeftDialect>();
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  if (!module || failed(weft::emitIfError(
                     module->getLoc(), weft::attachSideFile(*module, argv[1]))))
    return 1;

  PassManager passes(&context);
  weft::addDefaultPipeline(passes);
  if (failed(passes.run(*module)))
    return 1;

  SymbolTable symbols(*module);
  for (auto function : llvm::to_vector(module->getOps<func::FuncOp>())) {
    weft::decomposeOps(function,
                       [](weft::CompositeOp op) { return !hasKernel(op); });
    function.walk([&](Operation *op) {
      if (hasKernel(op))
        callKernel(op, symbols);
    });
  }
  module->print(llvm::outs(), OpPrintingFlags().useLocalScope());
  return 0;
}
