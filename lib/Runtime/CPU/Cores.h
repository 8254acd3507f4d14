//===- Cores.h - How many threads a process may run -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CPU_CORES_H
#define WEFT_LIB_RUNTIME_CPU_CORES_H

#include <cstdint>

namespace mlir::weft::runtime {

/// Returns how many CPUs' worth of time the control groups allow, if they say.
int64_t findCoreQuota();

/// Counts the CPUs that the process's affinity and its control groups allow.
int64_t countUsableCores();

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CPU_CORES_H
