// The loops that find one thread's limits. machine.py compiles and times them.

#include <stdint.h>

#if defined(__AVX512F__)
enum { Lanes = 16, Chains = 24 };
#elif defined(__AVX__)
enum { Lanes = 8, Chains = 12 };
#elif defined(__aarch64__)
enum { Lanes = 4, Chains = 24 };
#else
enum { Lanes = 4, Chains = 12 };
#endif

typedef float Floats __attribute__((vector_size(4 * Lanes)));
typedef uint32_t Words __attribute__((vector_size(4 * Lanes), aligned(4)));

// When it tunes for Intel's CPUs, Clang would split these vectors in two.
#define WHOLE_VECTORS __attribute__((min_vector_width(32 * Lanes)))

// Storing a result here keeps the compiler from dropping its loop.
static volatile float sink;

// Enough independent chains to hide the latency. Returns the operations done.
WHOLE_VECTORS int64_t multiplyAndAdd(int64_t steps) {
  Floats sums[Chains], factor = (Floats){0} + (0.5F + 0 * sink);
  for (int chain = 0; chain < Chains; ++chain)
    sums[chain] = factor + (float)chain;
  for (int64_t step = 0; step < steps; ++step) {
#pragma clang loop unroll(full)
    for (int chain = 0; chain < Chains; ++chain)
      sums[chain] = sums[chain] * factor + factor;
  }
  float total = 0;
  for (int chain = 0; chain < Chains; ++chain)
    for (int lane = 0; lane < Lanes; ++lane)
      total += sums[chain][lane];
  sink = total;
  return steps * Chains * Lanes * 2;
}

// Reads from several places at once, since some CPUs fetch faster so. Returns
// the bytes read.
WHOLE_VECTORS int64_t readMemory(const char *memory, int64_t size,
                                 int64_t streams) {
  enum { Step = 256, Ahead = 2048, Line = 64 };
  // An odd number of steps keeps the streams in different sets of the cache.
  int64_t length = (((size - Ahead) / streams / Step - 1) | 1) * Step;
  Words sum = {0};
  for (int64_t offset = 0; offset < length; offset += Step) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      const char *piece = memory + stream * length + offset;
      for (int line = 0; line < Step; line += Line)
        __builtin_prefetch(piece + line + Ahead);
      for (unsigned index = 0; index < Step / sizeof(Words); ++index)
        sum ^= ((const Words *)piece)[index];
    }
  }
  sink = (float)__builtin_reduce_xor(sum);
  return streams * length;
}
