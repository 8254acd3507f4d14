//===- Worker.cpp - The process in which the provider compiles ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Worker.h"

#include "weft/Compiler/CAPI.h"
#include <csignal>
#include <iostream>

/// Takes the input, the output and the options of `weftCompile`.
int main(int argc, char **argv) {
  if (argc < 3)
    return 2;
  // This process waits for the linker, whatever the host does about children.
  std::signal(SIGCHLD, SIG_DFL);
  auto print = [](void *, WeftMessageKind kind, const char *text) {
    std::cout << static_cast<char>(kind) << text << std::ends << std::flush;
  };
  int status =
      weftCompile(argv[1], nullptr, 0, argv[2], argv + 3, print, nullptr);
  std::cout << weft::provider::statusRecord << status << std::ends
            << std::flush;
  return status;
}
