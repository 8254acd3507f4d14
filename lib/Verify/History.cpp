//===- History.cpp - The IR before and after each pass --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Verify/History.h"

#include "llvm/Support/CrashRecoveryContext.h"

using namespace mlir;
using namespace mlir::weft;

static ModuleOp cloneModuleOf(Operation *op) {
  while (op->getParentOp())
    op = op->getParentOp();
  return cast<ModuleOp>(op).clone();
}

namespace {
class Recorder : public PassInstrumentation {
public:
  explicit Recorder(std::vector<PassRun> &history) : history(history) {}

  // Passes without a flag only hold other passes.
  void runBeforePass(Pass *pass, Operation *op) override {
    if (pass->getArgument().empty())
      return;
    std::string pipeline;
    llvm::raw_string_ostream stream(pipeline);
    pass->printAsTextualPipeline(stream);
    for (Operation *scope = op; scope; scope = scope->getParentOp())
      pipeline = (scope->getName().getStringRef() + "(" + pipeline + ")").str();
    history.push_back(
        {pass->getArgument().str(), pipeline, cloneModuleOf(op), nullptr});
  }
  void runAfterPass(Pass *pass, Operation *op) override {
    if (!pass->getArgument().empty())
      history.back().after = cloneModuleOf(op);
  }

private:
  std::vector<PassRun> &history;
};
} // namespace

void weft::recordPassRuns(PassManager &passes, std::vector<PassRun> &history) {
  passes.addInstrumentation(std::make_unique<Recorder>(history));
}

LogicalResult weft::runSafely(PassManager &passes, ModuleOp module) {
  LogicalResult result = failure();
  llvm::CrashRecoveryContext::Enable();
  bool survived = llvm::CrashRecoveryContext().RunSafely(
      [&] { result = passes.run(module); });
  llvm::CrashRecoveryContext::Disable();
  return survived ? result : emitError(module.getLoc(), "a pass crashed");
}
