//===- Messages.cpp - What the compiler has to say ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/Messages.h"

#include "llvm/ADT/StringExtras.h"

std::string mlir::weft::makePrintable(StringRef text) {
  std::string printable;
  for (unsigned char character : text) {
    if (character == '\n')
      printable += "\n  ";
    else if (character < ' ' || character == 0x7f)
      printable += "\\" + llvm::utohexstr(character, /*LowerCase=*/false, 2);
    else
      printable += character;
  }
  return printable;
}
