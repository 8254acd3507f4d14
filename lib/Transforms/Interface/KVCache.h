//===- KVCache.h - The steps of --weft-kv-cache ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_INTERFACE_KVCACHE_H
#define WEFT_LIB_TRANSFORMS_INTERFACE_KVCACHE_H

#include "weft/Transforms/GraphRewriter.h"

namespace mlir::weft {

/// An input that new positions are appended to.
struct Cache {
  BlockArgument input;
  ConcatOp concat;
  /// The concatenation, in the input's element type.
  Value present;
};

/// Drops the slices that keep only the last positions of a cache, if `capacity`
/// is within their window.
void dropIdleTrims(func::FuncOp function, ArrayRef<Cache> caches,
                   int64_t capacity);

/// Reports an error unless appending to `caches` is all that the model does to
/// its past.
LogicalResult checkOnlyAppends(func::FuncOp function, ArrayRef<Cache> caches);

/// Returns why padding a prompt on the left would change its tokens, or
/// nothing. `masks` are the inputs that cover the caches, of which `cached`
/// positions are in use.
StringRef findLeftPaddingObstacle(TensorBuilder &b, func::FuncOp function,
                                  ArrayRef<BlockArgument> masks,
                                  const SizeExpr &cached);

/// Replaces each branch of which only one side appends to an input by that
/// side, and assumes that it is taken.
void takeAppendingBranches(func::FuncOp function);

/// Makes attentions and slices read tensors of `capacity` positions in place of
/// those with as many as are in use, so that no size depends on the data.
/// `length` is that number.
void padToCapacity(func::FuncOp function, Value length, int64_t capacity);

/// Makes state of the keys and values that no step changes, and computes them
/// only where `past` is 0. Returns how many there are.
int64_t cacheCrossAttention(func::FuncOp function, BlockArgument pastLength,
                            Value past);

/// Returns the number of a result that is `value`, adding one of that name if
/// need be.
unsigned ensureOutput(TensorBuilder &b, func::FuncOp function, Value value,
                      StringRef name);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_INTERFACE_KVCACHE_H
