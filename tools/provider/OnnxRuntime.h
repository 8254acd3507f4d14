//===- OnnxRuntime.h - The host's interface ---------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The plugin does not link ONNX Runtime, which hands it a table of functions.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_ONNXRUNTIME_H
#define WEFT_TOOLS_PROVIDER_ONNXRUNTIME_H

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <stdexcept>
#include <string>

namespace weft::provider {

inline constexpr const char *providerName = "WeftExecutionProvider";

/// The C++ interface reports failures by exceptions, and so does the provider.
/// They must not reach the host, so each entry point runs in this.
template <typename Body>
OrtStatus *guard(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception &failure) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, failure.what());
  }
}

inline void log(const Ort::Logger &logger, OrtLoggingLevel level,
                const std::string &text) {
  ORT_CXX_LOG_NOEXCEPT(logger, level, ("Weft: " + text).c_str());
}

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_ONNXRUNTIME_H
