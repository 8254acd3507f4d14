//===- Converter.h - Giving tensors another float type --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PRECISION_CONVERTER_H
#define WEFT_LIB_TRANSFORMS_PRECISION_CONVERTER_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// Converts each tensor to each type once. Weights and constants are narrowed
/// now, so that only the narrow bytes are stored.
class Converter {
public:
  Converter(MLIRContext *context, bool keepsWeights)
      : builder(context), keepsWeights(keepsWeights) {}

  Value convert(Value value, Type element);

private:
  Value convertStored(Operation *op, RankedTensorType type);
  Value build(Value value, RankedTensorType type);

  OpBuilder builder;
  bool keepsWeights;
  DenseMap<std::pair<Value, Type>, Value> converted;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PRECISION_CONVERTER_H
