//===- Prompts.h - Prompts in and tokens out ------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_WEFT_RUN_PROMPTS_H
#define WEFT_TOOLS_WEFT_RUN_PROMPTS_H

#include "RunOptions.h"
#include "weft/Run/CompiledModel.h"

namespace mlir::weft {

/// Returns true if `prompt` is valid, and has more than one row.
bool hasSeveralRows(StringRef prompt);

/// Continues each prompt, streams the tokens to standard output, and tells
/// standard error the speed. Only the first rank reads and prints.
Error answerPrompts(CompiledModel &model, Team &team,
                    std::vector<Tensor> inputs, const RunOptions &options);

} // namespace mlir::weft

#endif // WEFT_TOOLS_WEFT_RUN_PROMPTS_H
