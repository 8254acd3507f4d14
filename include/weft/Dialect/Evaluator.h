//===- Evaluator.h - Computes small tensors at compile time ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_EVALUATOR_H
#define WEFT_DIALECT_EVALUATOR_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// An element that is known at compile time. Integers and booleans may be
/// expressions over sizes.
struct Number {
  SizeExpr integer = 0;
  double real = 0;
};

struct KnownTensor {
  RankedTensorType type;
  std::vector<Number> elements;

  bool isConstant() const;
  /// Returns the elements if they are constant integers.
  std::optional<SmallVector<int64_t>> getIntegers() const;
  /// Returns a constant element, whatever its type.
  double getNumber(size_t index) const;
  /// Requires `isConstant`.
  DenseElementsAttr getAttr() const;
};

/// Evaluates the ops that define a tensor. This is how shape arithmetic leaves
/// the tensors, and how passes read constants however they are spelt.
///
/// Results are remembered, so the IR must not be rewritten meanwhile.
class Evaluator {
public:
  /// Gives up on tensors of more than `limit` elements, and on formulas that
  /// could wrap around. A caller that `wantsSizes` accepts more formulas, as a
  /// model computes its sizes in a type that holds them.
  Evaluator(TensorBuilder &b, int64_t limit, bool wantsSizes = false)
      : b(b), limit(limit), wantsSizes(wantsSizes) {}

  /// Returns null if `tensor` depends on data or is too large.
  const KnownTensor *evaluate(Value tensor);

private:
  std::optional<KnownTensor> compute(Operation *op);

  TensorBuilder &b;
  int64_t limit;
  bool wantsSizes;
  DenseMap<Value, std::unique_ptr<KnownTensor>> known;
};

/// Returns true if `size` fits the integer type `element` while no symbol is
/// above `largest`.
bool fitsType(const SizeExpr &size, Type element, double largest);

/// Applies the scalar function of `op` to numbers such as `getSplat` gives,
/// rounding as its result type does.
std::optional<double> evaluateScalar(ElementwiseOp op,
                                     ArrayRef<double> operands);

/// Reads an element of the given type from a weight's bytes.
Number readNumber(const char *bytes, Type element);

/// Returns the one value of all elements of `tensor`, looking through layout
/// ops. It is exact for floats, and for integers below 2^53.
std::optional<double> getSplat(Value tensor);

} // namespace mlir::weft

#endif // WEFT_DIALECT_EVALUATOR_H
