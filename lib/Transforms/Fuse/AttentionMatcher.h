//===- AttentionMatcher.h - What a softmax is part of ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_FUSE_ATTENTIONMATCHER_H
#define WEFT_LIB_TRANSFORMS_FUSE_ATTENTIONMATCHER_H

#include "weft/Analysis/Matchers.h"
#include "weft/Transforms/GraphRewriter.h"

namespace mlir::weft {

/// Adding a score to anything this low leaves it unchanged in f32.
inline bool absorbsScores(double fill) { return fill <= -1e30; }

/// A boolean tensor, and which of its values lets a score through.
struct Mask {
  Value condition;
  bool visibleIf;
  /// The shape of the scores where the mask met them.
  Shape shape;
};

/// `factor * values`, or 0 wherever one of `masks` hides the score.
struct Bias {
  /// Null for a bias of `factor` where `hiddenBy` hides, and 0 elsewhere.
  Value values;
  double factor = 1;
  SmallVector<Mask, 0> hiddenBy = {};
  SmallVector<Mask, 0> masks = {};
};

/// A tensor that multiplies or divides the scores, and is the same for all
/// keys.
struct QueryFactor {
  Value values;
  ScalarKind kind;
};

/// An attention in the terms of `weft.attention`. Its tensors still have the
/// shapes in which the source used them.
struct Attention {
  MatmulOp product, weighing;
  /// The scores, as [batch, heads, queries, keys].
  Shape shape;
  double scale = 1;
  SmallVector<QueryFactor> queryFactors;
  std::optional<double> softcap;
  SmallVector<Mask, 1> masks;
  double fill = -HUGE_VAL;
  SmallVector<Bias, 1> biases;
  /// What the sum of the biases is raised to, if it is lower.
  std::optional<double> lowestBias;
  Value sinks;
  bool hasNanGuard = false;
  /// Some mask replaces scores, and so hides them even if they are not finite.
  bool selects = false;
};

/// Respells the products around `softmax` that take several heads as one
/// matrix.
void unstackGroups(GraphRewriter &rewriter, SoftmaxOp softmax);

/// On failure `reason` says why, unless the softmax is nothing like attention.
std::optional<Attention> matchAttention(TensorBuilder &b, SoftmaxOp softmax,
                                        std::string &reason);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_FUSE_ATTENTIONMATCHER_H
