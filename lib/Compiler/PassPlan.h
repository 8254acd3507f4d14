//===- PassPlan.h - Which passes the options call for -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_COMPILER_PASSPLAN_H
#define WEFT_LIB_COMPILER_PASSPLAN_H

#include "weft/Compiler/Session.h"

namespace mlir::weft {

/// An ONNX input gets the default pipeline, or what the named passes need and
/// then those. An MLIR input gets the named ones. Both get those that options
/// ask for.
Error planPasses(PassManager &passes, const CompileOptions &options,
                 const PipelineOptions &pipeline, const Session &session,
                 bool isImported);

} // namespace mlir::weft

#endif // WEFT_LIB_COMPILER_PASSPLAN_H
