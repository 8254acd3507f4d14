//===- Compile.h - The whole compiler, as one call --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_COMPILER_COMPILE_H
#define WEFT_COMPILER_COMPILE_H

#include "weft/Compiler/Options.h"
#include "weft/Support/Messages.h"

namespace mlir::weft {

/// What a program can add to a compilation.
struct CompileHooks {
  /// Without it, nothing is said.
  MessageHandler onMessage;
  /// Adds the program's own dialects.
  std::function<void(DialectRegistry &)> registerDialects = nullptr;
  /// Is called on each pass manager before that runs.
  std::function<LogicalResult(PassManager &)> configurePasses = nullptr;
};

/// Does what opt-tool does, and prints nothing. If it fails, no file changes.
/// Calls may run on several threads at once, unless they ask for a reproducer.
LogicalResult compile(const CompileOptions &options,
                      const CompileHooks &hooks = {});

/// Registers the passes that the option `pass-pipeline` can name: Weft's, and
/// upstream's general ones. `compile` calls it itself.
void registerCompilerPasses();

/// Loads the pass plugins that the options name. `compile` calls it itself.
Error loadPassPlugins(const CompileOptions &options);

} // namespace mlir::weft

#endif // WEFT_COMPILER_COMPILE_H
