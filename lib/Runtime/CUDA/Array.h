//===- Array.h - A growing array that needs only the C library --*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_ARRAY_H
#define WEFT_LIB_RUNTIME_CUDA_ARRAY_H

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>

namespace mlir::weft::runtime::cuda {

/// For elements that can be moved as bytes.
template <typename Element>
class Array {
public:
  Array() = default;
  Array(const Array &) = delete;
  ~Array() { free(static_cast<void *>(elements)); }

  /// Returns false if there is no memory.
  [[nodiscard]] bool append(const Element *first, int64_t added) {
    if (count + added > capacity) {
      void *larger = realloc(static_cast<void *>(elements),
                             2 * (count + added) * sizeof(Element));
      if (!larger)
        return false;
      elements = static_cast<Element *>(larger);
      capacity = 2 * (count + added);
    }
    std::copy_n(first, added, end());
    count += added;
    return true;
  }
  void clear() { count = 0; }

  int64_t size() const { return count; }
  Element *begin() const { return elements; }
  Element *end() const { return elements + count; }
  Element &operator[](int64_t index) const { return elements[index]; }

private:
  Element *elements = nullptr;
  int64_t count = 0, capacity = 0;
};

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_ARRAY_H
