//===- Session.h - A context whose errors name the input file -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_SESSION_H
#define WEFT_LIB_DRIVER_SESSION_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "weft/Support/Files.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::weft {

/// Returns `text` with control characters escaped, since names come from models
/// and go to terminals.
std::string makePrintable(StringRef text);

/// Returns the name of the ONNX node at `loc`, or nothing.
StringRef getNodeName(Location loc);

/// Prints "PATH: error: MESSAGE" and fails, unless `error` is a success.
LogicalResult reportError(StringRef path, Error error);

bool isMlirPath(StringRef path);

/// Holds the IR that comes from one file.
class Session {
public:
  /// Messages call the file `name`, if that is given.
  explicit Session(StringRef path, StringRef name = "");

  MLIRContext &getContext() { return context; }
  llvm::SourceMgr &getSources() { return sources; }

  LogicalResult report(Error error) {
    return reportError(name, std::move(error));
  }

  /// Parses MLIR and maps its side file.
  OwningOpRef<ModuleOp> parse(std::unique_ptr<llvm::MemoryBuffer> text);
  OwningOpRef<ModuleOp> loadMlir();
  OwningOpRef<ModuleOp> loadOnnx();

private:
  std::string path, name;
  MLIRContext context;
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler sourceHandler;
};

/// Reads a file, or standard input for "-", for `Session::parse`.
Expected<std::unique_ptr<llvm::MemoryBuffer>> readText(StringRef path);

/// Prints IR. That of an imported model shows its nodes' names, and no weights.
void printModule(ModuleOp module, raw_ostream &stream);

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_SESSION_H
