//===- Staging.h - Tensors on their way to a device and back ----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_STAGING_H
#define WEFT_LIB_RUNTIME_CORE_STAGING_H

#include "Memory.h"
#include "weft/Runtime/ABI.h"

namespace mlir::weft::runtime {

/// Does nothing where the device is the host. Functions that return false or
/// null have noted why in the session.
class Staging {
public:
  explicit Staging(WeftSession &session) : session(session) {}
  Staging(const Staging &) = delete;
  ~Staging();

  /// Returns the session's inputs where kernels can read them.
  const WeftTensor *bringInputs();
  /// Puts each state back where its input was. With `toHost`, also fetches the
  /// other outputs.
  bool returnOutputs(WeftTensor *outputs, bool toHost);

  /// Returns true if an input lies where `returnOutputs` writes.
  bool readsOutputs() const;
  /// Frees the copies of the inputs.
  void releaseMemory();

  /// Returns where the host holds what kernels read at `address`, or null.
  const char *findOnHost(const char *address) const;

private:
  struct Staged {
    Region region;
    /// The caller's memory, if the region holds a copy of it in this run.
    char *source;
    bool isFromHost;
  };

  WeftSession &session;
  WeftTensor *tensors = nullptr;
  /// For the inputs, and then for the outputs.
  Staged *staged = nullptr;
};

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CORE_STAGING_H
