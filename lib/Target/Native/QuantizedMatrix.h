//===- QuantizedMatrix.h - Weights that kernels read unexpanded -*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_QUANTIZEDMATRIX_H
#define WEFT_LIB_TARGET_NATIVE_QUANTIZEDMATRIX_H

#include "WeightSource.h"
#include "weft/Dialect/Placement.h"
#include "weft/Exec/Lowering.h"
#include "weft/Runtime/Quantized.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft::native {

/// A `weft.dequantize`, or a shard of one, as a [depth, columns] matrix that
/// the kernels can read without unpacking it first.
class QuantizedMatrix {
public:
  static std::optional<QuantizedMatrix> match(const WeightSource &source);

  /// Matches a [experts, depth, columns] stack, as one matrix with the experts
  /// side by side or as one for each. Returns none if it is no such thing.
  static SmallVector<QuantizedMatrix, 1> matchStack(Value stack);

  /// Returns an `exec.pack` that a `QuantizedReader` can read.
  Value pack(exec::Lowering &lowering, StringRef layoutName,
             ArrayRef<NamedAttribute> more, int64_t bytes) const;

  int64_t getDepth() const { return positions[0].front().size(); }
  int64_t getColumns() const { return positions[1].front().size(); }

  runtime::QuantizedLayout layout;

private:
  friend class QuantizedReader;

  void setPositions(int64_t depth, int64_t columns);
  bool chooseBlock();
  static std::optional<QuantizedMatrix> matchSideBySide(Value stack);
  bool selectColumns(ArrayRef<int64_t> columns);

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
};

/// Reads such a matrix by depth and column, with integers made unsigned.
class QuantizedReader {
public:
  QuantizedReader(exec::PackOp op, int64_t shard);
  QuantizedReader(const QuantizedReader &) = delete;
  ~QuantizedReader();

  const runtime::QuantizedLayout &getLayout() const { return matrix.layout; }

  uint8_t getValue(int64_t depth, int64_t column) const {
    return readField(start, locate(depth, column, rowFields), bits) ^ sign;
  }
  float getScale(int64_t depth, int64_t column) const {
    return readForBlock(operands[1], depth, column);
  }
  float getZeroPoint(int64_t depth, int64_t column) const {
    return readForBlock(operands[2], depth, column) + sign;
  }

  /// What the shard holds. Either may have `Partition::zero`.
  ArrayRef<int64_t> depths, columns;

private:
  struct Operand {
    MappedFile bytes;
    RankedTensorType type;
  };

  int64_t locate(int64_t depth, int64_t column, int64_t rowLength) const {
    return matrix.isTransposed ? column * rowLength + depth
                               : depth * rowLength + column;
  }
  float readForBlock(const Operand &operand, int64_t depth,
                     int64_t column) const;

  QuantizedMatrix matrix;
  SmallVector<Operand> operands;
  int bits, sign;
  const char *start;
  int64_t rowFields;
};

/// Returns each `weft.dequantize` that something other than a kernel reads.
DenseSet<Operation *> findUnpacked(func::FuncOp function);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_QUANTIZEDMATRIX_H
