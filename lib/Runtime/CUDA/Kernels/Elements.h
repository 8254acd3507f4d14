//===- Elements.h - Reading and writing elements by type --------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_KERNELS_ELEMENTS_H
#define WEFT_LIB_RUNTIME_CUDA_KERNELS_ELEMENTS_H

#include "Thread.h"

namespace mlir::weft::runtime::cuda {

inline int getBytes(Element real) {
  return real == Element::F32 ? 4 : real == Element::E4M3 ? 1 : 2;
}

template <int Rank, typename... Indices>
char *locate(const Tensor<Rank> &tensor, Indices... indices) {
  int64_t offset = 0, axis = 0;
  ((offset += indices * tensor.strides[axis++]), ...);
  return tensor.data + offset * tensor.bytes;
}

inline uint64_t loadBits(const char *address, int64_t bytes) {
  return bytes == 1   ? *reinterpret_cast<const uint8_t *>(address)
         : bytes == 2 ? *reinterpret_cast<const uint16_t *>(address)
         : bytes == 4 ? *reinterpret_cast<const uint32_t *>(address)
                      : *reinterpret_cast<const uint64_t *>(address);
}

inline void storeBits(char *address, int64_t bytes, uint64_t bits) {
  if (bytes == 1)
    *reinterpret_cast<uint8_t *>(address) = bits;
  else if (bytes == 2)
    *reinterpret_cast<uint16_t *>(address) = bits;
  else if (bytes == 4)
    *reinterpret_cast<uint32_t *>(address) = bits;
  else
    *reinterpret_cast<uint64_t *>(address) = bits;
}

/// Reads the lowest bits. E4M3's NaN is not known.
inline float toFloat(uint32_t bits, Element type) {
  if (type == Element::F16)
    return __builtin_bit_cast(_Float16, static_cast<uint16_t>(bits));
  if (type == Element::E4M3)
    return __builtin_bit_cast(float, (bits & 0x80) << 24 | (bits & 0x7f)
                                                               << 20) *
           0x1p120F;
  return __builtin_bit_cast(float, type == Element::BF16 ? bits << 16 : bits);
}

inline uint32_t toBits(float value, Element type) {
  if (type == Element::F16)
    return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
  if (type == Element::BF16)
    return __builtin_bit_cast(uint16_t, static_cast<__bf16>(value));
  return __builtin_bit_cast(uint32_t, value);
}

inline uint32_t toPair(float low, float high, Element type) {
  return toBits(low, type) | toBits(high, type) << 16;
}

inline int64_t loadIndex(const char *address) { return loadBits(address, 8); }

inline float loadFloat(const char *address, Element type) {
  if (type == Element::E4M3 && (*address & 0x7f) == 0x7f)
    return __builtin_nanf("");
  return toFloat(loadBits(address, getBytes(type)), type);
}

inline void storeFloat(char *address, Element type, float value) {
  storeBits(address, getBytes(type), toBits(value, type));
}

template <int Rank, typename... Indices>
float read(const Tensor<Rank> &tensor, Indices... indices) {
  return loadFloat(locate(tensor, indices...), tensor.type);
}

/// Returns the field of `bits` at `index`, in the lowest bits of a word.
inline uint32_t getField(Quad fields, int index, int bits) {
  return fields[index * bits / 32] >> index * bits % 32;
}

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_KERNELS_ELEMENTS_H
