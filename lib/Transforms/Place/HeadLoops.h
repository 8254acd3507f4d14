//===- HeadLoops.h - The loops of a chunked head --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_HEADLOOPS_H
#define WEFT_LIB_TRANSFORMS_PLACE_HEADLOOPS_H

#include "LogitUses.h"

namespace mlir::weft {

/// How much of the logits exists at a time.
struct TileSize {
  int64_t rows, columns;
};

/// Returns the result of `head`, computed `columns` at a time.
Value buildWholeLogits(TensorBuilder &b, LMHeadOp head, int64_t columns);

/// Returns the op that joins the ranks' parts of the logits, if each has the
/// next tokens and then only padding.
AllGatherOp findVocabularyGather(LMHeadOp head);

/// Summarises the logits of `head` tile by tile, and then across the ranks.
LogitSummary buildSummary(TensorBuilder &b, LMHeadOp head,
                          const LogitUses &uses, TileSize tile);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_HEADLOOPS_H
