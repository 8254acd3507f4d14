//===- KVCache.h - The steps of --weft-kv-cache -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_INTERFACE_KVCACHE_H
#define WEFT_LIB_TRANSFORMS_INTERFACE_KVCACHE_H

#include "weft/Analysis/Matchers.h"
#include "weft/Transforms/GraphRewriter.h"

namespace mlir::weft {

/// A concat or a `weft.append` of a view of a cache, and of new positions.
struct Growth {
  Value getPast() const { return op->getOperand(0); }
  Value getPart() const { return op->getOperand(1); }
  Value getResult() const { return op->getResult(0); }

  Operation *op;
  int64_t axis;
  /// The ops that make that view, from the cache's input on.
  SmallVector<Operation *, 2> views;
};

/// An input that gains positions with each step.
struct Cache {
  bool isAppended() const { return !growths.empty(); }

  BlockArgument input;
  int64_t axis;
  /// The input with the new positions, before any trim.
  Value present;
  std::optional<unsigned> output;
  /// None if the model changes the past too, so that all of it is written.
  SmallVector<Growth, 1> growths = {};
  /// If the cache slides, how many earlier positions a step sees.
  std::optional<int64_t> kept = std::nullopt;
};

struct State {
  SmallVector<Cache> caches;
  /// Inputs that keep their sizes, each with the output that replaces it.
  SmallVector<std::pair<BlockArgument, unsigned>> recurrent;
};

/// Reports an input that the model carries on in a way that cannot be kept.
FailureOr<State> findState(func::FuncOp function, int64_t capacity);

/// Where the positions of a sequence lie in a cache's buffer.
///
/// That of a sliding cache is twice as long as a period, which has room for the
/// window and for one step. Each position is also written one period earlier.
/// So when the writes wrap around, the window before them is there already.
class CacheLayout {
public:
  static constexpr int64_t longestStep = 512;

  CacheLayout(std::optional<int64_t> kept, int64_t capacity);

  int64_t getSize() const { return wraps() ? 2 * period : capacity; }
  bool wraps() const { return period > 0; }
  int64_t getPeriod() const { return period; }
  /// Returns how many of `past` positions a step sees.
  SizeExpr countSeen(const SizeExpr &past) const {
    return kept ? minOf(past, *kept) : past;
  }
  /// Return how much earlier than at `past` a step writes.
  SizeExpr getShift(const SizeExpr &past) const;
  Value getShift(TensorBuilder &b, Value past) const;

private:
  std::optional<int64_t> kept;
  int64_t capacity, period = 0;
};

/// Replaces the growths of each cache by writes to its input, which has its
/// final type. `past` positions are in use, and `added` follow.
LogicalResult writeInPlace(func::FuncOp function, ArrayRef<Cache> caches,
                           Value past, Value added, int64_t capacity);

/// Returns why padding a prompt on the left would change its tokens, or
/// nothing. `masks` are the inputs that cover the caches, of which `cached`
/// positions are in use.
StringRef findLeftPaddingObstacle(TensorBuilder &b, func::FuncOp function,
                                  ArrayRef<BlockArgument> masks,
                                  const SizeExpr &cached);

/// Replaces each branch of which only one side appends to an input by that
/// side, and assumes that it is taken. In a merged encoder-decoder, the other
/// side still computes the keys of cross attention. Then it returns true.
bool takeAppendingBranches(func::FuncOp function);

/// Makes ops read tensors of `capacity` positions in place of those with as
/// many as are in use, so that no size depends on the data. `length` is that
/// number. With `isForRows` it does so at any cost, and a slice may then reach
/// past its input.
void padToCapacity(func::FuncOp function, Value length, Value capacity,
                   bool isForRows);

/// Makes state of the keys and values that no step changes, and computes them
/// only where `past` is 0. Returns how many there are.
int64_t cacheCrossAttention(func::FuncOp function, BlockArgument pastLength,
                            Value past);

/// Computes for each row, from its entry of `lengths`, all that follows from
/// the size `longest`.
LogicalResult giveRowsOwnLengths(func::FuncOp function, Value lengths,
                                 Value longest);

/// Returns the number of a result that is `value`, adding one of that name if
/// need be.
unsigned ensureOutput(TensorBuilder &b, func::FuncOp function, Value value,
                      StringRef name);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_INTERFACE_KVCACHE_H
