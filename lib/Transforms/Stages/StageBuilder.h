//===- StageBuilder.h - Moving work into weft.stage ops -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_STAGES_STAGEBUILDER_H
#define WEFT_LIB_TRANSFORMS_STAGES_STAGEBUILDER_H

#include "weft/Analysis/WorkGraph.h"

namespace mlir::weft {

/// Consecutive work on one stage.
struct Span {
  int64_t stage;
  size_t begin, end;
};

/// Leaves in the function a `weft.stage` for each span, and the checks of its
/// inputs. `graph` is not valid afterwards.
void buildStages(func::FuncOp function, const WorkGraph &graph,
                 ArrayRef<Span> spans);

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_STAGES_STAGEBUILDER_H
