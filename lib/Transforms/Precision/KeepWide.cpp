//===- KeepWide.cpp - Mark what the user wants in f32 ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Matchers.h"
#include "weft/Transforms/Passes.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Regex.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTKEEPWIDE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// Spells out the classes that Python's patterns have and POSIX's lack.
static std::string toPosix(StringRef pattern) {
  std::string result;
  bool isInBrackets = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    StringRef next = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    StringRef members = llvm::StringSwitch<StringRef>(next)
                            .Case("\\d", "0-9")
                            .Case("\\w", "[:alnum:]_")
                            .Case("\\s", "[:space:]")
                            .Default("");
    result += members.empty() ? next.str()
              : isInBrackets  ? members.str()
                              : "[" + members.str() + "]";
    isInBrackets = next == "[" || (isInBrackets && next != "]");
    i += next.size() - 1;
  }
  return result;
}

static bool matches(const llvm::Regex &pattern, Operation *op) {
  if (auto weight = dyn_cast<WeightOp>(op);
      weight && pattern.match(weight.getWeightName()))
    return true;
  auto search = [&](Location loc) {
    auto name = dyn_cast<NameLoc>(loc);
    return name && pattern.match(name.getName()) ? WalkResult::interrupt()
                                                 : WalkResult::advance();
  };
  return op->getLoc()->walk(search).wasInterrupted();
}

/// A weight stands for the ops that compute with it.
static void mark(Operation *op) {
  if (isKeptWide(op))
    return;
  keepWide(op);
  if (op->getNumResults() == 1 &&
      isConstantData(skipBroadcast(op->getResult(0))))
    llvm::for_each(op->getUsers(), mark);
}

namespace {
struct KeepWidePass : weft::impl::WeftKeepWideBase<KeepWidePass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    for (const std::string &text : patterns) {
      llvm::Regex pattern(toPosix(text));
      if (std::string problem; !pattern.isValid(problem)) {
        emitError(function.getLoc(), "the pattern '")
            << text << "' is no regular expression: " << problem;
        return signalPassFailure();
      }
      bool hasMatch = function.isExternal();
      function.walk([&](SizedOp op) {
        if (!matches(pattern, op))
          return;
        hasMatch = true;
        mark(op);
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
