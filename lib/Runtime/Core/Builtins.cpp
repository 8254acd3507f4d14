//===- Builtins.cpp - What LLVM's code calls, and libgcc may lack ---------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include <cstdint>

/// LLVM calls this to move a bf16, and libgcc has it only from version 13 on.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" __bf16 __truncsfbf2(float value) {
  uint32_t bits = __builtin_bit_cast(uint32_t, value);
  bits = __builtin_isnan(value) ? bits | 0x400000
                                : bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_bit_cast(__bf16, static_cast<uint16_t>(bits >> 16));
}
