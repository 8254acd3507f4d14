//===- WeightSource.h - Where a product's weight is stored ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_WEIGHTSOURCE_H
#define WEFT_LIB_TARGET_CPU_WEIGHTSOURCE_H

#include "weft/Dialect/Ops.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::weft::cpu {

/// A weight as some columns of a stored matrix, which may be narrower.
struct WeightSource {
  Value matrix;
  /// The matrix is [columns, depth].
  bool isTransposed;
  /// Null for 0. Only a loop's slices start elsewhere: they share one packing.
  Value firstColumn;
};

/// `op` is a linear or a head.
WeightSource findProductSource(Operation *op);
/// The table's rows count as columns, as they do in a tied head.
WeightSource findWeightSource(EmbeddingOp op);

/// Returns text that equal stored matrices share, even in different stages, or
/// nothing for one that is computed.
std::string getIdentity(const WeightSource &source);

/// Returns true if `value` is a weight or a constant, dequantised or not, or a
/// shard of one.
bool isStored(Value value);

/// Returns true if `op`, a linear or a head, multiplies bf16 with stored bf16
/// and can take them two at a time.
bool canMultiplyPairs(Operation *op);

/// The tables that some product of a model packs. An embedding reads them
/// there, so that they are stored once.
class TiedTables {
public:
  explicit TiedTables(ArrayRef<func::FuncOp> functions);

  bool contains(EmbeddingOp op) const {
    return tables.contains(getIdentity(findWeightSource(op)));
  }
  bool canBeInPairs(EmbeddingOp op) const {
    return tables.lookup(getIdentity(findWeightSource(op)));
  }

private:
  llvm::StringMap<bool> tables;
};

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_WEIGHTSOURCE_H
