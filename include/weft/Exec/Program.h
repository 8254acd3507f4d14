//===- Program.h - From a model to what a target runs -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_PROGRAM_H
#define WEFT_EXEC_PROGRAM_H

#include "weft/Exec/Target.h"
#include "weft/Transforms/Outline.h"

namespace mlir::weft::exec {

struct Program {
  /// The model on tensors, with its optional inputs last.
  OwningOpRef<ModuleOp> source;
  func::FuncOp entry;
  Outline outline;
  /// The generated kernels, and a planned host function for each stretch.
  OwningOpRef<ModuleOp> module;
  /// Null for a stretch that `onlyRank` does not run.
  SmallVector<func::FuncOp> stretches;
  std::optional<int64_t> onlyRank;
};

/// Runs the back end's passes on a copy of `model`. `configure` may instrument
/// them. With `onlyRank`, what other ranks need is left out.
FailureOr<Program>
lowerToExec(ModuleOp model, const std::shared_ptr<const Target> &target,
            std::optional<int64_t> onlyRank = std::nullopt,
            function_ref<LogicalResult(PassManager &)> configure = nullptr);

/// Writes a shared library with the interface of weft/Runtime/Model.h.
LogicalResult writeProgram(const Program &program, const Target &target,
                           StringRef path);

/// Registers the passes by name, for the target that `getTarget` gives.
void registerPasses(
    const std::function<std::shared_ptr<const Target>()> &getTarget);

/// Reports each operator that native code cannot run, and fails if there is
/// one.
LogicalResult refuseOpaqueOps(ModuleOp module);

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_PROGRAM_H
