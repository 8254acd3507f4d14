//===- Entries.h - The kernels that a model's launches need -----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An entry is a kernel as the driver sees it. It has the constants of its
// launches built in, and does the work of up to four that are independent.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CUDA_ENTRIES_H
#define WEFT_LIB_TARGET_CUDA_ENTRIES_H

#include "weft/Exec/Ops.h"

#include <map>

namespace mlir::weft::cuda {

/// One word of what a kernel's body takes.
struct Word {
  enum Kind { Constant, Number, Address, Function };
  Kind kind;
  /// A constant's bits, or else the place among the words of the launch.
  int64_t value;
  std::string function = {};

  bool operator<(const Word &other) const {
    return std::tie(kind, value, function) <
           std::tie(other.kind, other.value, other.function);
  }
};

/// The first blocks of an entry are its first part's, and so on.
struct Part {
  std::string kernel;
  /// The place of its number of blocks.
  int64_t blocks;
  std::vector<Word> words;

  bool operator<(const Part &other) const {
    return std::tie(kernel, blocks, words) <
           std::tie(other.kernel, other.blocks, other.words);
  }
};

struct Entry {
  std::string name;
  /// None for cuBLASLt.
  std::vector<Part> parts;
  int64_t wordCount, sharedBytes;
};

struct Entries {
  std::vector<Entry> entries;
  /// The entry that the runtime launches after a gather, if there is one.
  std::string placeParts;
  /// By the number of each check of indices.
  std::vector<std::string> messages;
};

/// Makes each launch and each check of indices in a planned module a launch of
/// an entry, which takes only what is not constant.
Entries formEntries(ModuleOp module);

} // namespace mlir::weft::cuda

#endif // WEFT_LIB_TARGET_CUDA_ENTRIES_H
