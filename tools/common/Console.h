//===- Console.h - Messages on a terminal -----------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_COMMON_CONSOLE_H
#define TOOLS_COMMON_CONSOLE_H

#include "weft/Support/Errors.h"
#include "weft/Support/Messages.h"

namespace mlir::weft {

/// Prints messages to standard error, and output to standard output. Progress
/// goes only to a terminal, and leaves nothing on it.
class Console {
public:
  Console(StringRef tool, bool showsProgress)
      : tool(tool), showsProgress(showsProgress) {}
  ~Console() { eraseProgress(); }

  void print(const Message &message);
  MessageHandler getHandler() {
    return [this](const Message &message) { print(message); };
  }
  /// Prints "SOURCE: error: MESSAGE" and fails, unless `error` is a success.
  LogicalResult report(StringRef source, Error error);
  bool hasLostOutput() const { return lostOutput; }

private:
  void eraseProgress();

  StringRef tool;
  bool showsProgress, isProgressShown = false, lostOutput = false;
};

} // namespace mlir::weft

#endif // TOOLS_COMMON_CONSOLE_H
