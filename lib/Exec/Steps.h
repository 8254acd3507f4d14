//===- Steps.h - What each pass of the back end does ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_EXEC_STEPS_H
#define WEFT_LIB_EXEC_STEPS_H

#include "weft/Exec/Target.h"

namespace mlir::weft::exec {

/// Wraps the ops of each kernel in an `exec.dispatch`.
void formDispatches(ModuleOp module, const Target &target);

/// Replaces each function on tensors by a host function, and adds the kernels
/// that those launch.
LogicalResult lowerDispatches(ModuleOp module, const Target &target);

/// Drops work whose results nothing reads, lets buffers that are never live
/// together share a slot, and places the constants.
void planMemory(ModuleOp module);

/// Returns the value of the property `WEFT_SOURCE`.
std::string describeSource(func::FuncOp entry);

} // namespace mlir::weft::exec

#endif // WEFT_LIB_EXEC_STEPS_H
