//===- Session.h - The IR of one file, and its messages ---------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_COMPILER_SESSION_H
#define WEFT_COMPILER_SESSION_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "weft/Compiler/Options.h"
#include "weft/Support/Errors.h"
#include "weft/Support/Messages.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::weft {

/// Tells `handler` of `error`, and fails, unless that is a success.
LogicalResult reportError(const MessageHandler &handler, StringRef source,
                          Error error);

/// Holds the IR that comes from one file, and turns its diagnostics into
/// messages.
class Session {
public:
  /// Messages call the file `name`, if that is given.
  Session(StringRef path, MessageHandler handler, StringRef name = "");

  MLIRContext &getContext() { return context; }
  llvm::SourceMgr &getSources() { return sources; }

  LogicalResult report(Error error) const {
    return reportError(handler, name, std::move(error));
  }
  void warn(const Twine &text) const {
    handler({Message::Warning, "", makePrintable(text.str())});
  }
  void showProgress(const Twine &step) const {
    handler({Message::Progress, "", makePrintable(step.str())});
  }
  /// Hands on each line that `print` writes.
  void inform(function_ref<void(raw_ostream &)> print) const;

  /// Parses MLIR and maps its side file.
  OwningOpRef<ModuleOp> parse(std::unique_ptr<llvm::MemoryBuffer> text);
  OwningOpRef<ModuleOp> loadMlir();
  OwningOpRef<ModuleOp> loadOnnx();

  /// Returns true if what has been parsed was StableHLO.
  bool hasImported() const { return isImported; }

private:
  bool isImported = false;
  /// Words a diagnostic with the line of the text that it is about.
  struct Quoter : SourceMgrDiagnosticHandler {
    using SourceMgrDiagnosticHandler::emitDiagnostic;
    using SourceMgrDiagnosticHandler::SourceMgrDiagnosticHandler;
  };

  void handle(Diagnostic &diagnostic);

  std::string path, name, quoted;
  MessageHandler handler;
  MLIRContext context;
  llvm::SourceMgr sources;
  llvm::raw_string_ostream quotedStream{quoted};
  Quoter quoter;
};

/// Reads a file, or standard input for "-", for `Session::parse`.
Expected<std::unique_ptr<llvm::MemoryBuffer>> readText(StringRef path);

} // namespace mlir::weft

#endif // WEFT_COMPILER_SESSION_H
