//===- Compiler.h - Compiles in a process of its own ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_COMPILER_H
#define WEFT_TOOLS_PROVIDER_COMPILER_H

#include "weft/Compiler/CAPI.h"
#include <filesystem>
#include <string>
#include <vector>

namespace weft::provider {

/// A private temporary folder, which goes with its contents.
class ScratchFolder {
public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ~ScratchFolder();

  std::filesystem::path operator/(const char *name) const {
    return path / name;
  }

private:
  std::filesystem::path path;
};

struct Outcome {
  /// Returns the messages of one kind.
  std::vector<std::string> get(WeftMessageKind kind) const;
  std::string describeErrors() const;

  /// What `weftCompile` returned, or 1 after a crash.
  int status = 1;
  std::vector<std::pair<WeftMessageKind, std::string>> messages;
};

/// Does what `weftCompile` does. Neither a crash of the compiler nor its memory
/// can harm the host, which does not even load LLVM.
Outcome compileApart(const std::string &input, const std::string &output,
                     const std::vector<std::string> &options);

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_COMPILER_H
