//===- OnnxTarget.h - The runtime that ONNX output is for -------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_ONNXTARGET_H
#define WEFT_SUPPORT_ONNXTARGET_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringRef.h"
#include <optional>

namespace mlir::weft {

class OnnxTarget {
public:
  enum Runtime { Any, OnnxRuntime, OpenVINO, TensorRT };
  static constexpr int64_t oldestRelease = 14;

  /// Reads "standard", "ort", "ort-1.N", "openvino" or "tensorrt".
  static std::optional<OnnxTarget> parse(StringRef name);

  /// Returns the N of the first ONNX Runtime 1.N that reads `opset`, if known.
  static std::optional<int64_t> findFirstRelease(int64_t opset);

  bool is(Runtime other) const { return runtime == other; }
  /// Returns true if ONNX Runtime 1.`first` or later may be what runs it.
  bool reaches(int64_t first) const {
    return (is(Any) || is(OnnxRuntime)) && release >= first;
  }
  /// Returns nothing if there is no limit.
  std::optional<int64_t> getNewestOpset() const;
  /// Returns true if the runtime is sure to run a node of the source that has
  /// this `com.microsoft` operator.
  bool runsContribOperator(StringRef name) const;

private:
  static constexpr int64_t anyRelease = INT64_MAX;

  Runtime runtime = Any;
  int64_t release = anyRelease;
};

} // namespace mlir::weft

#endif // WEFT_SUPPORT_ONNXTARGET_H
