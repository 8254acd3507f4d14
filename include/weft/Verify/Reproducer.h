//===- Reproducer.h - From a large model to a lit test --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_VERIFY_REPRODUCER_H
#define WEFT_VERIFY_REPRODUCER_H

#include "Checker.h"
#include "History.h"

namespace mlir::weft {

/// Cuts down the IR before `culprit` for as long as the pass still crashes,
/// fails, or changes values on `inputs`, and saves that as a test in `folder`.
/// The inputs may be empty for a pass that did not finish.
Error writeReproducer(const PassRun &culprit, ArrayRef<Tensor> inputs,
                      double tolerance, StringRef folder, raw_ostream &log);

} // namespace mlir::weft

#endif // WEFT_VERIFY_REPRODUCER_H
