//===- OptTool.h - The optimiser's command line -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_OPT_TOOL_OPTTOOL_H
#define TOOLS_OPT_TOOL_OPTTOOL_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::weft {

/// Returns the process's exit status.
int runOptTool(int argc, char **argv,
               void (*registerDialects)(DialectRegistry &) = nullptr);

} // namespace mlir::weft

#endif // TOOLS_OPT_TOOL_OPTTOOL_H
