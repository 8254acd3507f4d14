//===- History.h - The IR before and after each pass ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_VERIFY_HISTORY_H
#define WEFT_VERIFY_HISTORY_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::weft {

/// One run of a pass. Copies of a module share its weights, and so are cheap.
struct PassRun {
  std::string name;
  /// The pass with its options, as `--pass-pipeline` takes it.
  std::string pipeline;
  OwningOpRef<ModuleOp> before;
  /// Null if the pass crashed or failed.
  OwningOpRef<ModuleOp> after;
};

void recordPassRuns(PassManager &passes, std::vector<PassRun> &history);

/// Runs passes, and fails instead of ending the process if one crashes.
LogicalResult runSafely(PassManager &passes, ModuleOp module);

} // namespace mlir::weft

#endif // WEFT_VERIFY_HISTORY_H
