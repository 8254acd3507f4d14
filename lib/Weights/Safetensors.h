//===- Safetensors.h - The safetensors format -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_WEIGHTS_SAFETENSORS_H
#define WEFT_LIB_WEIGHTS_SAFETENSORS_H

#include "weft/Weights/Checkpoint.h"
#include "llvm/Support/JSON.h"

namespace mlir::weft {

/// Errors complete a sentence about the file.
struct Safetensors {
  static Expected<Safetensors> open(StringRef path);

  std::optional<StringRef> getMetadata(StringRef key) const;
  SmallVector<StringRef> getNames() const;
  Expected<StoredTensor> find(StringRef name) const;

  MappedFile file;
  llvm::json::Object header;
  StringRef data;
};

void printSafetensors(SmallVector<StoredTensor, 0> tensors,
                      llvm::json::Object metadata, raw_ostream &stream);

} // namespace mlir::weft

#endif // WEFT_LIB_WEIGHTS_SAFETENSORS_H
