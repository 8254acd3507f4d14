//===- Compile.h - Native code for NVIDIA's GPUs ----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TARGET_CUDA_COMPILE_H
#define WEFT_TARGET_CUDA_COMPILE_H

#include "weft/Exec/Target.h"
#include "weft/Support/Errors.h"

namespace mlir::weft {

struct CUDAOptions {
  /// The oldest GPU that is to run the code.
  std::string gpu = "sm_80";
  /// Links the same schedule and kernels with a simulator, for the host.
  bool simulates = false;
  /// Lets cuBLASLt round the factors of an f32 product to TF32.
  bool allowsTF32 = false;
  /// Multiplies quantised weights in bf16, which autocast leaves to the target.
  bool autocastsToBF16 = false;
  /// Stores an f32 matrix in 16 bits if that changes no value.
  bool narrowsExactly = true;
};

/// Fails for a GPU that LLVM does not know, or that is too old.
Expected<std::shared_ptr<const exec::Target>>
createCUDATarget(const CUDAOptions &options = {});

/// Returns the device code of a program that was lowered for that target.
FailureOr<std::string> emitPTX(const exec::Program &program,
                               const CUDAOptions &options);

} // namespace mlir::weft

#endif // WEFT_TARGET_CUDA_COMPILE_H
