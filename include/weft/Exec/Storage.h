//===- Storage.h - The bytes of constants -----------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_STORAGE_H
#define WEFT_EXEC_STORAGE_H

#include "weft/Exec/Program.h"
#include "weft/Support/Mappings.h"

namespace mlir::weft::exec {

/// Returns the whole of an `exec.constant`, or of what an `exec.shard` cuts.
MappedFile getWholeBytes(Value buffer);

/// Returns one rank's bytes of either.
MappedFile getOwnBytes(Value buffer, int64_t shard);

/// Appends a section for each rank, and what weft/Runtime/ABI.h wants after
/// them.
Error appendWeights(const Program &program, const Target &target,
                    StringRef path);

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_STORAGE_H
