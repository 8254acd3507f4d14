//===- Samples.h - Sample inputs and their activations ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_CALIBRATE_SAMPLES_H
#define WEFT_LIB_CALIBRATE_SAMPLES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "weft/Run/Tensor.h"
#include "weft/Support/Mappings.h"

namespace mlir::weft::calibration {

/// Everything stays in files, so that the count of samples costs no memory.
class Samples {
public:
  /// Fails unless each sample has all the inputs that `function` requires.
  static Expected<Samples> find(StringRef folder, func::FuncOp function);

  size_t size() const { return folders.size(); }
  StringRef getFolder(size_t sample) const { return folders[sample]; }
  Expected<std::vector<Tensor>> readInputs(size_t sample) const;

  /// Stores what `compute` gives as `activations` for each sample in turn.
  LogicalResult
  store(Location loc, ArrayRef<Value> activations,
        function_ref<FailureOr<std::vector<Tensor>>(size_t)> compute);
  Tensor load(Value activation, size_t sample) const;
  void forget(Value activation) { stored.erase(activation); }

private:
  struct Place {
    const ElementTypeInfo *element;
    SmallVector<int64_t> shape;
    size_t offset, bytes;
  };
  struct Activation {
    MappedFile file;
    std::vector<Place> places;
  };

  std::vector<std::string> folders;
  SmallVector<std::string> inputNames;
  DenseMap<Value, Activation> stored;
};

} // namespace mlir::weft::calibration

#endif // WEFT_LIB_CALIBRATE_SAMPLES_H
