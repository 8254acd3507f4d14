//===- CommandLine.h - Makes room for a tool's own flags ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_COMMON_COMMANDLINE_H
#define WEFT_TOOLS_COMMON_COMMANDLINE_H

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Signals.h"
#include <csignal>

namespace mlir::weft {

/// LLVM registers hundreds of flags. Hides them from `--help`, and removes
/// those whose names the tool needs.
inline void hideLLVMFlags(llvm::ArrayRef<llvm::StringRef> needed) {
  namespace cl = llvm::cl;
  for (const auto &[name, option] : cl::getRegisteredOptions())
    if (name != "help" && name != "version")
      option->setHiddenFlag(cl::Hidden);
  for (llvm::StringRef name : needed)
    if (cl::Option *taken = cl::getRegisteredOptions().lookup(name))
      taken->removeArgument();
  cl::SetVersionPrinter([](llvm::raw_ostream &stream) {
    stream << "Weft " WEFT_VERSION ", on LLVM " LLVM_VERSION_STRING "\n";
  });
}

/// Makes a write beyond the limit on a file's size fail as on a full disk, and
/// words what is said when memory runs out or the tool crashes.
inline void handleFailures(const char *tool) {
  std::signal(SIGXFSZ, SIG_IGN);
  llvm::setBugReportMsg("Weft has crashed, which is a fault of Weft's whatever "
                        "the input. Please report it to Weft's maintainers, "
                        "with the command and the trace below.\n");
  auto leave = [](void *name, const char *, bool) {
    // Standard error has no buffer, so this needs no memory.
    llvm::errs() << static_cast<const char *>(name)
                 << ": error: out of memory\n";
    llvm::sys::RunInterruptHandlers();
    std::_Exit(1);
  };
  llvm::install_bad_alloc_error_handler(leave, const_cast<char *>(tool));
}

} // namespace mlir::weft

#endif // WEFT_TOOLS_COMMON_COMMANDLINE_H
