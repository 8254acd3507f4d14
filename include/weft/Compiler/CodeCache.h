//===- CodeCache.h - Compiled models that are kept ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_COMPILER_CODECACHE_H
#define WEFT_COMPILER_CODECACHE_H

#include "weft/Support/Files.h"
#include "llvm/Support/Chrono.h"

namespace mlir::weft {

/// The place in the user's cache of one model, compiled in one way. It is found
/// by the contents of the model and of its data files, and by this program and
/// CPU. A cache that cannot be used is as good as an empty one.
class CodeCache {
public:
  /// `settings` is whatever else changes the code.
  CodeCache(StringRef modelPath, StringRef settings);

  /// Returns the path of the compiled model, or nothing.
  std::string find() const;
  /// Has `compile` write the library, and returns where it is kept. Returns
  /// nothing if there is nowhere to keep it, or if a file changed meanwhile.
  FailureOr<std::string>
  store(ArrayRef<std::string> dataFiles,
        function_ref<LogicalResult(StringRef path)> compile) const;

private:
  std::string getLibraryPath(StringRef list) const;

  std::string modelPath, folder;
  llvm::sys::TimePoint<> start = std::chrono::system_clock::now();
  /// The entry that lists the data files, or nothing if the cache is not used.
  std::string listPath;
};

} // namespace mlir::weft

#endif // WEFT_COMPILER_CODECACHE_H
