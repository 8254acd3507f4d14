//===- LoadModel.h - A model of any kind, ready to run --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_WEFT_RUN_LOADMODEL_H
#define WEFT_TOOLS_WEFT_RUN_LOADMODEL_H

#include "../common/Console.h"
#include "RunOptions.h"
#include "weft/Run/CompiledModel.h"

namespace mlir::weft {

/// Opens a library, or compiles ONNX or MLIR unless that has been done before.
/// Returns null after reporting an error.
std::unique_ptr<CompiledModel> loadModel(const RunOptions &options, Team &team,
                                         int64_t threads, Console &console);

/// Lets the process stop holding the code and the memory of the compiler.
void releaseCompiler();

} // namespace mlir::weft

#endif // WEFT_TOOLS_WEFT_RUN_LOADMODEL_H
