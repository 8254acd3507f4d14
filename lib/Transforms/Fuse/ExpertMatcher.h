//===- ExpertMatcher.h - What one expert computes ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_FUSE_EXPERTMATCHER_H
#define WEFT_LIB_TRANSFORMS_FUSE_EXPERTMATCHER_H

#include "weft/Analysis/Elements.h"

namespace mlir::weft {

/// A product with a weight, at an expert, a depth and a column.
struct ExpertProduct {
  Element weight, input;
  std::optional<Element> bias;
  SizeExpr depth, column;
  Operation *op;
};

/// The attributes of `weft.moe` that say how its products are joined.
struct Gating {
  bool operator==(const Gating &other) const {
    return std::tie(activation, slope, limit, shift, isLate) ==
           std::tie(other.activation, other.slope, other.limit, other.shift,
                    other.isLate);
  }

  Activation activation = Activation::Identity;
  double slope = 1, limit = HUGE_VAL, shift = 0;
  bool isLate = false;
};

struct Expert {
  ExpertProduct gate, down;
  std::optional<ExpertProduct> up;
  Gating gating;
};

/// Matches the two layers of an MLP, from one element of its result.
class ExpertMatcher {
public:
  ExpertMatcher(TensorBuilder &b, ElementTracer &tracer)
      : b(b), tracer(tracer) {}

  /// `column` is the variable for the element's place in its row.
  std::optional<ExpertProduct> matchProduct(const Element &element,
                                            const SizeExpr &column,
                                            StringRef depthName);
  /// Goes on from the last product.
  std::optional<Expert> matchExpert(const ExpertProduct &down);

  /// Returns the traced factors of a product of floats.
  SmallVector<Element> findFactors(const Element &element);

  /// Where the weights are gathered: the index, and the variable in its place.
  std::optional<Element> index;
  SizeExpr gathered;

private:
  /// `min(max(x, lowest), highest)`.
  struct Clamped {
    Element x;
    double lowest, highest;
  };
  Clamped peelClamps(const Element &element);
  std::optional<std::pair<Element, double>>
  peelConstant(const Element &element);
  std::optional<Element> matchWeight(Element element);
  std::optional<Element> takeActivation(SmallVectorImpl<Element> &factors,
                                        Gating &gating);

  TensorBuilder &b;
  ElementTracer &tracer;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_FUSE_EXPERTMATCHER_H
