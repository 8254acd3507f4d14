//===- Driver.cpp - Devices, memory and kernels ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;
using namespace mlir::weft::runtime::cuda::simulator;

std::mutex simulator::mutex;

int64_t simulator::getSetting(const char *name, int64_t otherwise) {
  const char *given = getenv("WEFT_SIMULATOR");
  std::string all = std::string(",") + (given ? given : ""),
              key = std::string(",") + name + "=";
  size_t place = all.find(key);
  return place == std::string::npos ? otherwise
                                    : atoll(all.c_str() + place + key.size());
}

void simulator::trace(const char *format, ...) {
  if (!getSetting("trace", 0))
    return;
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof(line), format, arguments);
  va_end(arguments);
  fprintf(stderr, "simulator: %s\n", line);
}

void simulator::require(bool holds, const char *rule) {
  if (holds)
    return;
  fprintf(stderr, "simulator: error: %s\n", rule);
  abort();
}

void *cuda::openLibrary(const char *name) {
  bool isInstalled = strstr(name, "libcuda.")    ? getSetting("driver", 1)
                     : strstr(name, "libcublas") ? getSetting("cublaslt", 1)
                                                 : getSetting("nccl", 0);
  return isInstalled ? &mutex : nullptr;
}

void *cuda::findSymbol(void *, const char *symbol) {
#define WEFT_BLAS(name, ...) WEFT_FIND(name, #name)
#define WEFT_NCCL(name, ...) WEFT_FIND(name, #name)
#define WEFT_DRIVER(name, suffix, ...) WEFT_FIND(name, #name #suffix)
#define WEFT_FIND(name, exported)                                              \
  if (strcmp(symbol, exported) == 0)                                           \
    return reinterpret_cast<void *>(simulator::name);
#include "../API.def"
  return nullptr;
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

static constexpr Result noDevice = 100;

/// A context is one more than its GPU's number.
static constexpr int deepestStack = 8;
static thread_local intptr_t contexts[deepestStack];
static thread_local int contextCount;

int simulator::getCurrentGpu() {
  require(contextCount > 0, "this call needs a current context");
  return contexts[contextCount - 1] - 1;
}

Result simulator::cuInit(unsigned) {
  return getSetting("gpus", 1) > 0 ? 0 : noDevice;
}

Result simulator::cuGetErrorString(Result error, const char **text) {
  *text = error == noDevice ? "no CUDA-capable device is detected"
                            : "out of memory";
  return 0;
}

Result simulator::cuDriverGetVersion(int *version) {
  *version = getSetting("driver", 13000);
  return 0;
}

Result simulator::cuDeviceGetCount(int *count) {
  *count = getSetting("gpus", 1);
  return 0;
}

Result simulator::cuDeviceGet(int *device, int number) {
  require(number >= 0 && number < getSetting("gpus", 1),
          "a GPU's number must be below their count");
  *device = number;
  return 0;
}

Result simulator::cuDeviceGetAttribute(int *value, int attribute, int) {
  int architecture = getSetting("sm", 90);
  *value = attribute == api::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
               ? architecture / 10
               : architecture % 10;
  return 0;
}

Result simulator::cuDeviceGetUuid(Uuid *uuid, int device) {
  *uuid = {{static_cast<char>(device)}};
  return 0;
}

Result simulator::cuDevicePrimaryCtxRetain(Handle *context, int device) {
  *context = __builtin_bit_cast(Handle, intptr_t(device) + 1);
  return 0;
}

Result simulator::cuDevicePrimaryCtxRelease(int) { return 0; }

Result simulator::cuCtxPushCurrent(Handle context) {
  require(context && contextCount < deepestStack,
          "contexts must be pushed and popped in pairs");
  contexts[contextCount++] = reinterpret_cast<intptr_t>(context);
  return 0;
}

Result simulator::cuCtxPopCurrent(Handle *context) {
  *context = __builtin_bit_cast(Handle, intptr_t(getCurrentGpu()) + 1);
  --contextCount;
  return 0;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Result simulator::cuMemAlloc(void **memory, size_t bytes) {
  Lock lock(mutex);
  trace("allocate %zu", bytes);
  return (*memory = allocate(bytes, getCurrentGpu()))
             ? 0
             : api::CUDA_ERROR_OUT_OF_MEMORY;
}

Result simulator::cuMemAllocHost(void **memory, size_t bytes) {
  Lock lock(mutex);
  return (*memory = allocate(bytes, -1)) ? 0 : api::CUDA_ERROR_OUT_OF_MEMORY;
}

Result simulator::cuMemFree(void *memory) {
  Lock lock(mutex);
  finishStreams(getCurrentGpu());
  release(memory);
  return 0;
}

Result simulator::cuMemFreeHost(void *memory) {
  Lock lock(mutex);
  release(memory);
  return 0;
}

Result simulator::cuMemGetInfo(size_t *available, size_t *total) {
  Lock lock(mutex);
  *available = countFreeBytes(getCurrentGpu());
  *total = countAllBytes();
  return 0;
}

Result simulator::cuPointerGetAttributes(unsigned count, int *attributes,
                                         void **values, const void *address) {
  Lock lock(mutex);
  const Allocation *allocation = findAllocation(address);
  for (unsigned i = 0; i < count; ++i)
    *static_cast<int *>(values[i]) =
        !allocation ? 0
        : attributes[i] == api::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            ? allocation->gpu
        : allocation->gpu < 0 ? api::CU_MEMORYTYPE_HOST
                              : api::CU_MEMORYTYPE_DEVICE;
  return 0;
}

Result simulator::cuMemcpyAsync(void *to, const void *from, size_t bytes,
                                Handle stream) {
  Lock lock(mutex);
  const Allocation *target = findAllocation(to), *source = findAllocation(from);
  require((!target || isOnGpu(to, bytes, target->gpu)) &&
              (!source || isOnGpu(from, bytes, source->gpu)),
          "a copy must stay within its allocations");
  require((target && source) || !isCapturing(stream),
          "a capture cannot copy unpinned memory");
  bool toGpu = target && target->gpu >= 0, fromGpu = source && source->gpu >= 0;
  std::string kind = (toGpu == fromGpu ? "copy "
                      : toGpu          ? "upload "
                                       : "download ") +
                     std::to_string(bytes);
  // Unpinned memory is staged at once.
  const auto *first = static_cast<const char *>(from);
  std::vector<char> staged(first, source ? first : first + bytes);
  enqueue(stream, kind.c_str(),
          [=, isStaged = !source, staged = std::move(staged)] {
            memcpy(to, isStaged ? staged.data() : from, bytes);
          });
  return 0;
}

Result simulator::cuMemsetD8Async(void *to, unsigned char byte, size_t bytes,
                                  Handle stream) {
  Lock lock(mutex);
  require(isOnGpu(to, bytes, getCurrentGpu()),
          "only a GPU's memory can be set");
  enqueue(stream, "fill", [=] { memset(to, byte, bytes); });
  return 0;
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

namespace {
struct Function {
  const KernelInfo *kernel;
  unsigned sharedLimit = 48 << 10;
};
using Module = std::map<std::string, Function>;
} // namespace

Result simulator::cuModuleLoadDataEx(Handle *result, const void *, unsigned,
                                     int *, void **) {
  getCurrentGpu();
  trace("compile");
  auto *module = new Module;
  for (int64_t i = 0; i < weftDeviceCode.kernelCount; ++i)
    if (const KernelInfo *kernel = weftDeviceCode.kernels[i]; kernel->name)
      (*module)[kernel->name].kernel = kernel;
  *result = module;
  return 0;
}

Result simulator::cuModuleUnload(Handle module) {
  delete static_cast<Module *>(module);
  return 0;
}

Result simulator::cuModuleGetFunction(Handle *function, Handle module,
                                      const char *name) {
  *function = &(*static_cast<Module *>(module))[name];
  return 0;
}

Result simulator::cuFuncSetAttribute(Handle function, int attribute,
                                     int value) {
  require(attribute == api::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
              value >= 0 && value <= mostSharedBytes,
          "a block may have at most 99 KiB of shared memory");
  static_cast<Function *>(function)->sharedLimit = value;
  return 0;
}

Result simulator::cuLaunchKernel(Handle handle, unsigned x, unsigned y,
                                 unsigned z, unsigned threadsX,
                                 unsigned threadsY, unsigned threadsZ,
                                 unsigned sharedBytes, Handle stream,
                                 void **parameters, void **) {
  Lock lock(mutex);
  const Function &function = *static_cast<Function *>(handle);
  require(x >= 1 && x <= INT32_MAX, "a grid has from 1 to 2^31 - 1 blocks");
  require(y * z * threadsY * threadsZ == 1 && threadsX == blockSize,
          "the simulator has one axis, and one size of block");
  require(sharedBytes <= function.sharedLimit,
          "a kernel must be allowed its shared memory");
  const KernelInfo *kernel = function.kernel;
  auto *words = *static_cast<const int64_t **>(parameters[0]);
  auto *status = *static_cast<Status **>(parameters[1]);
  require(
      isOnGpu(words, kernel->wordCount * sizeof(int64_t), getCurrentGpu()) &&
          isOnGpu(status, sizeof(Status), getCurrentGpu()),
      "a kernel's words must be on its GPU");
  enqueue(stream, "kernel", [=] {
    require(std::none_of(words, words + kernel->wordCount, isOnHost),
            "a kernel cannot reach the host's memory");
    runKernel(kernel->entry, x, sharedBytes, words, status);
  });
  return 0;
}
