//===- Thread.h - What one thread of a kernel can do ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Kernels reach the hardware only through this. On the host, the simulator
// defines the same functions. All lanes of a warp call its functions together.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_KERNELS_THREAD_H
#define WEFT_LIB_RUNTIME_CUDA_KERNELS_THREAD_H

#include "weft/Runtime/CUDA.h"

namespace mlir::weft::runtime::cuda {

/// What the widest load moves.
using Quad = uint32_t __attribute__((vector_size(loadBytes)));

#ifndef __NVPTX__

#define WEFT_UNROLL
#define WEFT_UNROLL_BY(count)

int getThread();
char *getShared();

/// Waits for the block's threads, and returns true if one of them `votes`.
bool syncBlock(bool votes = false);
/// Orders this thread's accesses of memory, as other blocks see them.
void fence();
uint32_t shuffle(uint32_t value, int lane);

/// These take aligned addresses. The second is for what is read only once.
Quad loadQuad(const char *address);
Quad streamQuad(const char *address);
void storeQuad(char *address, Quad value);

/// Starts to copy a `Quad` to shared memory, or zeros if `isReal` is false.
void startCopy(char *shared, const char *source, bool isReal);
void finishCopies();

/// `ldmatrix.x4`: lanes 8i to 8i + 7 give the rows of matrix i.
Quad loadMatrices(const char *row, bool transposes);
/// `mma.m16n8k16`, with sums in f32.
void multiplyTiles(float (&sums)[4], Quad lhs, uint32_t rhs0, uint32_t rhs1,
                   Element type);

inline float powerOfTwo(float x) { return __builtin_exp2f(x); }
inline float hyperbolicTangent(float x) { return __builtin_tanhf(x); }

#else

#define WEFT_PRAGMA(text) _Pragma(#text)
#define WEFT_UNROLL WEFT_PRAGMA(unroll)
#define WEFT_UNROLL_BY(count) WEFT_PRAGMA(unroll count)

extern "C"
    __attribute__((address_space(3), aligned(loadBytes))) char weftShared[];

inline int getThread() { return __nvvm_read_ptx_sreg_tid_x(); }
inline char *getShared() { return (char *)weftShared; }

inline uint32_t toSharedAddress(const char *address) {
  return (uintptr_t)(__attribute__((address_space(3))) const char *)address;
}

inline bool syncBlock(bool votes) { return __nvvm_bar0_or(votes); }
inline void syncBlock() { __syncthreads(); }
inline void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

inline uint32_t shuffle(uint32_t value, int lane) {
  return __nvvm_shfl_sync_idx_i32(~0U, value, lane, warpSize - 1);
}

inline Quad loadQuad(const char *address) {
  return *reinterpret_cast<const Quad *>(address);
}

inline Quad streamQuad(const char *address) {
  uint32_t a, b, c, d;
  asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
               : "l"(address));
  return Quad{a, b, c, d};
}

inline void storeQuad(char *address, Quad value) {
  *reinterpret_cast<Quad *>(address) = value;
}

inline void startCopy(char *shared, const char *source, bool isReal) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   toSharedAddress(shared)),
               "l"(source), "r"(isReal ? loadBytes : 0)
               : "memory");
}

inline void finishCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

inline Quad loadMatrices(const char *row, bool transposes) {
  uint32_t a, b, c, d;
#define WEFT_LOAD_MATRICES(Modifier)                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" Modifier                        \
               ".shared.b16 {%0, %1, %2, %3}, [%4];"                           \
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)                            \
               : "r"(toSharedAddress(row))                                     \
               : "memory")
  if (transposes)
    WEFT_LOAD_MATRICES(".trans");
  else
    WEFT_LOAD_MATRICES("");
  return Quad{a, b, c, d};
}

inline void multiplyTiles(float (&sums)[4], Quad lhs, uint32_t rhs0,
                          uint32_t rhs1, Element type) {
#define WEFT_MULTIPLY_TILES(Type)                                              \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." Type "." Type ".f32 "  \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                \
               "{%0, %1, %2, %3};"                                             \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])    \
               : "r"(lhs[0]), "r"(lhs[1]), "r"(lhs[2]), "r"(lhs[3]),           \
                 "r"(rhs0), "r"(rhs1))
  if (type == Element::F16)
    WEFT_MULTIPLY_TILES("f16");
  else
    WEFT_MULTIPLY_TILES("bf16");
}

inline float powerOfTwo(float x) { return __nvvm_ex2_approx_ftz_f(x); }
inline float hyperbolicTangent(float x) { return __builtin_tanhf(x); }

#endif

inline int getLane() { return getThread() % unsigned(warpSize); }
inline int getWarp() { return getThread() / unsigned(warpSize); }

/// A loop that is no loop even before optimising. A kernel's constants are
/// found only in structs that no variable indexes.
template <int Count, typename Body>
void repeat(Body body) {
  if constexpr (Count > 0) {
    repeat<Count - 1>(body);
    body(Count - 1);
  }
}

/// Numbers the threads of a launch.
inline uint64_t getItem(int64_t block) {
  return block * blockSize + getThread();
}

inline float shuffle(float value, int lane) {
  return __builtin_bit_cast(float,
                            shuffle(__builtin_bit_cast(uint32_t, value), lane));
}

/// Gives each of `lanes` neighbours their sum.
inline float sumOverLanes(float value, int lanes) {
  WEFT_UNROLL
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value += shuffle(value, getLane() ^ distance);
  return value;
}

} // namespace mlir::weft::runtime::cuda

/// Declares the body of a kernel, which each of its blocks runs.
#define WEFT_KERNEL(name, ...)                                                 \
  extern "C" void name(const __VA_ARGS__ &a, int64_t block, Status &status)

#endif // WEFT_LIB_RUNTIME_CUDA_KERNELS_THREAD_H
