//===- PassPlan.h - Which passes the flags ask for ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_PASSPLAN_H
#define WEFT_LIB_DRIVER_PASSPLAN_H

#include "OptOptions.h"

#include "mlir/Pass/PassManager.h"
#include "weft/Support/Files.h"
#include "weft/Transforms/Pipeline.h"

namespace mlir::weft {

/// Registers Weft's passes, `weft-pipeline`, and upstream's general passes.
void registerToolPasses();

/// Reads a positive number of bytes, such as "500M" or "1.5GB".
std::optional<uint64_t> parseBytes(StringRef text);

PipelineOptions getPipelineOptions(const OptOptions &options);

/// An ONNX input gets the default pipeline, or what the named passes need and
/// then those. An MLIR input gets the named ones. Both get those that flags ask
/// for.
Error planPasses(PassManager &passes, const OptOptions &options);

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_PASSPLAN_H
