//===- Packing.h - Weights as the kernels read them -------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CUDA_PACKING_H
#define WEFT_LIB_TARGET_CUDA_PACKING_H

#include "../Native/WeightSource.h"
#include "Arguments.h"

namespace mlir::weft::cuda {

/// Records of floats, and records with scales.
inline constexpr llvm::StringLiteral recordsLayout = "records",
                                     quantizedLayout = "quantized";

/// As `Packed` in weft/Runtime/CUDA.h says.
struct RecordFormat {
  abi::Element type = {}, scaleType = {};
  int64_t bits = 0, block = 0, scalesAt = 0, zerosAt = 0, zero = 0;

  bool operator==(const RecordFormat &other) const {
    return std::memcmp(this, &other, sizeof(other)) == 0;
  }
};

struct PackedMatrix {
  Value buffer;
  SizeExpr firstColumn, columns, depth, recordBytes;
  RecordFormat format;

  void describe(abi::Packed<Symbolic> &fields) const;
  /// Returns it as [depth, columns], if it holds plain floats of that type.
  std::optional<exec::View> viewAs(Type element) const;
};

/// Returns the parts of a linear's weight along its columns, or an embedding's
/// table.
SmallVector<native::WeightSource> findSources(Operation *op);

/// Returns nothing unless all parts lie among the constants, in one format.
std::optional<PackedMatrix> packStored(exec::Lowering &l,
                                       ArrayRef<native::WeightSource> parts,
                                       bool narrowsExactly);

/// Copies a [depth, columns] matrix into records when the model runs.
PackedMatrix packComputed(exec::Lowering &l, const exec::View &matrix);

/// Packs a [experts, depth, columns] stack with the experts side by side, when
/// the model is compiled if it can.
PackedMatrix packStack(exec::Lowering &l, Value stack, bool narrowsExactly);

/// Writes one rank's bytes of what those have made.
void writePacked(exec::PackOp op, int64_t shard, raw_ostream &stream);

} // namespace mlir::weft::cuda

#endif // WEFT_LIB_TARGET_CUDA_PACKING_H
