//===- Library.cpp - A compiled model, loaded -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace weft::provider;

template <typename Function>
Function *Library::find(const char *name) const {
  if (void *symbol = dlsym(handle.get(), name))
    return reinterpret_cast<Function *>(symbol);
  throw std::runtime_error(std::string("the compiled model lacks ") + name);
}

Library::Library(const std::filesystem::path &path) {
  size_t size = std::filesystem::file_size(path);
  int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void *start = file < 0 ? MAP_FAILED
                         : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  int code = errno;
  close(file);
  if (start == MAP_FAILED)
    throw std::system_error(code, std::generic_category(),
                            "cannot read " + path.string());
  mapping = {start, [size](void *memory) { munmap(memory, size); }};
  bytes = {static_cast<const char *>(start), size};

  void *loaded =
      dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!loaded)
    throw std::runtime_error(
        std::string("the compiled model cannot be loaded: ") + dlerror());
  handle = {loaded, dlclose};
  signature = find<decltype(weftGetSignature)>("weftGetSignature")();
  if (signature->version != WEFT_MODEL_VERSION)
    throw std::runtime_error(
        "the model was compiled by another release of Weft");
  if (const char *reason;
      find<decltype(weftCheckHost)>("weftCheckHost")(&reason) != WeftOk)
    throw std::runtime_error(reason);

  runsOnHost = find<decltype(weftGetDeviceType)>("weftGetDeviceType")() == 1;
  createSession = find<decltype(weftCreateSessionWithOptions)>(
      "weftCreateSessionWithOptions");
  destroySession = find<decltype(weftDestroySession)>("weftDestroySession");
  runInto = find<decltype(weftRunInto)>("weftRunInto");
  getMessage = find<decltype(weftGetMessage)>("weftGetMessage");
}
