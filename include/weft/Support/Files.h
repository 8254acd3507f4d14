//===- Files.h - Mapped inputs and all-or-nothing outputs -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_FILES_H
#define WEFT_SUPPORT_FILES_H

#include "mlir/IR/Diagnostics.h"
#include "weft/Support/Mappings.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::weft {

/// Replaces what is no UTF-8, which JSON cannot hold and a model's names can.
std::string toUTF8(StringRef text);

/// Recognises what people get instead of a model when a download goes wrong.
/// The error's message completes a sentence about the file.
Error rejectImpostor(StringRef contents);

/// Returns true if `text`, outside its strings and comments, nests so deeply
/// that a parser of JSON or MLIR could run out of stack.
bool nestsTooDeeply(StringRef text);

/// Returns true for a pipe or a device, such as /dev/null.
bool isDevice(StringRef path);

/// Writes to `path`, or appends to it, and reports failures such as a full
/// disk.
Error writeFile(StringRef path, function_ref<Error(raw_ostream &)> contents,
                llvm::sys::fs::OpenFlags flags = llvm::sys::fs::OF_None);

Error makeWriteError(StringRef path, std::error_code code);

/// A private folder for temporary files, which goes with its contents. It is
/// locked while in use, so a later run can remove one that a killed run left.
class ScratchFolder {
public:
  /// Makes one in the system's temporary folder.
  static Expected<ScratchFolder> create();
  /// Makes one in `parent`, named `prefix` and six hexadecimal digits.
  static llvm::ErrorOr<ScratchFolder> create(StringRef parent,
                                             StringRef prefix);
  ScratchFolder(ScratchFolder &&other)
      : path(std::exchange(other.path, "")), lock(other.lock) {}
  ~ScratchFolder();

  StringRef getPath() const { return path; }
  std::string getFile(StringRef name) const;

private:
  ScratchFolder(StringRef path, int lock) : path(path), lock(lock) {}

  std::string path;
  int lock;
};

} // namespace mlir::weft

#endif // WEFT_SUPPORT_FILES_H
