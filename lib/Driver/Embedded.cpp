//===- Embedded.cpp - Files that the tools carry with them ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Embedded.h"

asm(".pushsection .rodata\n"
    "weftPage: .incbin \"" WEFT_PAGE "\"\n"
    ".byte 0\n"
    "weftModelHeader: .incbin \"" WEFT_MODEL_HEADER "\"\n"
    ".byte 0\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char weftPage[],
    weftModelHeader[];

llvm::StringRef mlir::weft::getPageTemplate() { return weftPage; }

llvm::StringRef mlir::weft::getModelHeader() { return weftModelHeader; }
