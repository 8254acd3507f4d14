//===- Page.h - The report as one HTML page -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_REPORT_PAGE_H
#define WEFT_REPORT_PAGE_H

#include "llvm/Support/JSON.h"

namespace mlir::weft {

void printPage(const llvm::json::Value &report, llvm::raw_ostream &stream);

} // namespace mlir::weft

#endif // WEFT_REPORT_PAGE_H
