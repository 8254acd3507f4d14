//===- CompiledModel.h - A model's shared library, loaded -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_COMPILEDMODEL_H
#define WEFT_LIB_DRIVER_COMPILEDMODEL_H

#include "Tensor.h"

#include "mlir/IR/BuiltinOps.h"
#include "weft/Runtime/Model.h"
#include "weft/Target/CPU/Compile.h"

namespace mlir::weft {

class CompiledModel {
public:
  /// Uses all CPUs if `threads` is 0.
  static Expected<std::unique_ptr<CompiledModel>> open(StringRef path,
                                                       int64_t threads = 0);
  /// Returns null after reporting a diagnostic.
  static std::unique_ptr<CompiledModel>
  compile(ModuleOp module, const NativeOptions &options, int64_t threads = 0);
  ~CompiledModel();

  SmallVector<std::string> getInputNames() const;
  SmallVector<std::string> getOutputNames() const;

  /// Takes the inputs in the model's order.
  Error run(ArrayRef<Tensor> inputs);
  /// Copies what the last run gave.
  std::vector<Tensor> getOutputs() const;

private:
  void *library = nullptr;
  const WeftSignature *signature = nullptr;
  WeftSession *session = nullptr;
  decltype(&weftRun) runSession = nullptr;
  decltype(&weftDestroySession) destroySession = nullptr;
  std::vector<WeftTensor> outputs;
};

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_COMPILEDMODEL_H
