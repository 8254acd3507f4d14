//===- Export.h - The weft dialect to ONNX --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TARGET_ONNX_EXPORT_H
#define WEFT_TARGET_ONNX_EXPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "weft/Support/OnnxTarget.h"
#include "weft/Support/OutputFiles.h"

namespace mlir::weft {

struct ExportOptions {
  /// By default the source's, raised as far as the fused ops need.
  std::optional<int64_t> opset;
  OnnxTarget target;
  /// By default the weights go to a file of their own only past 2 GB.
  std::optional<bool> hasExternalData;
  /// Weights that lie in a file in or below the output's folder stay there.
  bool refersToWeights = false;
  /// Of a staged model, only this stage's files are written.
  std::optional<int64_t> stage;
};

struct ExportSummary {
  std::optional<int64_t> sourceOpset;
  int64_t opset;
};

/// Writes the function `main`, or the only one, as an ONNX model. Failures are
/// reported as diagnostics, and fused ops that have to be decomposed as
/// remarks.
FailureOr<ExportSummary> exportOnnx(ModuleOp module, StringRef path,
                                    OutputFiles &outputs,
                                    const ExportOptions &options = {});

/// Returns how many nodes that would write, with those of inner graphs.
FailureOr<int64_t> countOnnxNodes(ModuleOp module,
                                  const ExportOptions &options = {});

/// Writes each stretch of a staged model as `STEM.stretchN.onnx`, and how they
/// connect as `STEM.stages.json`, for a `path` of `STEM.onnx`.
FailureOr<ExportSummary> exportStages(ModuleOp module, StringRef path,
                                      OutputFiles &outputs,
                                      const ExportOptions &options = {});

} // namespace mlir::weft

#endif // WEFT_TARGET_ONNX_EXPORT_H
