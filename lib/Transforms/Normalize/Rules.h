//===- Rules.h - The rules of --weft-normalize ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_NORMALIZE_RULES_H
#define WEFT_LIB_TRANSFORMS_NORMALIZE_RULES_H

#include "weft/Analysis/Matchers.h"

namespace mlir::weft {

/// A rule returns a simpler spelling of the op's result, or null without having
/// created anything.
template <typename OpType>
void addRule(RewritePatternSet &patterns, SizeAnalysis &sizes,
             Value (*rule)(TensorBuilder &, OpType)) {
  using Base = std::conditional_t<std::is_same_v<OpType, ElementwiseOp>,
                                  OpInterfaceRewritePattern<OpType>,
                                  OpRewritePattern<OpType>>;
  struct Pattern : Base {
    Pattern(MLIRContext *context, SizeAnalysis &sizes,
            Value (*rule)(TensorBuilder &, OpType))
        : Base(context), sizes(sizes), rule(rule) {}

    LogicalResult matchAndRewrite(OpType op,
                                  PatternRewriter &rewriter) const override {
      TensorBuilder b(rewriter, sizes, op->getLoc());
      Value simpler = rule(b, op);
      if (!simpler)
        return failure();
      rewriter.replaceOp(op, b.conform(simpler, op->getResult(0).getType()));
      return success();
    }

    SizeAnalysis &sizes;
    Value (*rule)(TensorBuilder &, OpType);
  };
  patterns.add<Pattern>(patterns.getContext(), sizes, rule);
}

void addArithmeticRules(RewritePatternSet &patterns, SizeAnalysis &sizes);
void addChoiceRules(RewritePatternSet &patterns, SizeAnalysis &sizes);
void addLayoutRules(RewritePatternSet &patterns, SizeAnalysis &sizes);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_NORMALIZE_RULES_H
