//===- HostCode.h - The code that runs a schedule -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_HOSTCODE_H
#define WEFT_LIB_TARGET_CPU_HOSTCODE_H

#include "Schedule.h"

#include "llvm/IR/Module.h"

namespace mlir::weft::cpu {

/// Adds the function that runs a stretch to a module that holds its generated
/// kernels.
llvm::Function *emitHostCode(const Schedule &schedule, llvm::Module &module);

/// Returns how many of the runtime's slots that function reserves.
int64_t countSlots(const Schedule &schedule);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_HOSTCODE_H
