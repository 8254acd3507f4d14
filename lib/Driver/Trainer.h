//===- Trainer.h - Running the steps of training --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_TRAINER_H
#define WEFT_LIB_DRIVER_TRAINER_H

#include "CompiledModel.h"
#include "RunOptions.h"

namespace mlir::weft {

/// Runs the steps that `options` ask for, and writes the last one's loss.
Error train(CompiledModel &model, Team &team, const RunOptions &options);

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_TRAINER_H
