//===- OnnxTarget.cpp - The runtime that ONNX output is for ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/OnnxTarget.h"

using namespace mlir;
using namespace mlir::weft;

/// Each opset, and the first release that runs all that Weft writes in it.
static constexpr std::pair<int64_t, int64_t> releases[] = {
    {18, 14}, {19, 15}, {20, 17}, {21, 19},
    {22, 21}, {23, 23}, {26, 25}, {27, 32}};

std::optional<OnnxTarget> OnnxTarget::parse(StringRef name) {
  OnnxTarget target;
  if (name.consume_front("ort-1.")) {
    target.runtime = OnnxRuntime;
    // Patches add no operators.
    auto [minor, patch] = name.split('.');
    bool isValid = llvm::to_integer(minor, target.release, 10) &&
                   target.release >= oldestRelease &&
                   llvm::all_of(patch, llvm::isDigit);
    return isValid ? std::optional(target) : std::nullopt;
  }
  constexpr StringRef names[] = {"standard", "ort", "openvino", "tensorrt"};
  const StringRef *found = llvm::find(names, name);
  target.runtime = static_cast<Runtime>(found - names);
  return found != std::end(names) ? std::optional(target) : std::nullopt;
}

std::optional<int64_t> OnnxTarget::findFirstRelease(int64_t opset) {
  for (auto [newest, first] : releases)
    if (opset <= newest)
      return first;
  return std::nullopt;
}

std::optional<int64_t> OnnxTarget::getNewestOpset() const {
  if (is(OpenVINO) || is(TensorRT))
    return 24;
  if (release == anyRelease)
    return std::nullopt;
  return llvm::find_if(llvm::reverse(releases),
                       [&](auto row) { return row.second <= release; })
      ->first;
}

bool OnnxTarget::runsContribOperator(StringRef name) const {
  // Other operators have gained inputs and attributes over the releases.
  bool isSettled =
      name.starts_with("QLinear") || name.starts_with("DynamicQuantize") ||
      name.ends_with("Gelu") ||
      llvm::is_contained({"FusedConv", "FusedGemm", "FusedMatMul",
                          "MatMulIntegerToFloat", "QAttention", "QGemm"},
                         name);
  return reaches(isSettled ? oldestRelease : anyRelease);
}
