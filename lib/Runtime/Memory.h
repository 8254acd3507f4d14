//===- Memory.h - The arena and the mapped weights ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_MEMORY_H
#define WEFT_LIB_RUNTIME_MEMORY_H

#include <cstdint>

namespace mlir::weft::runtime {

/// Memory that only grows, so that a run of known sizes allocates nothing.
/// All zeros is a valid, empty state.
class Region {
public:
  /// Returns null if the memory cannot be had. Growing drops the contents.
  char *reserve(int64_t bytes);
  void release();
  bool contains(const void *address) const {
    return address >= start && address < start + capacity;
  }

private:
  char *start;
  int64_t capacity;
};

/// Returns the weights at the end of this library's file, or null if they have
/// been cut off.
const char *getWeights();

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_MEMORY_H
