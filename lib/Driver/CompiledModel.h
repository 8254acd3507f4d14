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

  ArrayRef<WeftTensor> getInputs() const {
    return ArrayRef(signature->inputs, signature->inputCount);
  }
  ArrayRef<WeftState> getStates() const {
    return signature->version < 2
               ? ArrayRef<WeftState>()
               : ArrayRef(signature->states, signature->stateCount);
  }

  /// Takes the inputs in the model's order, and updates those that are state.
  /// State that is missing starts as zeros.
  Error run(MutableArrayRef<Tensor> inputs);
  /// What the last run gave, which the next one overwrites.
  ArrayRef<WeftTensor> viewOutputs() const { return outputs; }
  /// Copies what the last run gave.
  std::vector<Tensor> getOutputs() const;

private:
  void fillMissingState(MutableArrayRef<Tensor> inputs) const;

  void *library = nullptr;
  const WeftSignature *signature = nullptr;
  WeftSession *session = nullptr;
  decltype(&weftRun) runSession = nullptr;
  decltype(&weftDestroySession) destroySession = nullptr;
  std::vector<WeftTensor> outputs;
};

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_COMPILEDMODEL_H
