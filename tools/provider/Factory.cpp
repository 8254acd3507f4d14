//===- Factory.cpp - What ONNX Runtime finds in the plugin ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Provider.h"

using namespace weft::provider;

namespace {
struct Factory : OrtEpFactory {
  Factory();
};
} // namespace

/// Inputs and outputs are in the host's memory even for a GPU, so the provider
/// is listed for the CPU.
static OrtStatus *listDevices(OrtEpFactory *factory,
                              const OrtHardwareDevice *const *devices,
                              size_t count, OrtEpDevice **listed, size_t room,
                              size_t *listedCount) noexcept {
  *listedCount = 0;
  for (size_t i = 0; i < count && room > 0; ++i)
    if (Ort::GetApi().HardwareDevice_Type(devices[i]) ==
        OrtHardwareDeviceType_CPU) {
      OrtStatus *failure = Ort::GetEpApi().CreateEpDevice(
          factory, devices[i], nullptr, nullptr, listed);
      *listedCount = failure ? 0 : 1;
      return failure;
    }
  return nullptr;
}

Factory::Factory() : OrtEpFactory{} {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEpFactory *) noexcept { return providerName; };
  GetVendor = [](const OrtEpFactory *) noexcept { return "Weft"; };
  GetVendorId = [](const OrtEpFactory *) noexcept { return uint32_t(0); };
  GetVersion = [](const OrtEpFactory *) noexcept { return WEFT_VERSION; };
  GetSupportedDevices = listDevices;
  CreateEp = [](OrtEpFactory *, const OrtHardwareDevice *const *,
                const OrtKeyValuePairs *const *, size_t,
                const OrtSessionOptions *session, const OrtLogger *logger,
                OrtEp **provider) noexcept {
    return guard([&] {
      *provider = new Provider(Ort::ConstSessionOptions(session), logger);
    });
  };
  ReleaseEp = [](OrtEpFactory *, OrtEp *provider) noexcept {
    delete static_cast<Provider *>(provider);
  };
  // ONNX Runtime's own allocator serves, and nothing needs to be transferred.
  CreateAllocator = [](OrtEpFactory *, const OrtMemoryInfo *,
                       const OrtKeyValuePairs *,
                       OrtAllocator **allocator) noexcept -> OrtStatus * {
    *allocator = nullptr;
    return nullptr;
  };
  ReleaseAllocator = [](OrtEpFactory *, OrtAllocator *) noexcept {};
  CreateDataTransfer =
      [](OrtEpFactory *,
         OrtDataTransferImpl **transfer) noexcept -> OrtStatus * {
    *transfer = nullptr;
    return nullptr;
  };
  IsStreamAware = [](const OrtEpFactory *) noexcept { return false; };
}

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime chose these names.
extern "C" {

OrtStatus *CreateEpFactories(const char *, const OrtApiBase *base,
                             const OrtLogger *, OrtEpFactory **factories,
                             size_t room, size_t *count) {
  const OrtApi *api = base->GetApi(ORT_API_VERSION);
  if (!api)
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL, ("Weft's provider needs ONNX Runtime 1." +
                   std::to_string(ORT_API_VERSION) + " or later")
                      .c_str());
  Ort::InitApi(api);
  return guard([&] {
    *count = std::min<size_t>(room, 1);
    if (*count > 0)
      *factories = new Factory;
  });
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  delete static_cast<Factory *>(factory);
  return nullptr;
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
