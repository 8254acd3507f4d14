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

/// Returns true if the brackets of `text`, outside its strings, nest so deeply
/// that a parser of JSON or MLIR could run out of stack.
bool nestsTooDeeply(StringRef text);

/// Returns true for a pipe or a device, such as /dev/null.
bool isDevice(StringRef path);

/// Files that appear together or not at all. Each is written under a temporary
/// name, which is removed unless `commit` is reached.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Makes writing to the file at `path` an error.
  void protect(StringRef path) {
    if (!llvm::is_contained(inputs, path))
      inputs.emplace_back(path);
  }

  /// Returns the temporary path at which `path` is to be written. It keeps the
  /// file's name, so files that refer to each other can be read back there.
  Expected<std::string> reserve(StringRef path);
  Error write(StringRef path, function_ref<Error(raw_ostream &)> contents);
  Error commit();

  SmallVector<std::string> getPaths() const;
  /// Returns where `path` lies until `commit`, or nothing.
  std::string getTemporaryPath(StringRef path) const;

private:
  struct Entry {
    std::string path, temporary;
  };
  SmallVector<Entry> entries;
  SmallVector<std::string> inputs, stagingFolders;
};

/// Writes to `path`, or appends to it, and reports failures such as a full
/// disk.
Error writeFile(StringRef path, function_ref<Error(raw_ostream &)> contents,
                llvm::sys::fs::OpenFlags flags = llvm::sys::fs::OF_None);

/// A folder for temporary files, which goes with its contents.
class ScratchFolder {
public:
  static Expected<ScratchFolder> create();
  ScratchFolder(ScratchFolder &&other) : path(std::exchange(other.path, "")) {}
  ~ScratchFolder();

  std::string getFile(StringRef name) const;

private:
  explicit ScratchFolder(StringRef path) : path(path) {}
  std::string path;
};

} // namespace mlir::weft

#endif // WEFT_SUPPORT_FILES_H
