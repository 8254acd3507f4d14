//===- Memory.cpp - The arena and the mapped weights ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory.h"

#include "weft/Runtime/ABI.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace mlir::weft::runtime;

char *Region::reserve(int64_t bytes) {
  if (start && bytes <= capacity)
    return start;
  if (bytes < 0 || bytes > int64_t(1) << 46)
    return nullptr;
  // A cache grows at every step, so growth leaves room to spare.
  int64_t wanted = bytes + (start ? bytes / 4 : 0) + 1;
  release();
  void *memory = mmap(nullptr, wanted, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return nullptr;
  madvise(memory, wanted, MADV_HUGEPAGE);
  capacity = wanted;
  return start = static_cast<char *>(memory);
}

void Region::release() {
  if (start)
    munmap(start, capacity);
  start = nullptr;
  capacity = 0;
}

static void *weights;
static WeightTrailer trailer;

/// Runs as the library loads, while the path that it was loaded by still holds.
__attribute__((constructor)) static void mapWeights() {
  Dl_info library;
  int file = dladdr(&weights, &library)
                 ? open(library.dli_fname, O_RDONLY | O_CLOEXEC)
                 : -1;
  if (file < 0)
    return;
  int64_t end = lseek(file, 0, SEEK_END) - sizeof(trailer);
  if (pread(file, &trailer, sizeof(trailer), end) == sizeof(trailer) &&
      trailer.magic == weightMagic && trailer.size == end - trailer.offset) {
    void *memory = mmap(nullptr, trailer.size + 1, PROT_READ, MAP_PRIVATE, file,
                        trailer.offset);
    weights = memory == MAP_FAILED ? nullptr : memory;
  }
  close(file);
}

__attribute__((destructor)) static void unmapWeights() {
  if (weights)
    munmap(weights, trailer.size + 1);
}

const char *mlir::weft::runtime::getWeights() {
  return static_cast<char *>(weights);
}
