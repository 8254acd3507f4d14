//===- Progress.cpp - A line that says what is going on -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Progress.h"

#include "Session.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/Support/Process.h"

using namespace mlir;
using namespace mlir::weft;

static bool canErase() {
  return llvm::errs().is_displayed() &&
         llvm::sys::Process::GetEnv("TERM") != "dumb";
}

void Progress::eraseLine() {
  if (canErase())
    llvm::errs() << "\033[K";
}

Progress::Progress(MLIRContext &context, bool isWanted)
    : isEnabled(isWanted && canErase()),
      clearsBeforeErrors(&context, [this](Diagnostic &) {
        clear();
        return failure();
      }) {}

void Progress::show(const Twine &step) {
  // A line that wraps could not be erased.
  constexpr size_t widest = 72;
  clear();
  if ((isShown = isEnabled))
    llvm::errs() << StringRef(makePrintable(step.str()))
                        .split('\n')
                        .first.take_front(widest)
                 << " ...\r";
}

void Progress::clear() {
  if (std::exchange(isShown, false))
    eraseLine();
}

void Progress::watch(PassManager &passes) {
  struct Watcher : PassInstrumentation {
    explicit Watcher(Progress &progress) : progress(progress) {}
    void runBeforePass(Pass *pass, Operation *) override {
      if (!pass->getArgument().empty())
        progress.show(pass->getArgument());
    }
    void runAfterPass(Pass *, Operation *) override { progress.clear(); }
    Progress &progress;
  };
  clear();
  passes.addInstrumentation(std::make_unique<Watcher>(*this));
}
