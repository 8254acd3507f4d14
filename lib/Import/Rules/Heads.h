//===- Heads.h - Shared by attention operators ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_RULES_HEADS_H
#define WEFT_LIB_IMPORT_RULES_HEADS_H

#include "../GraphImporter.h"

namespace mlir::weft {

/// Turns [batch, positions, heads * size] into [batch, positions, heads, size].
Value splitHeads(Node &node, Value x, int64_t heads);
/// Turns [batch, heads, positions, size] into [batch, positions, heads * size].
Value mergeHeads(TensorBuilder &b, Value x);

/// The tables have an entry for each pair. They are [batch, positions, pairs],
/// or with `positions`, which are [batch, positions], matrices.
struct Rotation {
  Value cos, sin, positions;
  /// 0 stands for the whole head.
  int64_t width;
  bool isInterleaved;
};

/// Rotates a tensor of rank 4, whose heads lie along `headAxis`.
Value rotateHeads(Node &node, Value x, int64_t headAxis, Rotation rotation);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_RULES_HEADS_H
