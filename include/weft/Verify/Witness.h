//===- Witness.h - ONNX Runtime, as a second opinion ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Both sides of a `Checker` go through Weft's importer, and so share its
// faults. ONNX Runtime shares none.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_VERIFY_WITNESS_H
#define WEFT_VERIFY_WITNESS_H

#include "weft/Run/Tensor.h"

namespace mlir::weft {

/// A model in ONNX Runtime. Its library is the one that WEFT_ONNXRUNTIME
/// names, or else the one that the loader finds.
class OnnxRuntimeModel {
public:
  /// Fails with the reason if there is no such library.
  static Expected<std::string> getRelease();

  /// Reads `contents`, or without them the file at `path`.
  static Expected<std::unique_ptr<OnnxRuntimeModel>>
  load(StringRef path, std::optional<StringRef> contents, bool optimizes);
  virtual ~OnnxRuntimeModel() = default;

  /// Tensors without an element type are not given.
  virtual Expected<std::vector<Tensor>> run(ArrayRef<Tensor> inputs,
                                            ArrayRef<std::string> outputs) = 0;
};

/// What ONNX Runtime has to say about one compilation.
struct Witness {
  /// Empty if there is no ONNX Runtime.
  std::string release;
  double tolerance = 0;
  /// The model draws random numbers, so its values cannot be compared.
  bool isRandom = false;
  /// Its CPU build has no bf16, of which the summary warns.
  bool needsBF16 = false;
  /// ONNX output, or why it does not load.
  std::unique_ptr<OnnxRuntimeModel> output;
  std::string refusal;
};

} // namespace mlir::weft

#endif // WEFT_VERIFY_WITNESS_H
