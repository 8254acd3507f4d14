//===- Placement.h - Ranks, stages and regions ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_PLACEMENT_H
#define WEFT_DIALECT_PLACEMENT_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// The attributes of a function that hold its numbers of shards and of stages.
inline constexpr llvm::StringLiteral ranksAttrName = "weft.ranks";
inline constexpr llvm::StringLiteral stagesAttrName = "weft.stages";
/// Marks a function that has only one shard's weights, and holds its number.
inline constexpr llvm::StringLiteral shardAttrName = "weft.shard_number";

/// Holds a dictionary for each stage, of what it is expected to do.
inline constexpr llvm::StringLiteral forecastAttrName = "weft.forecast";
/// Marks a function that treats each row of its batch by itself. It lists the
/// inputs whose first axis is the batch; that of every output is.
inline constexpr llvm::StringLiteral batchedAttrName = "weft.batched";
/// The attribute of state of which each rank keeps a part. It holds the `axis`,
/// the whole `size` and the `parts`, as a `weft.shard` would.
inline constexpr llvm::StringLiteral shardedAttrName = "weft.sharded";

inline constexpr int64_t mostRanks = 4096;

/// Returns 0 for a function that sums over ranks, but does not say how many.
int64_t getShardCount(func::FuncOp function);
int64_t getStageCount(func::FuncOp function);

/// For each rank, the positions of an axis that it holds. All hold as many.
struct Partition {
  /// Stands for a position that is filled with zeros.
  static constexpr int64_t zero = -1;

  /// Returns nothing unless each rank has `count` positions below `size`.
  static std::optional<Partition> decode(ArrayAttr parts, int64_t count,
                                         int64_t size);
  ArrayAttr encode(MLIRContext *context) const;

  int64_t getLocalSize() const { return positions.front().size(); }

  std::vector<SmallVector<int64_t>> positions;
};

Partition getPartition(ShardOp op);
Partition getPartition(AllGatherOp op);

struct ShardedState {
  DictionaryAttr encode(MLIRContext *context) const;

  int64_t axis, size;
  Partition partition;
};
std::optional<ShardedState> getShardedState(BlockArgument input);

/// Reports an error for a function with stages, as those are placed last.
LogicalResult checkNotStaged(func::FuncOp function);

/// Replaces a `weft.autocast` or a `weft.stage` by its ops.
void inlineRegion(Operation *op);
/// Does so for all of them, which changes no value.
void inlineRegions(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_DIALECT_PLACEMENT_H
