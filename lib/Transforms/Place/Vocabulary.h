//===- Vocabulary.h - Splitting embeddings and heads ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_PLACE_VOCABULARY_H
#define WEFT_LIB_TRANSFORMS_PLACE_VOCABULARY_H

#include "weft/Transforms/GraphRewriter.h"

namespace mlir::weft {

/// Splits the embeddings of tokens, those that are added to them, and the
/// heads.
void shardVocabulary(GraphRewriter &rewriter, func::FuncOp function,
                     int64_t ranks);

/// Returns one number for each rank, as an i64 tensor of rank 0.
Value buildPerRank(TensorBuilder &b, ArrayRef<int64_t> numbers);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_PLACE_VOCABULARY_H
