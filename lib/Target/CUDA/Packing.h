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

/// Records of floats, records with scales, and constants one after another.
inline constexpr llvm::StringLiteral recordsLayout = "records",
                                     quantizedLayout = "quantized",
                                     joinedLayout = "joined";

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

/// Joins stored buffers when the model is compiled.
Value join(exec::Lowering &l, ValueRange buffers);

/// Writes one rank's bytes of what those have made.
void writePacked(exec::PackOp op, int64_t shard, raw_ostream &stream);

} // namespace mlir::weft::cuda

#endif // WEFT_LIB_TARGET_CUDA_PACKING_H
