//===- WeightSource.h - Where a product's weight is stored ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_WEIGHTSOURCE_H
#define WEFT_LIB_TARGET_NATIVE_WEIGHTSOURCE_H

#include "weft/Exec/Lowering.h"
#include "weft/Exec/Ops.h"

namespace mlir::weft::native {

/// A weight as some columns of a stored matrix, which may be narrower.
struct WeightSource {
  Value matrix;
  /// The matrix is [columns, depth].
  bool isTransposed;
  /// Null for 0. Only a loop's slices start elsewhere: they share one packing.
  Value firstColumn;
};

/// Looks through widening casts, transposes and a loop's slice.
WeightSource traceWeight(Value weight, bool isTransposed);
/// `op` is a linear or a head.
WeightSource findProductSource(Operation *op);
/// The table's rows count as columns, as they do in a tied head.
WeightSource findWeightSource(EmbeddingOp op);

/// Returns true if `value` is a weight or a constant, dequantised or not, or a
/// shard of one.
bool isStored(Value value);

/// Returns true if it is stored, or a view of what is.
bool isViewOfStored(Value value);

/// Returns true if a constant of f32 loses nothing in bf16.
bool isExactInBF16(Value buffer);

/// The layout of constants that lie one after another.
inline constexpr llvm::StringLiteral joinedConstants = "joined";
/// Joins stored buffers when the model is compiled.
Value join(exec::Lowering &lowering, ValueRange buffers);
/// Writes one rank's bytes of that, with `target` for the parts that it packs.
void writeJoined(exec::PackOp op, int64_t shard, raw_ostream &stream,
                 const exec::Target &target);

/// The parameters of an `exec.pack` are numbers by name.
NamedAttribute makeParameter(MLIRContext *context, StringRef name,
                             int64_t value);
int64_t getParameter(exec::PackOp op, StringRef name);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_WEIGHTSOURCE_H
