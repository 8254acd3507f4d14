//===- Calibrate.h - Choosing precisions from samples -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_CALIBRATE_CALIBRATE_H
#define WEFT_CALIBRATE_CALIBRATE_H

#include "weft/Transforms/Passes.h"

namespace mlir::weft {

struct CalibrateOptions {
  /// Holds one sample's inputs, or a folder for each sample.
  std::string folder;
  /// How to round the weights of layers. Heads and tables stay as they are.
  std::optional<WeftQuantizeOptions> quantize;
  /// Under int4, the most bits for each of those weights, with the scales.
  double bitBudget = 5;
  /// Marks as wide the ops that see numbers too large for f16.
  bool findsOverflows = false;
  std::function<void(const Twine &)> onProgress;
};

/// The pass compiles the function for this CPU and runs it, a layer at a time.
std::unique_ptr<Pass> createCalibratePass(CalibrateOptions options);

} // namespace mlir::weft

#endif // WEFT_CALIBRATE_CALIBRATE_H
