//===- Quantization.h - Shared by quantised operators ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_RULES_QUANTIZATION_H
#define WEFT_LIB_IMPORT_RULES_QUANTIZATION_H

#include "../GraphImporter.h"
#include "weft/Dialect/Quantization.h"

namespace mlir::weft {

/// How numbers are mapped to a narrow type.
struct Quantization {
  /// The zero point may be null.
  Value scale, zero;
  /// Where there are several scales: their axis, and how many positions of it
  /// share one, or 0 if they form a vector.
  int64_t axis = -1, block = 0;
};

/// Gives the type of the scale unless `element` names another. A matrix of
/// weights becomes a `weft.dequantize`.
Value dequantize(Node &node, Value x, Quantization how, Type element = nullptr);
/// Gives the type of the zero point, or else `element`, or else `ui8`.
Value quantize(Node &node, Value x, Quantization how, Type element = nullptr);

/// Maps the range of `x`, with 0, to that of `ui8`.
Quantization measureRange(TensorBuilder &b, Value x);

/// Multiplies integers less their zero points, which may be null. The result is
/// f32 if `mayRound`, and else i32.
Value multiplyIntegers(Node &node, Value lhs, Value lhsZero, Value rhs,
                       Value rhsZero, bool mayRound);
/// Multiplies them, and scales the sums.
Value multiplyScaled(Node &node, Value lhs, Quantization left, Value rhs,
                     Quantization right);
/// Imports `node` as the operator `name`, wherever `channels_last` has the
/// channels of the first of its `inputs`.
LogicalResult importChannelsFirst(Node &node, StringRef name,
                                  ArrayRef<Value> inputs);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_RULES_QUANTIZATION_H
