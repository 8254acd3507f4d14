//===- API.h - What Weft uses of the driver, cuBLASLt and NCCL --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These are declared here so that building needs no CUDA toolkit. A test holds
// them against NVIDIA's headers, where those are installed.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_API_H
#define WEFT_LIB_RUNTIME_CUDA_API_H

#include <cstddef>
#include <cstdint>

namespace mlir::weft::runtime::cuda {

/// Each of the three libraries returns 0 for success.
using Result = int;
using Handle = void *;

struct Uuid {
  char bytes[16];
};
struct TeamId {
  char bytes[128];
};
struct Algorithm {
  uint64_t data[8];
};
struct Heuristic {
  Algorithm algorithm;
  size_t workspaceBytes;
  Result state;
  float waves;
  int reserved[4];
};

// NOLINTBEGIN(readability-identifier-naming)
namespace api {
#define WEFT_CONSTANT(name, value) inline constexpr int name = value;
#include "API.def"
} // namespace api

struct Driver {
#define WEFT_DRIVER(name, suffix, ...) Result (*name)(__VA_ARGS__);
#include "API.def"
};

struct Blas {
#define WEFT_BLAS(name, ...) Result (*name)(__VA_ARGS__);
#include "API.def"
};

struct Nccl {
#define WEFT_NCCL(name, ...) Result (*name)(__VA_ARGS__);
#include "API.def"
};
// NOLINTEND(readability-identifier-naming)

/// Each returns null if its library cannot be found, or lacks a function. A
/// library stays loaded.
const Driver *loadDriver();
const Blas *loadBlas(int driverVersion);
const Nccl *loadNccl();

/// How those reach the system, or the simulator in its place.
void *openLibrary(const char *name);
void *findSymbol(void *library, const char *name);

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_API_H
