//===- Linker.h - Makes a shared library of a model's code ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_LINKER_H
#define WEFT_LIB_TARGET_CPU_LINKER_H

#include "Packing.h"

#include "weft/Support/Files.h"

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

/// Links an object file with the runtime, or else with the `replacements`.
Error linkModel(StringRef object, const KernelFamily &family,
                ArrayRef<std::string> replacements, StringRef path);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_LINKER_H
