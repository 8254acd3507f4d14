//===- Context.h - What a session keeps of its GPU --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_CONTEXT_H
#define WEFT_LIB_RUNTIME_CUDA_CONTEXT_H

#include "../Core/Session.h"
#include "Collectives.h"
#include "Products.h"
#include "Queue.h"

/// Functions that return false have noted why in the session.
struct mlir::weft::runtime::device::Context {
  Context(WeftSession &session, const cuda::Driver &driver)
      : session(session), driver(driver), queue(*this), products(*this),
        collectives(*this) {}

  /// Returns true if a call of the driver, for the sake of `what`, has
  /// succeeded.
  bool check(cuda::Result result, const char *what);

  WeftSession &session;
  const cuda::Driver &driver;
  int number = 0, device = 0;
  cuda::Handle context = nullptr, module = nullptr;
  /// Where the work goes: the caller's stream, or else the session's own.
  cuda::Handle stream = nullptr, ownStream = nullptr;
  /// By the number of each kernel.
  cuda::Handle *functions = nullptr;
  char *weights = nullptr;
  cuda::Status *status = nullptr;
  /// Whether kernels have run since the status was read.
  bool mayHaveFailed = false;

  cuda::Queue queue;
  cuda::Products products;
  cuda::Collectives collectives;
};

namespace mlir::weft::runtime::cuda {
/// Makes the GPU's context this thread's for a while, and then restores the
/// caller's.
class Current {
public:
  explicit Current(device::Context &context)
      : driver(context.driver),
        isPushed(driver.cuCtxPushCurrent(context.context) == 0) {}
  Current(const Current &) = delete;
  ~Current() {
    if (Handle popped; isPushed)
      driver.cuCtxPopCurrent(&popped);
  }

private:
  const Driver &driver;
  bool isPushed;
};
} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_CONTEXT_H
