//===- QuantizedPanels.cpp - Quantised weights, packed in panels ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedPanels.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

using runtime::depthUnit;
using runtime::padDepth;

/// Beyond this depth a sum of products of bytes could overflow.
static constexpr int64_t deepestIntegerSum = 1 << 15;

int64_t cpu::getRoundingBlock(uint64_t block, int64_t depth) {
  return std::min<uint64_t>(block, padDepth(depth));
}

int64_t cpu::getRoundingBlock(FakeQuantizeOp op) {
  return getRoundingBlock(op.getBlock().value_or(INT64_MAX),
                          op.getType().getShape().back());
}

bool cpu::takesIntegers(const QuantizedMatrix &matrix, int64_t block) {
  const runtime::QuantizedLayout &layout = matrix.layout;
  return !layout.isFloat && block % depthUnit == 0 &&
         block <= deepestIntegerSum &&
         (layout.block >= matrix.getDepth() || layout.block % block == 0);
}

/// Returns true if `matrix` can be multiplied with the integers of `input`.
static bool suits(const QuantizedMatrix &matrix, FakeQuantizeOp input) {
  return input.getNarrowType().isInteger() &&
         input.getType().getShape().back() == matrix.getDepth() &&
         takesIntegers(matrix, getRoundingBlock(input));
}

bool cpu::staysRounded(FakeQuantizeOp op) {
  return llvm::all_of(op->getUses(), [&](OpOperand &use) {
    if (!isa<LinearOp>(use.getOwner()) || use.getOperandNumber() != 0)
      return false;
    std::optional<QuantizedMatrix> matrix =
        QuantizedMatrix::match(findProductSource(use.getOwner()));
    return matrix && suits(*matrix, op);
  });
}

static void writePanel(const QuantizedReader &reader, ArrayRef<int64_t> columns,
                       int64_t width, raw_ostream &stream) {
  const runtime::QuantizedLayout &layout = reader.getLayout();
  ArrayRef<int64_t> depths = reader.depths;
  auto write = [&](const auto &numbers) {
    stream.write(reinterpret_cast<const char *>(numbers.data()),
                 numbers.size() * sizeof(numbers[0]));
  };
  int bits = layout.bits, perWord = 32 / bits;
  for (; !depths.empty(); depths = depths.drop_front(
                              std::min<size_t>(layout.block, depths.size()))) {
    ArrayRef<int64_t> block = depths.take_front(layout.block);
    int64_t someDepth = std::max<int64_t>(*llvm::max_element(block), 0);
    std::vector<float> factors(width), zeros(width);
    std::vector<uint32_t> words(layout.block / perWord * width);
    for (auto [i, column] : llvm::enumerate(columns)) {
      if (column == Partition::zero)
        continue;
      factors[i] = reader.getScale(someDepth, column);
      zeros[i] =
          layout.hasZeroPoints ? reader.getZeroPoint(someDepth, column) : 0;
    }
    for (auto [k, depth] : llvm::enumerate(block)) {
      uint32_t *row = &words[k / perWord * width];
      int shift = k % 4 * 8 + k % perWord / 4 * bits;
      for (size_t i = 0; i < columns.size(); ++i) {
        uint32_t value =
            depth == Partition::zero || columns[i] == Partition::zero
                ? layout.zero
                : reader.getValue(depth, columns[i]);
        row[i] |= value << shift;
        // The kernels would read E4M3's NaN as a number.
        if (layout.isFloat && (value & 0x7f) == 0x7f)
          factors[i] = NAN;
      }
    }
    if (layout.hasHalfScales)
      write(llvm::map_to_vector(factors, roundToF16));
    else
      write(factors);
    if (layout.hasZeroPoints)
      write(zeros);
    write(words);
  }
}

void cpu::writeQuantized(exec::PackOp op, int64_t shard, raw_ostream &stream) {
  QuantizedReader reader(op, shard);
  size_t width = getParameter(op, "width");
  for (size_t first = 0; first < reader.columns.size(); first += width)
    writePanel(reader, reader.columns.drop_front(first).take_front(width),
               width, stream);
}

PackedWeight cpu::packQuantized(exec::Lowering &lowering,
                                const QuantizedMatrix &matrix,
                                VectorUnit unit) {
  int64_t width = runtime::getPanelWidth(unit.lanes, unit.registers);
  Value buffer =
      matrix.pack(lowering, "quantized",
                  makeParameter(lowering.getContext(), "width", width),
                  llvm::alignTo(matrix.getColumns(), width) *
                      matrix.layout.getColumnBytes(matrix.getDepth()));
  PackedWeight packed{buffer,
                      {matrix.getDepth(), matrix.getColumns()},
                      runtime::WeightFormat::Quantized,
                      matrix.layout};
  packed.layout.hasDotProduct = unit.hasByteDot;
  return packed;
}
