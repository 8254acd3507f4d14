//===- Prompts.h - Prompts in and tokens out ------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_GENERATE_PROMPTS_H
#define WEFT_LIB_DRIVER_GENERATE_PROMPTS_H

#include "../CompiledModel.h"
#include "../RunOptions.h"

namespace mlir::weft {

/// Continues each prompt, streams the tokens to standard output, and tells
/// standard error the speed. Only the first rank reads and prints.
Error answerPrompts(CompiledModel &model, Team &team,
                    std::vector<Tensor> inputs, const RunOptions &options);

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_GENERATE_PROMPTS_H
