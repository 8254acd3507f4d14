//===- Progress.h - A line that says what is going on ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_PROGRESS_H
#define WEFT_LIB_DRIVER_PROGRESS_H

#include "mlir/IR/Diagnostics.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::weft {

/// Writes only to a terminal, and leaves nothing on it.
class Progress {
public:
  Progress(MLIRContext &context, bool isWanted);
  ~Progress() { clear(); }

  void show(const Twine &step);
  void clear();
  void watch(PassManager &passes);
  /// Makes room for a message, whatever may be shown.
  static void eraseLine();

private:
  bool isEnabled, isShown = false;
  ScopedDiagnosticHandler clearsBeforeErrors;
};

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_PROGRESS_H
