//===- CommandLine.h - Makes room for a tool's own flags ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_COMMANDLINE_H
#define WEFT_LIB_DRIVER_COMMANDLINE_H

#include "llvm/Support/CommandLine.h"
#include <csignal>

namespace mlir::weft {

/// LLVM registers hundreds of flags. Hides them from `--help`, and removes the
/// one whose name the tool needs.
inline void hideLLVMFlags(llvm::StringRef needed) {
  namespace cl = llvm::cl;
  for (const auto &[name, option] : cl::getRegisteredOptions())
    if (name != "help" && name != "version")
      option->setHiddenFlag(cl::Hidden);
  if (cl::Option *taken = cl::getRegisteredOptions().lookup(needed))
    taken->removeArgument();
  cl::SetVersionPrinter([](llvm::raw_ostream &stream) {
    stream << "Weft " WEFT_VERSION ", on LLVM " LLVM_VERSION_STRING "\n";
  });
}

/// A write beyond the limit on a file's size then fails as on a full disk.
inline void reportFileLimitsAsErrors() { std::signal(SIGXFSZ, SIG_IGN); }

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_COMMANDLINE_H
