//===- Pipeline.h - The default order of passes ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_PIPELINE_H
#define WEFT_TRANSFORMS_PIPELINE_H

#include "mlir/Pass/Pass.h"

namespace mlir::weft {

struct PipelineStep {
  StringRef phase;
  /// The pass's flag, without "weft-".
  StringRef name;
  std::unique_ptr<Pass> (*create)();
  /// A step of the same phase without which this one finds nothing.
  StringRef needs = "";
};

/// The phase before any step.
inline constexpr llvm::StringLiteral importPhase = "import";
/// The phase whose spellings the later ones expect.
inline constexpr llvm::StringLiteral normalizePhase = "normalize";

/// Returns the default pipeline. Each step runs on a function.
ArrayRef<PipelineStep> getPipeline();

/// Adds the steps, or those that `isWanted` picks, to a module's passes.
void addDefaultPipeline(
    OpPassManager &passes,
    function_ref<bool(const PipelineStep &)> isWanted = nullptr);

/// Returns the phases in order, from `importPhase` on.
SmallVector<StringRef> getPhases();

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_PIPELINE_H
