//===- CUDA.h - What the CUDA target and its kernels share ------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Like ABI.h, this is shared by the compiler and the runtime of one model. Each
// kernel's arguments are declared once, over a template `Field`: a kernel reads
// them as words, and the compiler fills them with symbolic sizes and views.
//
// The compiler makes a copy of a kernel for each set of arguments that it
// knows, so a type or a head size costs nothing when the model runs.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUNTIME_CUDA_H
#define WEFT_RUNTIME_CUDA_H

#include <stdint.h>

namespace mlir::weft::runtime::cuda {

inline constexpr int warpSize = 32, blockWarps = 4,
                     blockSize = warpSize * blockWarps;
/// The bytes of the widest load, and so the alignment that kernels gain from.
inline constexpr int loadBytes = 16;
/// The shared memory that a block may have on every GPU from sm_80 on.
inline constexpr int64_t mostSharedBytes = 99 << 10;

enum class Element : int64_t { Integer, F16, BF16, F32, F64, E4M3 };

/// Its `bytes`, which are one element's, are 0 if it is absent.
template <int Rank>
struct Tensor {
  char *data;
  int64_t sizes[Rank], strides[Rank];
  Element type;
  int64_t bytes;
};

/// A generated function of single elements. It takes the addresses of its
/// operands, and then that of its result.
using ScalarFunction = void (*)(void *const *addresses);

/// What the kernels of a session share.
struct Status {
  /// One more than the number of the check that has failed, or 0. Once it is
  /// set, kernels do nothing.
  int32_t failedCheck;
  int64_t index, length;
  /// Zeros, which a kernel may count with if it leaves them so.
  static constexpr int counterCount = 256;
  int32_t counters[counterCount];
};

template <typename Type>
using Word = Type;

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

/// A weight has a record for each column: its values along the depth, lowest
/// bits first, and then perhaps a scale and an f32 zero point for each block of
/// those. Each part is padded to a multiple of `loadBytes`.
template <template <typename> class Field>
struct Packed {
  Field<Tensor<1>> records;
  Field<int64_t> recordBytes, depth;
  /// Integers are unsigned.
  Field<Element> type, scaleType;
  Field<int64_t> bits;
  /// A `block` of 0 has no scales, and `zerosAt` of 0 no zero points but
  /// `zero`.
  Field<int64_t> block, scalesAt, zerosAt, zero;
};

inline constexpr int mostProducts = 3, mostOperands = 16;
/// How many rows a warp multiplies with its column at a time.
inline constexpr int productRows = 4;

template <template <typename> class Field>
struct LinearArguments {
  struct Product {
    Field<Tensor<2>> input;
    Field<int64_t> isAligned;
    Packed<Field> weight;
    Field<Element> type;
  } products[mostProducts];
  /// What else the epilogue reads, and then what it writes.
  Field<Tensor<2>> operands[mostOperands];
  Field<int64_t> productCount, operandCount, rows, columns;
  Field<ScalarFunction> epilogue;
};

/// A band is an expert and up to `productRows` slots that chose it. Each is a
/// row of `bands`, with -1 in the places that are spare.
template <template <typename> class Field>
struct BandArguments {
  Field<Tensor<1>> indices, counts;
  Field<Tensor<2>> bands;
};

/// The weights have the experts side by side, and the result a row for each
/// slot. `shares` weigh the input.
template <template <typename> class Field>
struct ExpertArguments {
  typename LinearArguments<Field>::Product products[2];
  Field<Tensor<2>> biases[2], bands, result;
  Field<Tensor<1>> shares;
  Field<int64_t> productCount, slotsPerRow;
  Field<ScalarFunction> activation;
};

/// Each row of the result is the weighted sum of its slots' terms.
template <template <typename> class Field>
struct MixArguments {
  Field<Tensor<2>> terms, result;
  Field<Tensor<1>> shares;
  Field<int64_t> slotsPerRow;
};

/// Each row of `result` is the weight's column that `ids` names, or else the
/// one of its own number.
template <template <typename> class Field>
struct UnpackArguments {
  Packed<Field> weight;
  Field<Tensor<1>> ids;
  Field<int64_t> columns;
  Field<Tensor<2>> result;
};

/// For cuBLASLt each matrix has dense rows or dense columns, and the result
/// dense rows.
template <template <typename> class Field>
struct MatmulArguments {
  Field<Tensor<3>> lhs, rhs, result;
  Field<int64_t> allowsTF32;
};

//===----------------------------------------------------------------------===//
// Attention, and what surrounds it
//===----------------------------------------------------------------------===//

inline constexpr int largestHeadSize = 256;

/// How a block of attention lays out its shared memory: queries, keys and then
/// values, in rows of elements of `bytes`.
struct AttentionTiles {
  static constexpr int rows = 16 * blockWarps, mostKeys = 64;

  constexpr AttentionTiles(int keySize, int valueSize, int bytes)
      : keySize((keySize + 15) / 16 * 16),
        valueSize((valueSize + 15) / 16 * 16),
        // An odd number of loads keeps rows apart in the banks.
        keyPitch(this->keySize * bytes + loadBytes),
        valuePitch(this->valueSize * bytes + loadBytes),
        keys(keyPitch + valuePitch < 600    ? mostKeys
             : keyPitch + valuePitch < 1100 ? 32
                                            : 16) {}

  constexpr int getBytes() const {
    return (rows + keys) * keyPitch + keys * valuePitch;
  }

  int keySize, valueSize, keyPitch, valuePitch, keys;
};
static_assert(AttentionTiles(largestHeadSize, largestHeadSize, 4).getBytes() <=
              mostSharedBytes);

template <template <typename> class Field>
struct AttentionArguments {
  Field<Tensor<4>> query, key, value, mask, bias, result;
  Field<Tensor<1>> sinks, lengths;
  /// What the products take: 16 bits for the tensor cores, or f32.
  Field<Element> type;
  Field<int64_t> isQueryAligned, isCacheAligned;
  /// How far before and after its position a query sees.
  Field<int64_t> before, after;
  Field<double> scale, softcap, fill;
  Field<int64_t> nanGuard;
  /// So many blocks may share the keys of a tile of rows. Each leaves its rows,
  /// with their peaks and totals, in `partials`.
  Field<int64_t> splits;
  Field<Tensor<1>> partials;
};

/// The result may be of another type, and part of a cache.
template <template <typename> class Field>
struct RopeArguments {
  Field<Tensor<4>> input, cos, sin, result;
  Field<int64_t> width, isInterleaved, isReversed;
};

/// Positions that fall outside the cache are dropped.
template <template <typename> class Field>
struct RowWriteArguments {
  Field<Tensor<4>> cache, part;
  Field<Tensor<2>> starts;
};

/// How many positions a recurrent kernel takes at a time, and how many lanes
/// share a column of a linear attention's state.
inline constexpr int recurrenceChunk = 16, columnLanes = 4;

template <template <typename> class Field>
struct LinearAttentionArguments {
  Field<Tensor<4>> query, key, value, decay, state, result;
  Field<Tensor<3>> rate;
  Field<double> scale;
};

template <template <typename> class Field>
struct CausalConvArguments {
  Field<Tensor<3>> input, state, result;
  Field<Tensor<2>> filter;
  Field<Tensor<1>> bias;
  Field<int64_t> dilation, hasSilu, chunk;
};

/// A row has a warp or a block of `lanes`.
template <template <typename> class Field>
struct NormArguments {
  Field<Tensor<2>> input, result;
  Field<Tensor<1>> scale, bias;
  Field<double> epsilon;
  Field<int64_t> isCentered, lanes;
};

//===----------------------------------------------------------------------===//
// Primitives whose threads work together
//===----------------------------------------------------------------------===//

/// Combines each `length` elements of the last axis, with one thread or a warp
/// of `lanes`. The result has a row for each such part.
template <template <typename> class Field>
struct ReduceArguments {
  Field<Tensor<3>> input;
  Field<Tensor<2>> result;
  Field<int64_t> length, lanes, identity;
  Field<ScalarFunction> combine;
};

template <template <typename> class Field>
struct ScanArguments {
  Field<Tensor<2>> input, result;
  Field<int64_t> identity;
  Field<ScalarFunction> combine;
};

/// One round of a merge sort that keeps the first `count` of each run. Runs of
/// `width` columns, whose best are listed in `previous`, merge by `mergedRuns`.
inline constexpr int64_t mergedRuns = 32;
template <template <typename> class Field>
struct RankArguments {
  Field<Tensor<2>> input, previous, next;
  Field<int64_t> width, count, smallest;
};

/// Where updates replace, two launches first note in `owners` the last index
/// that names each row.
enum class ScatterStep : int64_t { ClearOwners, FindOwners, Update };
template <template <typename> class Field>
struct ScatterArguments {
  Field<ScatterStep> step;
  Field<Tensor<1>> indices, owners;
  Field<Tensor<2>> updates, result;
  Field<ScalarFunction> combine;
};

struct CheckArguments {
  const int64_t *indices;
  int64_t count, length, check;
};

/// Each shard's rows of a `Gathering`, one after another, go to their places.
struct PlaceArguments {
  const char *parts;
  char *whole;
  int64_t rows, partRowBytes, wholeRowBytes, positionBytes, runCount;
  /// Four numbers each, as in `Gathering::Run`.
  const int64_t *runs;
};

//===----------------------------------------------------------------------===//
// The model's code
//===----------------------------------------------------------------------===//

/// A kernel takes its words in the device's memory, so that a graph of launches
/// serves other sizes too.
using Entry = void (*)(const int64_t *words, Status *status);

/// What `weftLaunch` takes for a kernel. Its `work` is the number of blocks.
struct KernelInfo {
  /// Null for cuBLASLt, which takes `MatmulArguments`.
  const char *name;
  int64_t number, wordCount, sharedBytes;
  /// Only the simulator has it.
  Entry entry;
};

struct DeviceCode {
  const char *ptx;
  /// As in 80 for sm_80.
  int64_t architecture;
  int64_t kernelCount;
  const KernelInfo *const *kernels;
  /// The kernel of `PlaceArguments`, if the model gathers.
  const KernelInfo *placeParts;
  /// By the number of each check, and then null.
  const char *const *messages;
};

} // namespace mlir::weft::runtime::cuda

extern "C" const mlir::weft::runtime::cuda::DeviceCode weftDeviceCode;

#endif // WEFT_RUNTIME_CUDA_H
