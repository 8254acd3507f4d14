//===- Quantizer.h - Rounding a matrix of weights -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_QUANTIZER_H
#define WEFT_TRANSFORMS_QUANTIZER_H

#include "weft/Transforms/Compensation.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {

/// A [depth, columns] matrix within a weight or a constant, or a stack of
/// `count` such matrices.
struct StoredMatrix {
  /// Looks through a `weft.hadamard` along the depth, and then through
  /// transposes, slices, reshapes and widening.
  static std::optional<StoredMatrix> find(Value matrix, bool isTransposed);

  /// Equal matrices have equal keys.
  auto getKey() const {
    return std::tuple(data->getAttr("value").getAsOpaquePointer(), offset,
                      depth, columns, depthStride, columnStride, count,
                      stackStride, hadamardBlock);
  }

  int64_t countWeights() const { return count * depth * columns; }
  bool isSpread() const { return hadamardBlock > 1; }
  bool isFinite() const;

  Operation *data;
  /// These count elements.
  int64_t offset, depth, columns, depthStride, columnStride, count, stackStride;
  /// The block of the transform that is still to be applied.
  int64_t hadamardBlock;
};

/// The operands of a `weft.dequantize` that gives a [depth, columns] matrix.
struct QuantizedWeight {
  std::string values;
  std::vector<float> scales;
  /// `block` counts depths. Each column has scales of its own.
  int64_t bits, block;
  bool hasHalfScales = false;
  /// The sums of the squares of the errors, and of the weights.
  double error = 0, energy = 0;
};

/// Returns nothing if some weight is NaN or infinite.
std::optional<QuantizedWeight>
quantizeMatrix(const StoredMatrix &matrix, Scheme scheme,
               const Compensation *compensation = nullptr);

/// Quantises each matrix of a stack by itself, and puts them side by side.
/// Their rows must fill whole bytes.
std::optional<QuantizedWeight> quantizeStack(const StoredMatrix &stack,
                                             Scheme scheme);

inline constexpr int64_t int4Block = 32;

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_QUANTIZER_H
