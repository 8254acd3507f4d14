//===- NonFinite.h - Where NaN and infinity arise -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_VERIFY_NONFINITE_H
#define WEFT_VERIFY_NONFINITE_H

#include "Checker.h"

namespace mlir::weft {

/// Says which op first turns finite operands into infinity, or numbers into
/// NaN, when `module` runs on a trial. Returns nothing if none does.
std::string findFirstNonFinite(ModuleOp module, const Trial &trial);

} // namespace mlir::weft

#endif // WEFT_VERIFY_NONFINITE_H
