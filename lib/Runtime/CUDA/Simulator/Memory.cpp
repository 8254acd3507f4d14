//===- Memory.cpp - Guarded and poisoned memory ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

using namespace mlir::weft::runtime::cuda;
using simulator::Allocation;

/// As the driver aligns, and a NaN in every type.
static constexpr size_t alignment = 256;
static constexpr char poison = -1;

static std::map<const char *, Allocation> allocations;
static int accessCount = 0;

/// All allocations lie in these addresses, and nothing else does.
static constexpr size_t spaceBytes = size_t(64) << 30;
static char *space;

static size_t roundUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

namespace {
/// An allocation lies at the end of its pages, between two that always fault.
struct Pages {
  explicit Pages(const Allocation &allocation)
      : bytes(roundUp(allocation.bytes, getpagesize())),
        start(allocation.start + roundUp(allocation.bytes, alignment) - bytes) {
  }

  size_t bytes;
  char *start;
};
} // namespace

static void protect(const Allocation &allocation, bool isOpen) {
  Pages pages(allocation);
  mprotect(pages.start, pages.bytes,
           isOpen || allocation.gpu < 0 ? PROT_READ | PROT_WRITE : PROT_NONE);
}

__attribute__((destructor)) static void releaseSpace() {
  if (space && allocations.empty())
    munmap(space, spaceBytes);
}

size_t simulator::countAllBytes() {
  return getSetting("memory", int64_t(8) << 30);
}

size_t simulator::countFreeBytes(int gpu) {
  size_t left = countAllBytes();
  for (const auto &[start, allocation] : allocations)
    left -= allocation.gpu == gpu ? allocation.bytes : 0;
  return left;
}

void *simulator::allocate(size_t bytes, int gpu) {
  require(bytes > 0, "an allocation needs a size");
  if (gpu >= 0 && bytes > countFreeBytes(gpu))
    return nullptr;
  size_t page = getpagesize(), inner = roundUp(bytes, page);
  if (!space)
    space = static_cast<char *>(mmap(nullptr, spaceBytes, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char *first = space + page;
  for (const auto &[start, other] : allocations)
    if (Pages pages(other); pages.start < first + inner + page)
      first = pages.start + pages.bytes + page;
  if (space == MAP_FAILED || first + inner >= space + spaceBytes)
    return nullptr;
  Allocation allocation = {first + inner - roundUp(bytes, alignment), bytes,
                           gpu};
  protect(allocation, true);
  memset(first, poison, inner);
  protect(allocation, accessCount > 0);
  allocations[allocation.start] = allocation;
  return allocation.start;
}

void simulator::release(void *start) {
  auto found = allocations.find(static_cast<char *>(start));
  require(found != allocations.end(), "only what was allocated may be freed");
  const Allocation &allocation = found->second;
  Pages pages(allocation);
  protect(allocation, true);
  auto isPoison = [](char byte) { return byte == poison; };
  require(std::all_of(pages.start, allocation.start, isPoison) &&
              std::all_of(allocation.start + allocation.bytes,
                          pages.start + pages.bytes, isPoison),
          "nothing may be written outside an allocation");
  mmap(pages.start, pages.bytes, PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  allocations.erase(found);
}

const Allocation *simulator::findAllocation(const void *address) {
  auto next = allocations.upper_bound(static_cast<const char *>(address));
  if (next == allocations.begin())
    return nullptr;
  const Allocation &allocation = std::prev(next)->second;
  return address < allocation.start + allocation.bytes ? &allocation : nullptr;
}

bool simulator::isOnGpu(const void *address, size_t bytes, int gpu) {
  const Allocation *allocation = findAllocation(address);
  return allocation && allocation->gpu == gpu &&
         static_cast<const char *>(address) + bytes <=
             allocation->start + allocation->bytes;
}

bool simulator::isOnHost(int64_t word) {
  // No size is this large.
  auto *address = __builtin_bit_cast(char *, word);
  if (word < int64_t(1) << 40 ||
      (address >= space && address < space + spaceBytes))
    return false;
  unsigned char isResident = 0;
  return mincore(address - word % getpagesize(), 1, &isResident) == 0 &&
         isResident;
}

simulator::MemoryAccess::MemoryAccess() {
  if (accessCount++ == 0)
    for (const auto &[start, allocation] : allocations)
      protect(allocation, true);
}

simulator::MemoryAccess::~MemoryAccess() {
  if (--accessCount == 0)
    for (const auto &[start, allocation] : allocations)
      protect(allocation, false);
}
