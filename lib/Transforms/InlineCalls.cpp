//===- InlineCalls.cpp - Makes one graph of several functions -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/IRMapping.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTINLINECALLS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
class CallInliner {
public:
  explicit CallInliner(ModuleOp module) : symbols(module) {}

  LogicalResult flatten(func::FuncOp function);

  SetVector<Operation *> inlined;

private:
  SymbolTable symbols;
  /// Says of each function that has been met whether it is free of calls yet.
  DenseMap<Operation *, bool> isFlat;
};
} // namespace

LogicalResult CallInliner::flatten(func::FuncOp function) {
  if (auto [known, isNew] = isFlat.try_emplace(function, false); !isNew)
    return known->second ? success()
                         : emitError(function.getLoc(), "the function '")
                               << function.getName()
                               << "' calls itself, and so is no graph";
  WalkResult walk = function.walk([&](func::CallOp call) -> WalkResult {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee || !callee.getBody().hasOneBlock())
      return success();
    if (failed(flatten(callee)))
      return failure();
    OpBuilder builder(call);
    IRMapping copies;
    copies.map(callee.getArguments(), call.getOperands());
    for (Operation &op : callee.front().without_terminator())
      builder.clone(op, copies);
    for (auto [result, given] : llvm::zip_equal(
             call.getResults(), callee.front().getTerminator()->getOperands()))
      result.replaceAllUsesWith(copies.lookup(given));
    call.erase();
    inlined.insert(callee);
    return success();
  });
  isFlat[function] = true;
  return failure(walk.wasInterrupted());
}

LogicalResult weft::inlineCalls(ModuleOp module) {
  CallInliner inliner(module);
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(inliner.flatten(function)))
      return failure();
  for (Operation *callee : inliner.inlined)
    if (cast<func::FuncOp>(callee).isPrivate() &&
        SymbolTable::symbolKnownUseEmpty(callee, module))
      callee->erase();
  return success();
}

namespace {
struct InlineCallsPass : weft::impl::WeftInlineCallsBase<InlineCallsPass> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      signalPassFailure();
  }
};
} // namespace
