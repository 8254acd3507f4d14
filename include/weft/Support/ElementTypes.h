//===- ElementTypes.h - How file formats name element types ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_ELEMENTTYPES_H
#define WEFT_SUPPORT_ELEMENTTYPES_H

#include "mlir/IR/Types.h"

namespace mlir::weft {

struct ElementTypeInfo {
  /// The number in ONNX's `TensorProto.DataType`, which compiled models use
  /// too.
  int code;
  /// NumPy's name, for messages.
  StringRef name;
  StringRef safetensorsName;
  /// The kind and size in a .npy header, or empty if NumPy lacks the type.
  StringRef npyName;
  unsigned bytes;
  Type (*getType)(MLIRContext *);
  /// ONNX files pack elements of fewer bits than a byte.
  unsigned packedBits = 0;
};

ArrayRef<ElementTypeInfo> getElementTypes();
/// Returns null for a code that Weft does not compute with.
const ElementTypeInfo *findElementType(int code);
/// `type` must be one that the dialect allows.
const ElementTypeInfo &getElementTypeInfo(Type type);

} // namespace mlir::weft

#endif // WEFT_SUPPORT_ELEMENTTYPES_H
