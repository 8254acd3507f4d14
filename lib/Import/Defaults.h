//===- Defaults.h - Initializers that are also inputs -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_DEFAULTS_H
#define WEFT_LIB_IMPORT_DEFAULTS_H

#include "weft/Import/Import.h"
#include "llvm/ADT/StringMap.h"

namespace onnx {
class ModelProto;
} // namespace onnx

namespace mlir::weft {

struct ListedInitializers {
  /// Those that are the defaults of optional inputs.
  llvm::StringMap<const onnx::TensorProto *> defaults;
  /// Those that are taken for weights.
  SmallVector<std::string> fixed;
};

ListedInitializers sortListedInitializers(const onnx::ModelProto &model,
                                          const ImportOptions &options);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_DEFAULTS_H
