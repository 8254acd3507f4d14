//===- SharedState.h - Whole state and each rank's part -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_RANKS_SHAREDSTATE_H
#define WEFT_RUN_RANKS_SHAREDSTATE_H

#include "../CompiledModel.h"

namespace mlir::weft {

/// Cuts the state among `inputs`, which is given whole, down to this rank's.
Error takeOwnState(const CompiledModel &model, const Team &team,
                   MutableArrayRef<Tensor> inputs);

/// Returns on the first rank the outputs of the last run, with the state whole.
/// All ranks must call it, while the inputs of that run exist.
std::vector<Tensor> collectOutputs(const CompiledModel &model, Team &team);

} // namespace mlir::weft

#endif // WEFT_RUN_RANKS_SHAREDSTATE_H
