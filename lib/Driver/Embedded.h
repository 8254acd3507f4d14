//===- Embedded.h - Files that the tools carry with them ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_EMBEDDED_H
#define WEFT_LIB_DRIVER_EMBEDDED_H

#include "llvm/ADT/StringRef.h"

namespace mlir::weft {

/// Returns Report/page.html.
llvm::StringRef getPageTemplate();
/// Returns weft/Runtime/Model.h.
llvm::StringRef getModelHeader();

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_EMBEDDED_H
