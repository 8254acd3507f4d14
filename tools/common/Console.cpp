//===- Console.cpp - Messages on a terminal -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Console.h"

#include "weft/Compiler/Session.h"
#include "weft/Support/Files.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::weft;

void Console::eraseProgress() {
  if (std::exchange(isProgressShown, false))
    llvm::errs() << "\033[K";
}

LogicalResult Console::report(StringRef source, Error error) {
  return reportError(getHandler(), source, std::move(error));
}

void Console::print(const Message &message) {
  eraseProgress();
  switch (message.kind) {
  case Message::Error:
    (message.source.empty()
         ? llvm::errs()
         : llvm::WithColor::error(llvm::errs(), message.source))
        << message.text << "\n";
    break;
  case Message::Warning:
    llvm::WithColor::warning(llvm::errs(), tool) << message.text << "\n";
    break;
  case Message::Information:
    llvm::errs() << message.text << "\n";
    break;
  case Message::Progress: {
    // A line that wraps could not be erased.
    constexpr size_t widest = 72;
    isProgressShown = showsProgress && !message.text.empty() &&
                      llvm::errs().is_displayed() &&
                      llvm::sys::Process::GetEnv("TERM") != "dumb";
    if (isProgressShown)
      llvm::errs() << message.text.split('\n').first.take_front(widest)
                   << " ...\r";
    break;
  }
  case Message::FaultyNode:
    break;
  case Message::Output:
    lostOutput |= failed(report(tool, writeFile("-", [&](raw_ostream &stream) {
                                  stream << message.text << "\n";
                                  return Error::success();
                                })));
    break;
  }
}
