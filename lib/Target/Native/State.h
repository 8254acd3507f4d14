//===- State.h - What the targets' kernels for state share ------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_STATE_H
#define WEFT_LIB_TARGET_NATIVE_STATE_H

#include "weft/Exec/Lowering.h"

namespace mlir::weft::native {

/// A `weft.kv_update` with a tensor of starts. The cache and the part are
/// [outer, rows, positions, size], and the starts are [outer, rows].
struct RowWrite {
  exec::View cache, part, starts;
};
/// Also binds the op's result.
RowWrite viewRowWrite(exec::Lowering &lowering, KVUpdateOp op);

/// The memory that the kernel of a recurrent op writes.
struct Recurrence {
  exec::View output, state;
  /// The buffer that the launch is kept for.
  Value written;
};
/// Also binds the op's results.
Recurrence viewRecurrence(exec::Lowering &lowering, StatefulOp op);

/// Looks through widening, also from the 8 bits of a cache.
Value skipCacheWidening(Value value);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_STATE_H
