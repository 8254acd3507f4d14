//===- Fuzzers.cpp - Readers under libFuzzer ------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// WEFT_FUZZ_READER names the one reader that each program calls. Whatever the
// bytes are, it must give a result or an error.
//
//===----------------------------------------------------------------------===//

#include "mlir/Parser/Parser.h"
#include "weft/Import/Import.h"
#include "weft/Run/Tensor.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns the path of a file that now holds `bytes`.
static std::string store(StringRef name, StringRef bytes) {
  static ScratchFolder folder = llvm::cantFail(ScratchFolder::create());
  std::string path = folder.getFile(name);
  llvm::cantFail(writeFile(path, [&](raw_ostream &stream) {
    stream << bytes;
    return Error::success();
  }));
  return path;
}

namespace {
struct QuietContext : MLIRContext {
  QuietContext() : MLIRContext(Threading::DISABLED) {
    loadDialect<WeftDialect>();
    getDiagEngine().registerHandler([](Diagnostic &) {});
  }
};
} // namespace

[[maybe_unused]] static void readOnnx(StringRef bytes) {
  QuietContext context;
  (void)importOnnx(store("model.onnx", bytes), context);
}

[[maybe_unused]] static void readSafetensors(StringRef bytes) {
  QuietContext context;
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(R"mlir(
    module attributes {weft.weights = "0"} {
      %0 = weft.weight dense_resource<weight> : tensor<2x3xf32>
      %1 = weft.weight dense_resource<ids> : tensor<4xi64>
    })mlir",
                                                             &context);
  store("model.weights.safetensors", bytes);
  if (!llvm::errorToBool(attachSideFile(*module, store("model.mlir", ""))))
    llvm::cantFail(inlineWeights(*module));
}

[[maybe_unused]] static void readNpy(StringRef bytes) {
  Expected<Tensor> tensor = parseNpy(bytes);
  if (!llvm::errorToBool(tensor.takeError()))
    printNpy(*tensor, llvm::nulls());
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  WEFT_FUZZ_READER({reinterpret_cast<const char *>(data), size});
  return 0;
}
