//===- Page.cpp - The report as one HTML page -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Report/Page.h"

#include "weft/Support/Embed.h"
#include "llvm/Support/FormatVariadic.h"

WEFT_EMBED(PageTemplate, WEFT_PAGE)

void mlir::weft::printPage(const llvm::json::Value &report,
                           llvm::raw_ostream &stream) {
  auto [before, after] = getPageTemplate().split("@REPORT@");
  stream << before;
  // Without a '<', no name can end the script element that holds the JSON.
  for (char character : llvm::formatv("{0}", report).str()) {
    if (character == '<')
      stream << "\\u003c";
    else
      stream << character;
  }
  stream << after;
}
