//===- NamePattern.cpp - Patterns that users give for names ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "NamePattern.h"
#include "weft/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::weft;

/// Spells out the classes that Python's patterns have and POSIX's lack.
static std::string toPosix(StringRef pattern) {
  std::string result;
  bool isInBrackets = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    StringRef next = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    StringRef members = llvm::StringSwitch<StringRef>(next)
                            .Case("\\d", "0-9")
                            .Case("\\w", "[:alnum:]_")
                            .Case("\\s", "[:space:]")
                            .Default("");
    result += members.empty() ? next.str()
              : isInBrackets  ? members.str()
                              : "[" + members.str() + "]";
    isInBrackets = next == "[" || (isInBrackets && next != "]");
    i += next.size() - 1;
  }
  return result;
}

std::optional<NamePattern> NamePattern::parse(StringRef text, Location loc) {
  NamePattern pattern;
  pattern.regex = llvm::Regex(toPosix(text));
  if (std::string problem; !pattern.regex.isValid(problem)) {
    emitError(loc, "the pattern '")
        << text << "' is no regular expression: " << problem;
    return std::nullopt;
  }
  return pattern;
}

bool NamePattern::matches(Operation *op) const {
  if (auto weight = dyn_cast<WeightOp>(op);
      weight && regex.match(weight.getWeightName()))
    return true;
  auto search = [&](Location loc) {
    auto name = dyn_cast<NameLoc>(loc);
    return name && regex.match(name.getName()) ? WalkResult::interrupt()
                                               : WalkResult::advance();
  };
  return op->getLoc()->walk(search).wasInterrupted();
}
