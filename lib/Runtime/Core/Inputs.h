//===- Inputs.h - What a run is given ---------------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_INPUTS_H
#define WEFT_LIB_RUNTIME_CORE_INPUTS_H

#include "weft/Runtime/ABI.h"

#include <cstdlib>

namespace mlir::weft::runtime {

/// The required inputs of a run, followed by the optional ones. Functions that
/// return false have noted why in the session.
class Inputs {
public:
  explicit Inputs(WeftSession &session) : session(session) {}
  Inputs(const Inputs &) = delete;
  ~Inputs();

  static int64_t count() {
    return weftSignature.inputCount + weftPlan.optionalCount;
  }
  static bool isState(int64_t input);
  const WeftTensor *get() const { return tensors; }
  int64_t getBytes(int64_t input) const { return extents[input]; }

  /// Returns false if there is no memory. The weights must be mapped.
  bool start();
  bool setRequired(const WeftTensor *given);
  bool setOptional(int64_t count, const WeftTensor *given);

private:
  bool check(const WeftTensor &given, const WeftTensor &expected);
  bool checkStatesApart();
  bool setOptional(const WeftTensor &given);
  void useDefaults();

  WeftSession &session;
  WeftTensor *tensors = nullptr;
  /// The bytes that each tensor has on this rank.
  uint64_t *extents = nullptr;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CORE_INPUTS_H
