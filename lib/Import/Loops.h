//===- Loops.h - Loops of any form ----------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_LOOPS_H
#define WEFT_LIB_IMPORT_LOOPS_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

class Node;

/// What one turn of a loop gives.
struct Turn {
  /// Null where it is known to be true.
  Value goesOn;
  SmallVector<Value> carried, collected;
};

struct LoopSource {
  /// The most turns, if there is a limit.
  std::optional<SizeExpr> turns;
  /// Whether there is a first turn; null where that is known.
  Value starts;
  SmallVector<Value> initial;
  /// This may be called several times, until the types are known.
  function_ref<FailureOr<Turn>(const SizeExpr &turn, ValueRange carried)> body;
  /// How many of the last collected tensors are joined along their first axis,
  /// and not stacked.
  size_t joined = 0;
};

/// Returns the carried tensors, and then the collected ones, each stacked along
/// a new first axis. A loop that only counts, and whose sizes stay as they are,
/// is an `scf.for`. Any other is an `scf.while`.
FailureOr<SmallVector<Value>> buildLoop(Node &node, const LoopSource &source);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_LOOPS_H
