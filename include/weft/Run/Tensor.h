//===- Tensor.h - Tensors on the host, and their files --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_TENSOR_H
#define WEFT_RUN_TENSOR_H

#include "weft/Support/ElementTypes.h"
#include "weft/Support/OutputFiles.h"

namespace mlir::weft {

/// A dense row-major tensor that owns its elements.
struct Tensor {
  std::string name;
  const ElementTypeInfo *element = nullptr;
  SmallVector<int64_t> shape;
  std::string bytes;
  /// A state that a model has taken to its device. It has no `bytes` then.
  bool isOnDevice = false;

  int64_t getCount() const { return bytes.size() / element->bytes; }

  static Tensor getZeros(StringRef name, const ElementTypeInfo &element,
                         ArrayRef<int64_t> shape);
  /// Cuts each axis off at its end, or fills it up with zeros.
  Tensor resize(ArrayRef<int64_t> sizes) const;
  /// Reverses the order of the axes.
  Tensor transpose() const;
};

/// Returns text such as "float32[2, ?]", where negative sizes are dynamic.
std::string describeTensorType(const ElementTypeInfo &element,
                               ArrayRef<int64_t> shape);

enum class TensorFormat { Protobuf, NumPy };

struct TensorFolder {
  std::vector<Tensor> tensors;
  TensorFormat format = TensorFormat::NumPy;
};

/// Reads the tensors `names` from `ROLE_N.pb` or `NAME.npy` files, where `role`
/// is "input" or "output". A tensor that has no file has no element type.
Expected<TensorFolder> readTensors(StringRef folder, StringRef role,
                                   ArrayRef<std::string> names);

Error writeTensors(StringRef folder, StringRef role, ArrayRef<Tensor> tensors,
                   TensorFormat format, OutputFiles &outputs);

Expected<Tensor> parseNpy(StringRef contents);
void printNpy(const Tensor &tensor, raw_ostream &stream);

} // namespace mlir::weft

#endif // WEFT_RUN_TENSOR_H
