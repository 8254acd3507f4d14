//===- Sketch.h - What a report shows of a model --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_REPORT_SKETCH_H
#define WEFT_LIB_REPORT_SKETCH_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace mlir::weft {

/// Adds the model's interface, its weights and products by type, its number of
/// shards, and the graph of one layer.
void addSketch(ModuleOp module, llvm::json::Object &description);

} // namespace mlir::weft

#endif // WEFT_LIB_REPORT_SKETCH_H
