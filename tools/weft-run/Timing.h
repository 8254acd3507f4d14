//===- Timing.h - What weft-run --repeat measures -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_WEFT_RUN_TIMING_H
#define WEFT_TOOLS_WEFT_RUN_TIMING_H

#include "weft/Run/CompiledModel.h"

namespace mlir::weft {

/// Runs the model `repeat` times on all ranks. The first prints a line of JSON.
Error printTimes(CompiledModel &model, Team &team,
                 MutableArrayRef<Tensor> inputs, unsigned repeat);

} // namespace mlir::weft

#endif // WEFT_TOOLS_WEFT_RUN_TIMING_H
