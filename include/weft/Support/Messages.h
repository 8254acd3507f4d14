//===- Messages.h - What the compiler has to say ----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_MESSAGES_H
#define WEFT_SUPPORT_MESSAGES_H

#include "mlir/Support/LLVM.h"

#include <functional>
#include <string>

namespace mlir::weft {

struct Message {
  enum Kind {
    Error,
    Warning,
    /// A rewrite, a near miss, a summary or the outcome of a check.
    Information,
    /// The step that starts now. No text means that the last one has ended.
    Progress,
    /// MLIR that was given no file to go to, or the path of cached code.
    Output,
    /// The exact name of an ONNX node that the last error is about.
    FaultyNode,
  };

  Kind kind;
  /// The file that an error is about, unless `text` says so itself.
  StringRef source;
  /// It has no line end. In the first four kinds, control characters are
  /// escaped.
  StringRef text;
};

using MessageHandler = std::function<void(const Message &)>;

/// Returns `text` with control characters escaped, since names come from models
/// and go to terminals.
std::string makePrintable(StringRef text);

} // namespace mlir::weft

#endif // WEFT_SUPPORT_MESSAGES_H
