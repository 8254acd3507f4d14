//===- KernelFamilies.cpp - The CPU's parts of the runtime ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelFamilies.h"
#include "../Native/Linker.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

WEFT_EMBED_ARCHIVE(RuntimeCPU)
WEFT_EMBED_ARCHIVE(KernelsBaseline)
#ifdef __x86_64__
WEFT_EMBED_ARCHIVE(KernelsAVX2)
WEFT_EMBED_ARCHIVE(KernelsAVX512)
#endif

ArrayRef<KernelFamily> cpu::getKernelFamilies() {
  static const KernelFamily families[] = {
#ifdef __x86_64__
      {"AVX-512",
       "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
       {16, 32},
       getKernelsAVX512()},
      {"AVX2",
       "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe",
       {8, 16},
       getKernelsAVX2()},
      {"SSE2", "", {4, 16}, getKernelsBaseline()},
#else
      {"portable", "", {4, 32}, getKernelsBaseline()},
#endif
  };
  return families;
}

StringRef cpu::getDevicePart() { return getRuntimeCPU(); }
