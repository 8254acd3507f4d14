//===- OutputFiles.h - Files that appear together ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_OUTPUTFILES_H
#define WEFT_SUPPORT_OUTPUTFILES_H

#include "weft/Support/Errors.h"
#include "weft/Support/Files.h"

#include <map>

namespace mlir::weft {

/// Files that appear together or not at all. Each is written under a temporary
/// name, which is removed unless `commit` is reached.
///
/// No system call replaces two files at once. So while a model's data file is
/// replaced, a stand-in takes the model's place: the new model, but naming its
/// data by an alias. Wherever a run is killed, the model is whole.
class OutputFiles {
public:
  using Contents = function_ref<Error(raw_ostream &)>;

  /// Makes writing to the file at `path` an error.
  void protect(StringRef path) {
    if (!path.empty() && !llvm::is_contained(inputs, path))
      inputs.emplace_back(path);
  }

  ArrayRef<std::string> getProtected() const { return inputs; }

  /// Returns the temporary path at which `path` is to be written. It keeps the
  /// file's name, so files that refer to each other can be read back there.
  Expected<std::string> reserve(StringRef path);
  Error write(StringRef path, Contents contents);

  /// Says that `whole` needs `part`. Both must have been written. Without a
  /// stand-in, `whole` is absent while `part` is replaced.
  void addPart(StringRef whole, StringRef part);
  /// Returns the file name by which a stand-in refers to `part`.
  std::string getAlias(StringRef part) const;
  Error writeStandIn(StringRef whole, Contents contents);
  static bool isAlias(StringRef path);

  /// Puts all files in place and on the disk, or else leaves the old ones. A
  /// file that is replaced keeps its mode, and a symbolic link is followed.
  Error commit();

  SmallVector<std::string> getPaths() const;
  /// Returns where `path` lies until `commit`, or nothing.
  std::string getTemporaryPath(StringRef path) const;

private:
  struct Entry {
    std::string path, temporary, standIn = "";
    bool isPart = false, hasParts = false;
  };
  /// A file that has changed, and where its old contents are, if it had any.
  struct Change {
    std::string path;
    std::optional<std::string> backup;
  };

  llvm::ErrorOr<std::string> stage(StringRef folder, const Twine &name);
  std::error_code replace(StringRef path, StringRef source);
  Error installStandIns();
  Error install();
  Error syncFolders();
  void removeAliases();

  SmallVector<Entry, 2> entries;
  SmallVector<Change, 2> changes;
  SmallVector<std::string> inputs;
  /// One for each folder that is written to.
  std::map<std::string, ScratchFolder> staging;
  unsigned stagedCount = 0;
};

} // namespace mlir::weft

#endif // WEFT_SUPPORT_OUTPUTFILES_H
