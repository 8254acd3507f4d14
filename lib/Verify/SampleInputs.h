//===- SampleInputs.h - Makes up inputs for a model -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_VERIFY_SAMPLEINPUTS_H
#define WEFT_LIB_VERIFY_SAMPLEINPUTS_H

#include "weft/Run/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft {

struct SampleSizes {
  int64_t batch, length, cached;
};

/// Makes seeded inputs that a transformer would accept: ids within their
/// tables, positions that count on from the cache, masks with padding, and
/// sizes that satisfy the function's assumptions where they can be solved for.
std::vector<Tensor> makeSampleInputs(func::FuncOp function, SampleSizes sizes);

/// Returns the coarsest float type that the function computes with, or f32.
Type getCoarsestFloat(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_LIB_VERIFY_SAMPLEINPUTS_H
