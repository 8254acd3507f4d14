//===- KeepWide.cpp - Mark what the user wants in f32 ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../NamePattern.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTKEEPWIDE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// A weight stands for the ops that compute with it.
static void mark(Operation *op, DenseSet<Operation *> &seen) {
  if (!seen.insert(op).second)
    return;
  keepWide(op);
  if (op->getNumResults() == 1 &&
      isConstantData(skipBroadcast(op->getResult(0))))
    for (Operation *user : op->getUsers())
      mark(user, seen);
}

namespace {
struct KeepWidePass : weft::impl::WeftKeepWideBase<KeepWidePass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    for (const std::string &text : patterns) {
      std::optional<NamePattern> pattern =
          NamePattern::parse(text, function.getLoc());
      if (!pattern)
        return signalPassFailure();
      bool hasMatch = function.isExternal();
      DenseSet<Operation *> seen;
      function.walk([&](Operation *op) {
        if (!hasShapeRule(op) || !pattern->matches(op))
          return;
        hasMatch = true;
        mark(op, seen);
      });
      if (!hasMatch) {
        emitError(function.getLoc(), "the pattern '")
            << text
            << "' matches the name of no node, weight or module that computes "
               "something";
        return signalPassFailure();
      }
    }
  }
};
} // namespace
