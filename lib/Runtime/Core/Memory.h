//===- Memory.h - The arena and the mapped weights ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_MEMORY_H
#define WEFT_LIB_RUNTIME_CORE_MEMORY_H

#include "Device.h"
#include <cstdint>
#include <cstdlib>

namespace mlir::weft::runtime {

/// Returns zeros, or null.
char *mapHostMemory(int64_t bytes);

/// Returns the bytes of a link's tensor.
uint64_t countBytes(int64_t link, const int64_t *shape);

/// Memory that only grows, so that a run of known sizes allocates nothing.
/// All zeros is a valid, empty state.
class Region {
public:
  /// Returns null if the memory cannot be had. Growing drops the contents.
  /// Without a `device` the memory is the host's.
  char *reserve(device::Context *device, int64_t bytes);
  void release();
  int64_t getSize() const { return capacity; }
  bool contains(const void *address) const {
    return address >= start && address < start + capacity;
  }

private:
  device::Context *owner;
  char *start;
  int64_t capacity;
};

inline constexpr const char *missingWeights =
    "the weights at the end of the model's file are missing; was it stripped "
    "or cut short?";

/// Returns true if this library's file ends as it should.
bool hasWeightTrailer();

/// One rank's weights, from the end of this library's file.
class WeightMapping {
public:
  WeightMapping() = default;
  WeightMapping(const WeightMapping &) = delete;
  ~WeightMapping();

  /// Leaves `data` null if they have been cut off.
  void map(int64_t rank);
  /// Stops holding the pages of some weights, which stay readable.
  void release(const char *start, int64_t bytes);

  char *data = nullptr;
  int64_t size = 0;
};

template <typename T>
T *allocateZeros(int64_t count) {
  return static_cast<T *>(calloc(count + 1, sizeof(T)));
}

} // namespace mlir::weft::runtime

#endif // WEFT_LIB_RUNTIME_CORE_MEMORY_H
