//===- Library.cpp - What libWeft.so holds --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Mains.h"
#include "weft/Compiler/CAPI.h"
#include "weft/Run/CAPI.h"

// The linker takes from the static libraries what these lead to.
[[gnu::used]] static const void *const entryPoints[] = {
    reinterpret_cast<const void *>(&weftOptToolMain),
    reinterpret_cast<const void *>(&weftRunMain),
    reinterpret_cast<const void *>(&weftCompile),
    reinterpret_cast<const void *>(&weftOpenGenerator),
};
