//===- KeptNodes.h - What ONNX output leaves as it is -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_COMPILER_KEPTNODES_H
#define WEFT_LIB_COMPILER_KEPTNODES_H

#include "weft/Target/ONNX/Export.h"
#include "weft/Transforms/Pipeline.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::weft {

/// Maps the name of each node that repeats an earlier one to that one's name.
llvm::StringMap<StringRef> findTwins(func::FuncOp function);

struct KeptNodes {
  llvm::StringSet<> names;
  /// Whether any op takes the place of several nodes.
  bool fusesOthers = false;
};

/// Finds those of the `candidates` whose expansions in `source` stay whole
/// under fusion, and which no flag needs to look into.
KeptNodes findUnimprovedNodes(ModuleOp source,
                              const llvm::StringSet<> &candidates,
                              const llvm::StringMap<StringRef> &twins,
                              const PipelineOptions &options,
                              OnnxTarget target);

/// Returns true if the passes would fuse nothing in `module`, and leave more
/// nodes than its source has. `whole` is that source with all its nodes kept.
bool gainsNothing(ModuleOp module, ModuleOp whole,
                  const PipelineOptions &options,
                  const ExportOptions &exporting);

/// Returns true if the flags ask for another graph than the source's.
bool changesGraph(const PipelineOptions &options);

} // namespace mlir::weft

#endif // WEFT_LIB_COMPILER_KEPTNODES_H
