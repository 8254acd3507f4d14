//===- Trainer.h - Running the steps of training --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_TRAINER_H
#define WEFT_RUN_TRAINER_H

#include "CompiledModel.h"

namespace mlir::weft {

struct TrainingOptions {
  /// Each folder in `inputs` is a batch. `outputs` gets the last loss.
  std::string inputs, outputs;
  std::string checkpoint, resume;
  unsigned steps = 1, checkpointEvery = 0;
  bool replaceCheckpoint = false;
  /// By default that of the run that is resumed, or 0.
  std::optional<uint64_t> seed;
  /// Is called with the inputs of the last step, once that is saved.
  std::function<Error(MutableArrayRef<Tensor>)> afterLastStep;
};

/// Runs the steps, and tells `log` of each.
Error train(CompiledModel &model, Team &team, const TrainingOptions &options,
            raw_ostream &log);

} // namespace mlir::weft

#endif // WEFT_RUN_TRAINER_H
