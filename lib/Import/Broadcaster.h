//===- Broadcaster.h - ONNX's broadcasting of dynamic sizes ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_BROADCASTER_H
#define WEFT_LIB_IMPORT_BROADCASTER_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// In ONNX a dynamic size that meets another is equal to it, or is 1 and
/// repeats. The dialect repeats only static sizes of 1, so each meeting is
/// settled here. Sizes are assumed equal where the model suggests so: they have
/// one label, or are computed from the inputs' sizes. Otherwise the tensor is
/// stretched by a gather, which serves both cases.
class Broadcaster {
public:
  /// Without `assumes`, only sizes of one label are taken to be equal.
  Broadcaster(TensorBuilder &b, bool assumes) : b(b), assumes(assumes) {}

  /// Returns tensors whose sizes, other than the last `spared`, are pairwise
  /// equal or statically 1.
  SmallVector<Value> align(ArrayRef<Value> tensors, int64_t spared = 0);

  /// Aligns `tensor` with `target`, apart from the last `spared` axes of both.
  Value follow(Value tensor, ArrayRef<SizeExpr> target, int64_t spared);

  /// Broadcasts as ONNX's Expand does.
  Value expand(Value tensor, ArrayRef<SizeExpr> shape);

  /// Assumes equal the symbols that only one side has and that share a label.
  void matchLabels(const SizeExpr &lhs, const SizeExpr &rhs);

  /// Notes that a mask is cut to `keys`. Layers that cut one mask to caches of
  /// one label are assumed to have equally long ones.
  void matchCuts(Value mask, const SizeExpr &keys) {
    matchLabels(keys, cuts.try_emplace(mask, keys).first->second);
  }

private:
  /// `mayLead` says whether a shape that varies along the most axes is taken
  /// to have no dynamic size of 1 that repeats.
  Shape meet(ArrayRef<Shape> shapes, bool mayLead);
  /// Takes `size` for an earlier one of its label that met the same `partner`.
  SizeExpr joinWithTwin(const SizeExpr &size, const SizeExpr &partner);

  bool shouldAssumeEqual(const SizeExpr &lhs, const SizeExpr &rhs);

  TensorBuilder &b;
  bool assumes;
  DenseMap<Value, SizeExpr> cuts;
  /// Sizes that have been stretched, with what they were stretched to.
  std::vector<std::pair<SizeExpr, SizeExpr>> stretches;
};

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_BROADCASTER_H
