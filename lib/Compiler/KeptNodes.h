//===- KeptNodes.h - What ONNX output leaves as it is -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_COMPILER_KEPTNODES_H
#define WEFT_LIB_COMPILER_KEPTNODES_H

#include "weft/Transforms/Pipeline.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::weft {

/// Maps the name of each node that repeats an earlier one to that one's name.
llvm::StringMap<StringRef> findTwins(func::FuncOp function);

/// Returns those of the `candidates` whose expansions in `source` stay whole
/// under fusion, and which no flag needs to look into.
llvm::StringSet<> findUnimprovedNodes(ModuleOp source,
                                      const llvm::StringSet<> &candidates,
                                      const llvm::StringMap<StringRef> &twins,
                                      const PipelineOptions &options);

} // namespace mlir::weft

#endif // WEFT_LIB_COMPILER_KEPTNODES_H
