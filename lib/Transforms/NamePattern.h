//===- NamePattern.h - Patterns that users give for names -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TRANSFORMS_NAMEPATTERN_H
#define WEFT_LIB_TRANSFORMS_NAMEPATTERN_H

#include "mlir/IR/Location.h"
#include "llvm/Support/Regex.h"
#include <optional>

namespace mlir::weft {

class NamePattern {
public:
  /// Reports an error if `text` is no regular expression.
  static std::optional<NamePattern> parse(StringRef text, Location loc);

  /// Looks for the pattern in the names of the op's weight, node and module.
  bool matches(Operation *op) const;

private:
  llvm::Regex regex;
};

} // namespace mlir::weft

#endif // WEFT_LIB_TRANSFORMS_NAMEPATTERN_H
