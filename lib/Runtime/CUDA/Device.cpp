//===- Device.cpp - A GPU's memory, copies and launches -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;

bool device::Context::check(Result result, const char *what) {
  if (result == 0)
    return true;
  const char *cause = nullptr;
  driver.cuGetErrorString(result, &cause);
  return session.fail(result == api::CUDA_ERROR_OUT_OF_MEMORY
                          ? WeftOutOfMemory
                          : WeftDeviceFailure,
                      "CUDA has failed in %s: %s (%d)", what,
                      cause ? cause : "an unknown error", result);
}

int64_t device::getType() { return 2; }
int64_t device::getNumber(const Context &context) { return context.number; }
char *device::getWeights(Context &context) { return context.weights; }

void device::releaseWeights(Context &context) {
  if (context.weights)
    release(context, context.weights, context.session.weights.size + 1);
  context.weights = nullptr;
}

const char *device::setStream(Context &context, void *stream) {
  // Each run ends with a wait, so the old stream has nothing of this session's.
  context.stream = stream ? stream : context.ownStream;
  return nullptr;
}

void device::run(Context &context, void (*body)(void *), void *argument) {
  Current current(context);
  body(argument);
  context.collectives.drain();
}

char *device::allocate(Context &context, int64_t bytes, bool isZeroed) {
  Current current(context);
  const Driver &driver = context.driver;
  void *memory = nullptr;
  // A kernel may access the whole word that holds the last byte.
  Result result = driver.cuMemAlloc(&memory, (uint64_t(bytes) + loadBytes - 1) /
                                                 loadBytes * loadBytes);
  if (size_t available = 0, total = 0;
      result == api::CUDA_ERROR_OUT_OF_MEMORY &&
      driver.cuMemGetInfo(&available, &total) == 0)
    context.session.fail(WeftOutOfMemory,
                         "GPU %d is out of memory: the model needs %.1f MB "
                         "more, and %.1f of its %.1f MB are free",
                         context.number, bytes / 1e6, available / 1e6,
                         total / 1e6);
  if (!context.check(result, "allocating memory"))
    return nullptr;
  if (!isZeroed ||
      (context.check(driver.cuMemsetD8Async(memory, 0, bytes, context.stream),
                     "clearing memory") &&
       context.check(driver.cuStreamSynchronize(context.stream),
                     "clearing memory")))
    return static_cast<char *>(memory);
  driver.cuMemFree(memory);
  return nullptr;
}

void device::release(Context &context, char *memory, int64_t) {
  Current current(context);
  // Launches that are held back may use it. The driver waits for the others.
  context.queue.flush();
  context.driver.cuMemFree(memory);
}

device::Place device::locate(Context &context, const void *address) {
  unsigned type = 0;
  int number = 0;
  int attributes[] = {api::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                      api::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void *values[] = {&type, &number};
  context.driver.cuPointerGetAttributes(std::size(attributes), attributes,
                                        values, address);
  // Pinned memory may still be the target of a copy on the stream.
  if (type != api::CU_MEMORYTYPE_DEVICE)
    return type == 0 ? Place::Host : Place::Elsewhere;
  return number == context.number &&
                 reinterpret_cast<uintptr_t>(address) % loadBytes == 0
             ? Place::Here
             : Place::Elsewhere;
}

void device::copy(Context &context, char *to, const char *from, int64_t bytes) {
  Current current(context);
  if (bytes > 0 && context.queue.flush())
    context.check(context.driver.cuMemcpyAsync(to, from, bytes, context.stream),
                  "copying a tensor");
}

bool device::flush(Context &context) { return context.queue.flush(); }

bool device::wait(Context &context) {
  Current current(context);
  const Driver &driver = context.driver;
  constexpr const char *what = "running the model";
  context.queue.flush();
  Status status;
  status.failedCheck = 0;
  if (context.mayHaveFailed && weftDeviceCode.messages[0])
    context.check(driver.cuMemcpyAsync(&status, context.status,
                                       offsetof(Status, counters),
                                       context.stream),
                  what);
  context.mayHaveFailed = false;
  if (context.check(driver.cuStreamSynchronize(context.stream), what) &&
      status.failedCheck != 0) {
    context.session.refuseIndex(weftDeviceCode.messages[status.failedCheck - 1],
                                status.index, status.length);
    driver.cuMemsetD8Async(context.status, 0, sizeof(Status), context.stream);
    driver.cuStreamSynchronize(context.stream);
  }
  return context.session.status == WeftOk;
}

//===----------------------------------------------------------------------===//
// What generated code calls
//===----------------------------------------------------------------------===//

void weftLaunch(WeftSession *session, void *kernel, const int64_t *arguments,
                int64_t work) {
  device::Context &context = *session->device;
  const auto &info = *static_cast<const KernelInfo *>(kernel);
  context.mayHaveFailed = true;
  if (info.name)
    context.queue.launch(info, arguments, work);
  else if (work > 0)
    context.queue.call(
        [](device::Context &context, const int64_t *words, Handle stream) {
          return context.products.multiply(
              *reinterpret_cast<const MatmulArguments<Word> *>(words), stream);
        },
        arguments, info.wordCount);
  session->ranks.poll();
}

bool weftReleaseWeights(WeftSession *, const int64_t *) { return true; }
