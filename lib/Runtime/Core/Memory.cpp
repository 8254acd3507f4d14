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

char *mlir::weft::runtime::mapHostMemory(int64_t bytes) {
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<char *>(memory);
}

uint64_t mlir::weft::runtime::countBytes(int64_t link, const int64_t *shape) {
  uint64_t bytes = weftPlan.links[link].elementBytes;
  for (int64_t axis = 0; axis < weftPlan.links[link].rank; ++axis)
    bytes *= shape[axis];
  return bytes;
}

char *Region::reserve(device::Context *device, int64_t bytes) {
  if (start && bytes <= capacity)
    return start;
  if (bytes < 0 || bytes > int64_t(1) << 46)
    return nullptr;
  // A cache grows a little at every step, so such growth leaves room to spare.
  int64_t wanted = bytes + (bytes <= 2 * capacity ? bytes / 4 : 0) + 1;
  release();
  owner = device;
  start = device ? device::allocate(*device, wanted) : mapHostMemory(wanted);
  capacity = start ? wanted : 0;
  return start;
}

void Region::release() {
  if (start && owner)
    device::release(*owner, start, capacity);
  else if (start)
    munmap(start, capacity);
  start = nullptr;
  capacity = 0;
}

static int ownFile = -1;

/// Runs as the library loads, while the path that it was loaded by still holds.
__attribute__((constructor)) static void openOwnFile() {
  Dl_info library;
  if (dladdr(&ownFile, &library))
    ownFile = open(library.dli_fname, O_RDONLY | O_CLOEXEC);
}

__attribute__((destructor)) static void closeOwnFile() {
  if (ownFile >= 0)
    close(ownFile);
}

template <typename Record>
static bool readAt(int64_t offset, Record &record) {
  return pread(ownFile, &record, sizeof(record), offset) == sizeof(record);
}

bool mlir::weft::runtime::hasWeightTrailer() {
  WeightTrailer trailer;
  return readAt(lseek(ownFile, 0, SEEK_END) - sizeof(trailer), trailer) &&
         trailer.magic == weightMagic;
}

void WeightMapping::map(int64_t rank) {
  WeightTrailer trailer;
  WeightSection section;
  int64_t end = lseek(ownFile, 0, SEEK_END) - sizeof(trailer);
  if (!readAt(end, trailer) || trailer.magic != weightMagic ||
      rank >= trailer.sectionCount ||
      !readAt(end - (trailer.sectionCount - rank) * sizeof(section), section) ||
      section.size < 0 || section.offset + section.size > end)
    return;
  void *memory = mmap(nullptr, section.size + 1, PROT_READ, MAP_PRIVATE,
                      ownFile, section.offset);
  data = memory == MAP_FAILED ? nullptr : static_cast<char *>(memory);
  // Weights that stream from memory would otherwise miss the TLB all the time.
  if (data)
    madvise(data, section.size, MADV_HUGEPAGE);
  size = section.size;
}

void WeightMapping::release(const char *start, int64_t bytes) {
  int64_t first = (start - data) / weightAlignment * weightAlignment;
  madvise(data + first, start + bytes - data - first, MADV_DONTNEED);
}

WeightMapping::~WeightMapping() {
  if (data)
    munmap(data, size + 1);
}
