//===- headers.cpp - Weft's declarations against NVIDIA's -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "API.h"

#include <cublasLt.h>
#include <cuda.h>
#include <nccl.h>
#include <string_view>

using namespace mlir::weft::runtime::cuda;

/// Parameters of the same sizes are passed alike, as none is a float.
template <typename Ours, typename... OurParameters, typename Theirs,
          typename... TheirParameters>
constexpr bool areAlike(Ours (*)(OurParameters...),
                        Theirs (*)(TheirParameters...)) {
  return sizeof(Ours) == sizeof(Theirs) &&
         ((sizeof(OurParameters) == sizeof(TheirParameters)) && ...);
}

#define SPELL(name) #name
#define WEFT_CONSTANT(name, value) static_assert(::name == (value));
#define WEFT_ALIKE(name, ...)                                                  \
  static_assert(                                                               \
      areAlike(static_cast<Result (*)(__VA_ARGS__)>(nullptr), ::name));
#define WEFT_BLAS WEFT_ALIKE
#define WEFT_NCCL WEFT_ALIKE
// A name with a suffix is declared as it is, whatever a newer header prefers.
#define WEFT_DRIVER(name, suffix, ...)                                         \
  WEFT_ALIKE(name##suffix, __VA_ARGS__)                                        \
  static_assert(std::string_view(#suffix) != "" ||                             \
                std::string_view(#name) == SPELL_EXPANDED(name));
#define SPELL_EXPANDED(name) SPELL(name)
#include "API.def"

static_assert(sizeof(Uuid) == sizeof(CUuuid));
static_assert(sizeof(Heuristic) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(Heuristic, state) ==
              offsetof(cublasLtMatmulHeuristicResult_t, state));
