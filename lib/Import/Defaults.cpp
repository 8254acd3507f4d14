//===- Defaults.cpp - Initializers that are also inputs -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Defaults.h"
#include "onnx/onnx_pb.h"
#include "weft/Dialect/Ops.h"
#include "weft/Support/ElementTypes.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::weft;
using onnx::TensorProto;

static bool holdsFloats(const TensorProto &tensor) {
  const ElementTypeInfo *info = findElementType(tensor.data_type());
  return info && info->name.contains("float");
}

static bool isLargerThan(const TensorProto &tensor, uint64_t limit) {
  uint64_t count = 1;
  for (uint64_t size : tensor.dims())
    count = llvm::SaturatingMultiply(count, size);
  return count > limit;
}

static bool isWeight(const TensorProto &tensor) {
  return isLargerThan(tensor, holdsFloats(tensor) ? largestInlineFloats
                                                  : largestInlineIntegers);
}

ListedInitializers weft::sortListedInitializers(const onnx::ModelProto &model,
                                                const ImportOptions &options) {
  // Before this version, every initializer had to be listed.
  constexpr int64_t firstWithDefaults = 4;
  llvm::StringSet<> inputs;
  for (const onnx::ValueInfoProto &input : model.graph().input())
    inputs.insert(input.name());
  auto weights = llvm::make_filter_range(model.graph().initializer(), isWeight);
  bool listsAll =
      !weights.empty() && llvm::all_of(weights, [&](const TensorProto &tensor) {
        return inputs.contains(tensor.name());
      });

  auto isFixed = [&](const TensorProto &tensor) {
    if (options.defaults == Defaults::Inputs ||
        options.defaults == Defaults::Weights)
      return options.defaults == Defaults::Weights;
    // Such a file lists its shapes and axes too, which fusion must know.
    return model.ir_version() < firstWithDefaults ||
           (listsAll &&
            (isWeight(tensor) || tensor.data_type() == TensorProto::INT64));
  };
  ListedInitializers listed;
  for (const TensorProto &tensor : model.graph().initializer()) {
    if (!inputs.contains(tensor.name()))
      continue;
    // A packed tensor is stored in another type than it has.
    const ElementTypeInfo *info = findElementType(tensor.data_type());
    if (!info || (info->packedBits && isWeight(tensor)) || isFixed(tensor))
      listed.fixed.push_back(tensor.name());
    else
      listed.defaults[tensor.name()] = &tensor;
  }
  return listed;
}
