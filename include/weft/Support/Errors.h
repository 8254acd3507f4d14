//===- Errors.h - Errors and diagnostics ----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_ERRORS_H
#define WEFT_SUPPORT_ERRORS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/Error.h"

namespace mlir::weft {

using llvm::Error;
using llvm::Expected;

inline Error makeError(const Twine &message) {
  return llvm::createStringError(message);
}

/// Turns an error, if it is one, into a diagnostic.
inline LogicalResult emitIfError(Location loc, Error error) {
  return error ? emitError(loc, llvm::toString(std::move(error))) : success();
}

} // namespace mlir::weft

#endif // WEFT_SUPPORT_ERRORS_H
