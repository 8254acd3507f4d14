//===- QuantizedMatrix.h - Packing of narrow weights ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_QUANTIZEDMATRIX_H
#define WEFT_LIB_TARGET_CPU_QUANTIZEDMATRIX_H

#include "Packing.h"
#include "WeightSource.h"
#include "weft/Dialect/Placement.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft::cpu {

/// A `weft.dequantize`, or a shard of one, as a [depth, columns] matrix that
/// the kernels can read without unpacking it first.
class QuantizedMatrix {
public:
  static std::optional<QuantizedMatrix> match(const WeightSource &source);

  /// Returns true if it can be multiplied with the integers of `input`.
  bool suits(FakeQuantizeOp input) const;
  PackedWeight pack(exec::Lowering &lowering, VectorUnit unit) const;
  /// Writes one rank's bytes of what that has made.
  static void write(exec::PackOp op, int64_t shard, raw_ostream &stream);

  int64_t getDepth() const { return positions[0].front().size(); }
  int64_t getColumns() const { return positions[1].front().size(); }

private:
  class Reader;

  void setPositions(int64_t depth, int64_t columns);
  bool chooseBlock();
  void writePanel(const Reader &reader, ArrayRef<int64_t> depths,
                  ArrayRef<int64_t> columns, int64_t width,
                  raw_ostream &stream) const;

  /// The op's own axes are the other way round.
  bool isTransposed;
  /// Along the depth and the columns, what each shard takes. An axis that is
  /// not cut has one entry.
  std::vector<SmallVector<int64_t>> positions[2];
  /// The axis that shards cut, or `noAxis`, and what each takes of it.
  int64_t cutAxis = noAxis;
  ArrayAttr parts;
  int64_t wholeSizes[2];
  /// The op's values, scales and perhaps zero points.
  SmallVector<Value, 3> operands;
  int64_t sourceBlock[2];
  runtime::QuantizedLayout layout;
};

/// Returns true if nothing but the kernels reads the result of `op`.
bool staysPacked(DequantizeOp op);
bool staysRounded(FakeQuantizeOp op);

/// Returns how many activations share a scale in the kernels.
int64_t getRoundingBlock(FakeQuantizeOp op);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_QUANTIZEDMATRIX_H
