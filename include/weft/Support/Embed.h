//===- Embed.h - Files inside the program -----------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_EMBED_H
#define WEFT_SUPPORT_EMBED_H

#include "llvm/ADT/StringRef.h"

/// Defines `get<Name>()`, which returns the contents of the file at `Path`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are pasted.
#define WEFT_EMBED(Name, Path)                                                 \
  asm(".pushsection .rodata\n"                                                 \
      "weft" #Name "Begin:\n"                                                  \
      ".incbin \"" Path "\"\n"                                                 \
      "weft" #Name "End:\n"                                                    \
      ".popsection");                                                          \
  extern "C" __attribute__((visibility("hidden")))                             \
  const char weft##Name##Begin[],                                              \
      weft##Name##End[];                                                       \
  static llvm::StringRef get##Name() {                                         \
    return {weft##Name##Begin, size_t(weft##Name##End - weft##Name##Begin)};   \
  }
// NOLINTEND(bugprone-macro-parentheses)

#endif // WEFT_SUPPORT_EMBED_H
