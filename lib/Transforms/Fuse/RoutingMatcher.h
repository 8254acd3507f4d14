//===- RoutingMatcher.h - Which tokens go to which experts ------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_FUSE_ROUTINGMATCHER_H
#define WEFT_LIB_TRANSFORMS_FUSE_ROUTINGMATCHER_H

#include "weft/Analysis/Elements.h"

namespace mlir::weft {

/// Tensors with an element for each token and slot, in that order.
struct Routing {
  bool operator==(const Routing &other) const {
    return indices == other.indices && shares == other.shares &&
           mapped == other.mapped;
  }

  Value indices, shares;
  SizeExpr slots;
  /// Ops of one tensor and constants, which are still to be applied to the
  /// shares.
  SmallVector<ElementwiseOp, 0> mapped = {};
};

/// The tokens of one expert, as a NonZero finds them.
struct RoutedRows {
  Value indices;
  SizeExpr expert, token, slot;
  /// The number of rows, which depends on the data.
  SizeExpr count;
};

/// Returns how many experts the `weft.top_k` that gives `indices` ranks.
SizeExpr countRanked(TensorBuilder &b, Value indices);

/// Matches the weight of `expert` for one of so many `tokens`, in a table that
/// has zeros for all experts but those that a `weft.top_k` chose.
std::optional<Routing> matchShareTable(TensorBuilder &b, ElementTracer &tracer,
                                       Element share, const SizeExpr &token,
                                       const SizeExpr &tokens,
                                       SizeExpr &expert);

/// Returns the flat position of the flag that `element` of a NonZero gives for
/// `row`, if the flags say which slots chose one expert. Then it sets `routed`.
std::optional<SizeExpr> matchRoutedRows(TensorBuilder &b, ElementTracer &tracer,
                                        const Element &element,
                                        const SizeExpr &row,
                                        std::optional<RoutedRows> &routed);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_FUSE_ROUTINGMATCHER_H
