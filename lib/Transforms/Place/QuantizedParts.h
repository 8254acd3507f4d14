//===- QuantizedParts.h - Ranks' parts of a quantised weight ----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_QUANTIZEDPARTS_H
#define WEFT_LIB_TRANSFORMS_PLACE_QUANTIZEDPARTS_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// Stores `bytes`, which hold for each rank a tensor of that type, and returns
/// the present rank's. `source`, if any, gives the name. Returns null after an
/// error.
using StoreParts = function_ref<Value(WeightOp source, RankedTensorType type,
                                      StringRef bytes)>;

/// Returns what `op` gives as a `weft.dequantize` of only these `parts`, or
/// null if it reads no stored quantised weight.
Value cutQuantized(TensorBuilder &b, ShardOp op,
                   ArrayRef<SmallVector<int64_t>> parts, StoreParts store);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_QUANTIZEDPARTS_H
