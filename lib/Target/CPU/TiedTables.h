//===- TiedTables.h - Embeddings that a product packs too -------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_TIEDTABLES_H
#define WEFT_LIB_TARGET_CPU_TIEDTABLES_H

#include "Packing.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::weft::cpu {

/// Returns text that equal stored matrices share, even in different stages, or
/// nothing for one that is computed.
std::string getIdentity(const WeightSource &source);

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

#endif // WEFT_LIB_TARGET_CPU_TIEDTABLES_H
