//===- Checkpoint.h - The saved state of training -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A checkpoint is a safetensors file with a tensor for each state of a step.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_WEIGHTS_CHECKPOINT_H
#define WEFT_WEIGHTS_CHECKPOINT_H

#include "weft/Support/ElementTypes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {

inline constexpr int64_t checkpointVersion = 1;

struct StoredTensor {
  std::string name;
  const ElementTypeInfo *element;
  SmallVector<int64_t> shape;
  StringRef bytes;
};

struct Checkpoint {
  MappedFile file;
  std::vector<StoredTensor> tensors;
  /// Without this, weights that started equal were trained as one, under the
  /// name of the first.
  bool keepsTwinsApart = false;
};

Expected<Checkpoint> openCheckpoint(StringRef path);

/// Whatever happens, `path` holds either its old contents or all the new ones.
Error saveCheckpoint(StringRef path, ArrayRef<StoredTensor> tensors,
                     bool keepsTwinsApart);

} // namespace mlir::weft

#endif // WEFT_WEIGHTS_CHECKPOINT_H
