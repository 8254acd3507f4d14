//===- Source.h - An op, as an import rule sees it --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_STABLEHLO_SOURCE_H
#define WEFT_LIB_STABLEHLO_SOURCE_H

#include "weft/Dialect/Evaluator.h"

namespace mlir::weft::hlo {

using Axes = SmallVector<int64_t>;

/// Reads tensors of integers as sizes. Those that depend on data get a symbol
/// for each element that is not computed from others.
class SizeReader {
public:
  explicit SizeReader(TensorBuilder &b)
      : evaluator(b, /*limit=*/256, /*wantsSizes=*/true), b(b) {}

  /// `tensor` must have a static shape.
  Shape read(Value tensor, int depth = 16);

  Evaluator evaluator;

private:
  std::optional<Shape> readFormula(Operation *op, int depth);

  TensorBuilder &b;
  DenseMap<Value, Shape> known;
};

/// No verifier has seen the op. So the readers of attributes check them, and
/// remember in `isOdd` if one is missing or unsuitable.
struct Source {
  /// Returns the type that the result is declared with.
  RankedTensorType getType() const { return typeOf(op->getResult(0)); }
  Type getElement() const { return getType().getElementType(); }

  Attribute get(StringRef name) const;
  /// Returns an attribute as it is printed, or a string's contents.
  std::string getText(StringRef name) const;
  /// Returns the `GE` of `#stablehlo<comparison_direction GE>`.
  std::string getCase(StringRef name) const;
  /// `name` may be "attribute.field". What is absent is an empty list.
  SmallVector<int64_t> getInts(StringRef name);
  /// What is absent is `count` times `fallback`.
  SmallVector<int64_t> getInts(StringRef name, size_t count,
                               std::optional<int64_t> fallback);
  /// Returns distinct axes of a tensor of that rank.
  Axes getAxes(StringRef name, int64_t rank);
  int64_t getAxis(StringRef name, int64_t rank);

  /// Returns the `count` integers of a tensor as sizes.
  Shape getSizes(Value tensor, size_t count);
  /// Returns the declared shape, which must be static.
  Shape getStaticShape();

  /// Returns true, and remembers it, unless the condition holds and all that
  /// has been read is in order.
  bool lacks(bool holds = true) { return isOdd |= !holds; }

  Operation *op;
  /// What the operands have become.
  SmallVector<Value> inputs;
  TensorBuilder &b;
  SizeReader &sizes;
  /// Imports a region on other values. Returns nothing if that fails.
  function_ref<SmallVector<Value>(Region &, ValueRange)> apply;
  bool isOdd = false;
};

/// A rule that gives null leaves the op unknown.
struct Rule {
  /// At least so many operands are needed.
  size_t operands;
  Value (*build)(Source &);
};
using Rules = llvm::StringMap<Rule>;

void addElementwiseRules(Rules &rules);
void addLayoutRules(Rules &rules);
void addIndexingRules(Rules &rules);
void addSumRules(Rules &rules);

/// These have several results.
SmallVector<Value> importArgMax(Source &source);
SmallVector<Value> importTopK(Source &source, const SizeExpr &count);

/// Returns what a region of two scalars does, if it is one plain op.
std::optional<Combiner> matchCombiner(Region &region);

/// Pads one axis as `stablehlo.pad` does.
Value pad(TensorBuilder &b, Value input, Value fill, int64_t axis,
          const SizeExpr &low, const SizeExpr &high, int64_t interior = 0);

/// Returns the axes below `rank` that are in neither list.
Axes getOtherAxes(int64_t rank, ArrayRef<int64_t> taken,
                  ArrayRef<int64_t> alsoTaken = {});

} // namespace mlir::weft::hlo

#endif // WEFT_LIB_STABLEHLO_SOURCE_H
