//===- Open.cpp - Finding a GPU, and putting a model on it ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <cstdarg>
#include <cstdio>
#include <new>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;

/// So much of the weights is copied at a time, and then dropped on the host.
static constexpr int64_t uploadedBytes = 64 << 20;

/// Why this thread could not start a session. It must outlive that session.
static thread_local char refusalText[1024];

__attribute__((format(printf, 1, 2))) static const char *
refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(refusalText, sizeof(refusalText), format, arguments);
  va_end(arguments);
  return refusalText;
}

namespace {
struct Host {
  const Driver *driver = nullptr;
  const Blas *blas = nullptr;
  int gpuCount = 0;
};
} // namespace

/// These return what is missing, or null.
static const char *findDriver(Host &host) {
  if (host.driver = loadDriver(); !host.driver)
    return "the model is for an NVIDIA GPU, and NVIDIA's driver (libcuda.so.1) "
           "is missing or older than CUDA 12";
  int version = 0;
  host.driver->cuDriverGetVersion(&version);
  if (version < 12000)
    return refuse("the model needs a driver for CUDA 12 or later, and this one "
                  "is for %d.%d",
                  version / 1000, version % 1000 / 10);
  Result result = host.driver->cuInit(0);
  if (result == 0)
    result = host.driver->cuDeviceGetCount(&host.gpuCount);
  if (const char *cause = "no GPU is visible";
      result != 0 || host.gpuCount == 0) {
    if (result != 0)
      host.driver->cuGetErrorString(result, &cause);
    return refuse(
        "the model is for an NVIDIA GPU, and the driver has none to use: %s",
        cause ? cause : "");
  }
  if (Products::areNeeded() && !(host.blas = loadBlas(version)))
    return version >= 13000 ? "the model needs cuBLASLt (libcublasLt.so.13 or "
                              ".12); `pip install nvidia-cublas` "
                              "gives it, or add its folder to LD_LIBRARY_PATH"
                            : "the model needs cuBLASLt (libcublasLt.so.12); "
                              "`pip install nvidia-cublas-cu12` "
                              "gives it, or add its folder to LD_LIBRARY_PATH";
  return nullptr;
}

static const char *checkGpu(const Driver &driver, int number, int &device) {
  int major = 0, minor = 0;
  driver.cuDeviceGet(&device, number);
  driver.cuDeviceGetAttribute(
      &major, api::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  driver.cuDeviceGetAttribute(
      &minor, api::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  if (10 * major + minor >= weftDeviceCode.architecture)
    return nullptr;
  return refuse("the model needs a GPU of %s or later, and GPU %d is sm_%d%d",
                weftSignature.features, number, major, minor);
}

WeftStatus weftCheckHost(const char **message) {
  Host host;
  const char *reason = hasWeightTrailer() ? findDriver(host) : missingWeights;
  if (!reason) {
    // One GPU that suits is enough.
    int number = 0, device = 0;
    while ((reason = checkGpu(*host.driver, number, device)) &&
           ++number < host.gpuCount)
      ;
  }
  if (message)
    *message = reason ? reason : "";
  return !reason                    ? WeftOk
         : reason == missingWeights ? WeftDamagedFile
                                    : WeftUnsupportedDevice;
}

static bool loadKernels(device::Context &context) {
  const Driver &driver = context.driver;
  char log[512] = "";
  int options[] = {api::CU_JIT_ERROR_LOG_BUFFER,
                   api::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, __builtin_bit_cast(void *, sizeof(log))};
  Result result = driver.cuModuleLoadDataEx(
      &context.module, weftDeviceCode.ptx, std::size(options), options, values);
  if (result != 0 && log[0])
    return context.session.fail(
        WeftDeviceFailure, "the driver refuses the model's kernels: %s", log);
  constexpr const char *what = "loading the model's kernels";
  if (!context.check(result, what))
    return false;

  context.functions = allocateZeros<Handle>(weftDeviceCode.kernelCount);
  if (!context.functions)
    return context.session.fail(WeftOutOfMemory, "out of memory");
  for (int64_t i = 0; i < weftDeviceCode.kernelCount; ++i) {
    const KernelInfo &kernel = *weftDeviceCode.kernels[i];
    Handle &function = context.functions[i];
    if (kernel.name &&
        !(context.check(driver.cuModuleGetFunction(&function, context.module,
                                                   kernel.name),
                        what) &&
          context.check(
              driver.cuFuncSetAttribute(
                  function,
                  api::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  kernel.sharedBytes),
              what)))
      return false;
  }
  return true;
}

static bool uploadWeights(device::Context &context,
                          const WeftSessionOptions &options) {
  WeightMapping &weights = context.session.weights;
  // A run says that they are missing.
  if (!weights.data)
    return true;
  if (context.weights = device::allocate(context, weights.size + 1);
      !context.weights)
    return false;
  for (int64_t done = 0; done < weights.size;) {
    int64_t bytes = std::min(uploadedBytes, weights.size - done);
    device::copy(context, context.weights + done, weights.data + done, bytes);
    if (!device::wait(context))
      return false;
    weights.release(weights.data + done, bytes);
    done += bytes;
    if (options.progress)
      options.progress(options.context, done, weights.size);
  }
  return true;
}

static bool start(device::Context &context, const Host &host,
                  const WeftSessionOptions &options) {
  constexpr const char *what = "starting on the GPU";
  if (!context.check(context.driver.cuDevicePrimaryCtxRetain(&context.context,
                                                             context.device),
                     what))
    return false;
  Current current(context);
  // This kind waits for the default stream, which most frameworks work on.
  if (!context.check(context.driver.cuStreamCreate(&context.ownStream,
                                                   api::CU_STREAM_DEFAULT),
                     what))
    return false;
  context.stream = context.ownStream;
  context.status = reinterpret_cast<Status *>(
      device::allocate(context, sizeof(Status), /*isZeroed=*/true));
  return context.status && context.queue.open() && loadKernels(context) &&
         (!host.blas || context.products.open(*host.blas)) &&
         uploadWeights(context, options);
}

device::Context *device::open(WeftSession &session,
                              const WeftSessionOptions &options,
                              const char *&refusal) {
  Host host;
  if ((refusal = findDriver(host)))
    return nullptr;
  if (options.device >= host.gpuCount) {
    refusal = refuse("there is no GPU %ld, as the driver shows %d",
                     options.device, host.gpuCount);
    return nullptr;
  }
  int number = options.device >= 0 ? options.device
                                   : session.ranks.getRank() % host.gpuCount,
      device = 0;
  if ((refusal = checkGpu(*host.driver, number, device)))
    return nullptr;

  void *memory = aligned_alloc(alignof(Context), sizeof(Context));
  if (!memory) {
    refusal = "out of memory";
    return nullptr;
  }
  auto *context = new (memory) Context(session, *host.driver);
  context->number = number;
  context->device = device;
  if (start(*context, host, options))
    return context;
  refusal = refuse("%s", session.message);
  close(context);
  return nullptr;
}

void device::close(Context *context) {
  if (!context)
    return;
  const Driver &driver = context->driver;
  if (context->context) {
    {
      Current current(*context);
      context->queue.close();
      context->products.close();
      context->collectives.close();
      for (void *memory : {static_cast<void *>(context->weights),
                           static_cast<void *>(context->status)})
        if (memory)
          driver.cuMemFree(memory);
      if (context->module)
        driver.cuModuleUnload(context->module);
      if (context->ownStream)
        driver.cuStreamDestroy(context->ownStream);
    }
    driver.cuDevicePrimaryCtxRelease(context->device);
  }
  free(static_cast<void *>(context->functions));
  context->~Context();
  free(context);
}
