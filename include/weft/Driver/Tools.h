//===- Tools.h - The command-line tools -----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DRIVER_TOOLS_H
#define WEFT_DRIVER_TOOLS_H

namespace mlir::weft {

/// These return the process's exit status.
int runOptTool(int argc, char **argv);
int runWeftRun(int argc, char **argv);

} // namespace mlir::weft

#endif // WEFT_DRIVER_TOOLS_H
