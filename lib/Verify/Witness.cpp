//===- Witness.cpp - ONNX Runtime, as a second opinion --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Verify/Witness.h"

using namespace mlir;
using namespace mlir::weft;

#ifdef WEFT_HAS_ONNXRUNTIME
#include "llvm/Support/Process.h"
#include <dlfcn.h>
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

namespace {
struct Library {
  Library();

  std::string release, obstacle;
  /// It is never released, as the library may have ended before this file.
  Ort::Env *environment = nullptr;
};

class LoadedModel : public OnnxRuntimeModel {
public:
  explicit LoadedModel(Ort::Session session) : session(std::move(session)) {}
  Expected<std::vector<Tensor>> run(ArrayRef<Tensor> inputs,
                                    ArrayRef<std::string> outputs) override;

private:
  Ort::Session session;
};
} // namespace

Library::Library() {
  constexpr uint32_t oldestInterface = 17;
  std::string name = llvm::sys::Process::GetEnv("WEFT_ONNXRUNTIME")
                         .value_or("libonnxruntime.so.1");
  void *library =
      name.empty() ? nullptr : dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  auto *getBase = reinterpret_cast<decltype(&OrtGetApiBase)>(
      library ? dlsym(library, "OrtGetApiBase") : nullptr);
  const OrtApi *api = getBase ? getBase()->GetApi(oldestInterface) : nullptr;
  if (!api) {
    obstacle = "set WEFT_ONNXRUNTIME to the library of release 1.17 or later";
    return;
  }
  Ort::InitApi(api);
  release = getBase()->GetVersionString();
  environment = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "weft");
  environment->DisableTelemetryEvents();
}

static const Library &getLibrary() {
  static const Library library;
  return library;
}

/// Turns the exceptions of ONNX Runtime's C++ interface into errors.
template <typename Body>
static auto attempt(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const Ort::Exception &exception) {
    return makeError(StringRef(exception.what()).trim());
  }
}

Expected<std::string> OnnxRuntimeModel::getRelease() {
  return attempt([]() -> Expected<std::string> {
    if (!getLibrary().environment)
      return makeError(getLibrary().obstacle);
    return getLibrary().release;
  });
}

Expected<std::unique_ptr<OnnxRuntimeModel>>
OnnxRuntimeModel::load(StringRef path, std::optional<StringRef> contents,
                       bool optimizes) {
  return attempt([&]() -> Expected<std::unique_ptr<OnnxRuntimeModel>> {
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    if (!optimizes)
      options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    const Ort::Env &environment = *getLibrary().environment;
    return std::make_unique<LoadedModel>(
        contents ? Ort::Session(environment, contents->data(), contents->size(),
                                options)
                 : Ort::Session(environment, path.str().c_str(), options));
  });
}

/// Weft gives each element a byte at least, where ONNX Runtime packs them.
static Error checkUnpacked(const ElementTypeInfo *element) {
  return !element || element->name.contains("int4") ||
                 element->name.contains("int2") ||
                 element->name.starts_with("float4")
             ? makeError("its inputs or outputs have fewer than 8 bits")
             : Error::success();
}

Expected<std::vector<Tensor>> LoadedModel::run(ArrayRef<Tensor> inputs,
                                               ArrayRef<std::string> outputs) {
  return attempt([&]() -> Expected<std::vector<Tensor>> {
    auto host =
        Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    std::vector<const char *> inputNames;
    std::vector<Ort::Value> values;
    for (const Tensor &input : inputs) {
      if (!input.element)
        continue;
      if (Error error = checkUnpacked(input.element))
        return error;
      inputNames.push_back(input.name.c_str());
      values.push_back(Ort::Value::CreateTensor(
          host, const_cast<char *>(input.bytes.data()), input.bytes.size(),
          input.shape.data(), input.shape.size(),
          static_cast<ONNXTensorElementDataType>(input.element->code)));
    }
    auto outputNames =
        llvm::map_to_vector(outputs, std::mem_fn(&std::string::c_str));
    values = session.Run(Ort::RunOptions(), inputNames.data(), values.data(),
                         values.size(), outputNames.data(), outputNames.size());

    std::vector<Tensor> results;
    for (auto [name, value] : llvm::zip_equal(outputs, values)) {
      Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
      const ElementTypeInfo *element = findElementType(type.GetElementType());
      if (Error error = checkUnpacked(element))
        return error;
      Tensor &result = results.emplace_back(
          Tensor::getZeros(name, *element, type.GetShape()));
      std::copy_n(static_cast<char *>(value.GetTensorMutableRawData()),
                  result.bytes.size(), result.bytes.data());
    }
    return results;
  });
}

#else

Expected<std::string> OnnxRuntimeModel::getRelease() {
  return makeError("this Weft was built without its headers");
}

Expected<std::unique_ptr<OnnxRuntimeModel>>
OnnxRuntimeModel::load(StringRef, std::optional<StringRef>, bool) {
  return getRelease().takeError();
}

#endif
