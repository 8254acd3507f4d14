//===- Quantized.h - Layouts of narrow numbers ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Like ABI.h, this is shared by the compiler and the kernels of one model.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUNTIME_QUANTIZED_H
#define WEFT_RUNTIME_QUANTIZED_H

#include <cstdint>

namespace mlir::weft::runtime {

/// Depths are padded to a multiple of this, which fills a word at any width.
inline constexpr int64_t depthUnit = 16;

constexpr int64_t padDepth(int64_t depth) {
  return (depth + depthUnit - 1) / depthUnit * depthUnit;
}

/// A panel is a sequence of blocks. A block has a scale for each column, then
/// perhaps an f32 zero point for each, and then its values, which are unsigned.
/// A column has one 32-bit word in each row of the values. The word's byte i
/// holds depths i, i + 4 and so on, from its lowest bits up.
struct QuantizedLayout {
  int32_t block;
  /// The zero point, unless the blocks have their own.
  int16_t zero;
  uint8_t bits;
  bool isFloat : 1, hasHalfScales : 1, hasZeroPoints : 1;
  /// Whether the CPU multiplies and sums four bytes in one instruction.
  bool hasDotProduct : 1;
  uint8_t unused : 4;

  int64_t getScaleBytes() const { return hasHalfScales ? 2 : 4; }
  /// These give the bytes for one column.
  int64_t getHeaderBytes() const { return getScaleBytes() + 4 * hasZeroPoints; }
  int64_t getBlockBytes() const { return getHeaderBytes() + block * bits / 8; }
  int64_t getColumnBytes(int64_t depth) const {
    return (depth + block - 1) / block * getBlockBytes();
  }
};
static_assert(sizeof(QuantizedLayout) == sizeof(int64_t));

/// The scale of some activations, and the sum of their integers.
struct RoundedBlock {
  float scale;
  int32_t sum;
};

/// Without a dot product, x86 adds two products of bytes in 16 bits. That holds
/// if the two activations sum to at most 128. What the few other pairs have
/// beyond that is moved to words of its own, which are multiplied afterwards.
struct Residue {
  /// Of the word's first byte. A negative one ends a row's list.
  int32_t depth;
  int32_t bytes;
};

/// The most residues that a word of activations can have. Whole numbers need
/// not fit a byte if there are residues, but may reach 255 in magnitude. Two of
/// those take four words.
constexpr int64_t getMostResidues(bool isWhole) { return isWhole ? 3 : 1; }

/// Where in its bytes a row of rounded activations has its integers (at 0), its
/// blocks, the floats of the columns that are outliers, and its residues.
struct RoundedRow {
  RoundedRow(int64_t depth, int64_t block, bool hasOutliers,
             int64_t wordResidues)
      : blocks(padDepth(depth)),
        outliers(blocks + (blocks + block - 1) / block * sizeof(RoundedBlock)),
        residues(outliers + hasOutliers * depth * sizeof(float)),
        // An odd number of lines keeps rows from sharing a set of the cache.
        bytes(((residues + wordResidues * (blocks / 4 + 1) * sizeof(Residue)) /
                       64 +
                   1 |
               1) *
              64) {}

  int64_t blocks, outliers, residues, bytes;
};

/// Precedes the rows. A flag for each padded column follows it, and then the
/// list of the outliers.
struct Rounding {
  static int64_t getBytes(int64_t depth) {
    return 64 + 2 * padDepth(depth) * sizeof(int32_t);
  }
  int32_t *getFlags() { return reinterpret_cast<int32_t *>(this + 1); }

  int64_t block, outlierCount;
  int32_t *outliers;
  /// As in `RoundedRow`. Only rows of one block may have residues; 0 for none.
  int64_t outlierOffset, residueOffset;
};

} // namespace mlir::weft::runtime

#endif // WEFT_RUNTIME_QUANTIZED_H
