//===- Extract.h - Cuts a subgraph out of a function ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_EXTRACT_H
#define WEFT_TRANSFORMS_EXTRACT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::weft {

struct NamedTensor {
  std::string name;
  Value value;
};

/// Makes `inputs` arguments of `function` and `outputs` its results. Of its own
/// arguments, those stay that the outputs still need. All the tensors must be
/// in the function's own block; without `outputs` the results stay.
LogicalResult extractSubgraph(func::FuncOp function,
                              ArrayRef<NamedTensor> inputs,
                              ArrayRef<NamedTensor> outputs);

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_EXTRACT_H
