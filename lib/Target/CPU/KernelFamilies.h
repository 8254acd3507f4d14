//===- KernelFamilies.h - The CPU's parts of the runtime --------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_KERNELFAMILIES_H
#define WEFT_LIB_TARGET_CPU_KERNELFAMILIES_H

#include "Packing.h"

namespace mlir::weft::cpu {

/// The runtime's kernels, as compiled for one family of CPUs.
struct KernelFamily {
  StringRef name;
  /// The CPU features that they need, as LLVM spells them.
  StringRef features;
  VectorUnit unit;
  StringRef archive;
};

/// Returns the families from the widest to one that runs anywhere.
ArrayRef<KernelFamily> getKernelFamilies();

/// Returns the archive of the threads and the host's check.
StringRef getDevicePart();

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_KERNELFAMILIES_H
