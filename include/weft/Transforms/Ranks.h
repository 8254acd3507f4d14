//===- Ranks.h - Sharded models, for other compilers ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_RANKS_H
#define WEFT_TRANSFORMS_RANKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Makes each `weft.all_gather` a plain concatenation of the ranks' parts, from
/// which the wanted positions are then taken.
void simplifyGathers(func::FuncOp function);

/// Makes each `weft.shard` take one position of a first axis, along which the
/// ranks' parts are stacked. A weight is stored so.
LogicalResult stackShards(func::FuncOp function);

/// Replaces each `weft.shard` by what the shard numbered `shard` takes, and
/// stores only that of a weight. The function then suits no other rank.
LogicalResult selectShard(func::FuncOp function, int64_t shard);

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_RANKS_H
