//===- API.cpp - Loading the driver, cuBLASLt and NCCL --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "API.h"

#include <pthread.h>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;

namespace {
struct Binder {
  template <typename Function>
  void bind(Function *&function, const char *name) {
    function = library ? reinterpret_cast<Function *>(findSymbol(library, name))
                       : nullptr;
    library = function ? library : nullptr;
  }

  /// Null once a function was missing.
  void *library;
};
} // namespace

/// Loads a table once, without the C++ library's guard for statics.
template <typename Table, typename Fill>
static const Table *loadOnce(Fill fill) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static Table table;
  static bool isLoaded;
  pthread_mutex_lock(&mutex);
  bool succeeds = isLoaded = isLoaded || fill(table);
  pthread_mutex_unlock(&mutex);
  return succeeds ? &table : nullptr;
}

const Driver *cuda::loadDriver() {
  return loadOnce<Driver>([](Driver &table) {
    Binder binder{openLibrary("libcuda.so.1")};
#define WEFT_DRIVER(name, suffix, ...) binder.bind(table.name, #name #suffix);
#include "API.def"
    return binder.library != nullptr;
  });
}

const Blas *cuda::loadBlas(int driverVersion) {
  return loadOnce<Blas>([&](Blas &table) {
    Binder binder{driverVersion >= 13000 ? openLibrary("libcublasLt.so.13")
                                         : nullptr};
    if (!binder.library)
      binder.library = openLibrary("libcublasLt.so.12");
#define WEFT_BLAS(name, ...) binder.bind(table.name, #name);
#include "API.def"
    return binder.library != nullptr;
  });
}

const Nccl *cuda::loadNccl() {
  return loadOnce<Nccl>([](Nccl &table) {
    Binder binder{openLibrary("libnccl.so.2")};
#define WEFT_NCCL(name, ...) binder.bind(table.name, #name);
#include "API.def"
    return binder.library != nullptr;
  });
}
