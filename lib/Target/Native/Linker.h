//===- Linker.h - Linking a model with its runtime --------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_NATIVE_LINKER_H
#define WEFT_LIB_TARGET_NATIVE_LINKER_H

#include "weft/Support/Embed.h"
#include "weft/Support/Files.h"

/// Defines `get<Name>()`, which returns that archive of lib/Runtime.
#define WEFT_EMBED_ARCHIVE(Name)                                               \
  WEFT_EMBED(Name, WEFT_ARCHIVE_DIR "/libWeft" #Name ".a")

namespace mlir::weft::native {

/// Links an object file with the runtime's core and these `archives`, or else
/// with the `replacements`.
Error linkModel(StringRef object, ArrayRef<StringRef> archives,
                ArrayRef<std::string> replacements, StringRef path);

} // namespace mlir::weft::native

#endif // WEFT_LIB_TARGET_NATIVE_LINKER_H
