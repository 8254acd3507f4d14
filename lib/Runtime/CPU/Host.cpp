//===- Host.cpp - Whether this CPU can run the model ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Core/Memory.h"
#include "weft/Runtime/ABI.h"

#include <cstdio>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#endif

using namespace mlir::weft::runtime;

#ifdef __x86_64__
namespace {
enum Register { EAX, EBX, ECX, EDX };
/// The bits of XCR0 that say that the system saves a kind of register.
enum SavedState : unsigned { None = 0, YMM = 0x6, ZMM = 0xe6, APX = 0x80000 };

struct Feature {
  const char *name;
  unsigned leaf, subleaf;
  Register where;
  unsigned bit;
  SavedState state;
};
} // namespace

/// The features that LLVM uses in plain code, without being asked by
/// intrinsics.
static constexpr Feature features[] = {
    {"sse3", 1, 0, ECX, 0, None},
    {"ssse3", 1, 0, ECX, 9, None},
    {"fma", 1, 0, ECX, 12, YMM},
    {"sse4.1", 1, 0, ECX, 19, None},
    {"sse4.2", 1, 0, ECX, 20, None},
    {"movbe", 1, 0, ECX, 22, None},
    {"popcnt", 1, 0, ECX, 23, None},
    {"avx", 1, 0, ECX, 28, YMM},
    {"f16c", 1, 0, ECX, 29, YMM},
    {"bmi", 7, 0, EBX, 3, None},
    {"avx2", 7, 0, EBX, 5, YMM},
    {"bmi2", 7, 0, EBX, 8, None},
    {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"avx512ifma", 7, 0, EBX, 21, ZMM},
    {"avx512cd", 7, 0, EBX, 28, ZMM},
    {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512vbmi", 7, 0, ECX, 1, ZMM},
    {"avx512vbmi2", 7, 0, ECX, 6, ZMM},
    {"gfni", 7, 0, ECX, 8, None},
    {"avx512vnni", 7, 0, ECX, 11, ZMM},
    {"avx512bitalg", 7, 0, ECX, 12, ZMM},
    {"avx512vpopcntdq", 7, 0, ECX, 14, ZMM},
    {"avx512fp16", 7, 0, EDX, 23, ZMM},
    {"avxvnni", 7, 1, EAX, 4, YMM},
    {"avx512bf16", 7, 1, EAX, 5, ZMM},
    {"avxifma", 7, 1, EAX, 23, YMM},
    {"avxvnniint8", 7, 1, EDX, 4, YMM},
    {"avxneconvert", 7, 1, EDX, 5, YMM},
    {"avxvnniint16", 7, 1, EDX, 10, YMM},
    {"avx10.1", 7, 1, EDX, 19, ZMM},
    {"egpr", 7, 1, EDX, 21, APX},
    {"lzcnt", 0x80000001, 0, ECX, 5, None},
    {"sse4a", 0x80000001, 0, ECX, 6, None},
    {"xop", 0x80000001, 0, ECX, 11, YMM},
    {"fma4", 0x80000001, 0, ECX, 16, YMM},
    {"tbm", 0x80000001, 0, ECX, 21, None},
};

static bool hostHas(const Feature &feature) {
  unsigned words[4] = {}, saved = 0, high = 0;
  if (__get_cpuid(1, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) &&
      (words[ECX] & bit_OSXSAVE))
    asm("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  return __get_cpuid_count(feature.leaf, feature.subleaf, &words[EAX],
                           &words[EBX], &words[ECX], &words[EDX]) &&
         (words[feature.where] >> feature.bit & 1) &&
         (saved & feature.state) == feature.state;
}

static bool modelUses(const Feature &feature) {
  size_t length = strlen(feature.name);
  for (const char *next = weftSignature.features; (next = strchr(next, '+'));)
    if (strncmp(++next, feature.name, length) == 0 &&
        (next[length] == ',' || next[length] == 0))
      return true;
  return false;
}
#endif

static char refusal[256];

__attribute__((constructor)) static void checkFeatures() {
#ifdef __x86_64__
  for (const Feature &feature : features)
    if (modelUses(feature) && !hostHas(feature))
      snprintf(refusal, sizeof(refusal),
               "the model was compiled for a CPU with %s, which this one "
               "lacks; compile it again here, or with --cpu",
               feature.name);
#endif
}

WeftStatus weftCheckHost(const char **message) {
  WeftStatus status = refusal[0]           ? WeftUnsupportedCPU
                      : hasWeightTrailer() ? WeftOk
                                           : WeftDamagedFile;
  if (message)
    *message = status == WeftDamagedFile ? missingWeights : refusal;
  return status;
}
