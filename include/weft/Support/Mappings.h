//===- Mappings.h - Files that are mapped into memory ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_MAPPINGS_H
#define WEFT_SUPPORT_MAPPINGS_H

#include "weft/Support/Errors.h"
#include "llvm/Support/MemoryBuffer.h"
#include <memory>
#include <optional>

namespace mlir::weft {

using MappedFile = std::shared_ptr<llvm::MemoryBuffer>;

/// Maps a file. An error's message completes a sentence about the file.
Expected<MappedFile> mapFile(StringRef path);

/// Maps what `contents` writes, from a temporary file that is gone at once.
Expected<MappedFile> mapScratch(function_ref<void(raw_ostream &)> contents);

struct FilePlace {
  std::string path;
  uint64_t fileSize, offset;
};

/// Returns where `bytes` lie, if they are part of an ordinary file that
/// `mapFile` has mapped.
std::optional<FilePlace> findInFile(StringRef bytes);

/// Lets the process stop holding the pages of `bytes`, if they come from a
/// file. They stay readable.
void releasePages(StringRef bytes);

/// Calls `visit` on consecutive pieces of `bytes`, and releases each. All but
/// the last have a size that is a power of two.
void forEachWindow(StringRef bytes, function_ref<void(StringRef)> visit);

inline void writeInWindows(raw_ostream &stream, StringRef bytes) {
  forEachWindow(bytes, [&](StringRef window) { stream << window; });
}

} // namespace mlir::weft

#endif // WEFT_SUPPORT_MAPPINGS_H
