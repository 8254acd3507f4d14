//===- QuantizedParts.cpp - Ranks' parts of a quantised weight ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedParts.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Placement.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;
using Positions = SmallVector<int64_t>;

namespace {
/// The rows or the columns of the quantised matrix that each rank takes.
struct Lines {
  /// Returns the size of the parts' blocks, given the matrix's.
  int64_t findBlock(int64_t block) const;
  /// Returns for each rank the matrix's block that each of its own lies in.
  std::vector<Positions> getBlocks(int64_t block) const;

  /// The axes of the shard that run along them.
  SmallVector<int64_t> axes;
  std::vector<Positions> byRank;
};
} // namespace

static int64_t getBlockOf(ArrayRef<int64_t> run, int64_t block) {
  return std::max<int64_t>(*llvm::max_element(run), 0) / block;
}

int64_t Lines::findBlock(int64_t block) const {
  auto fits = [&](int64_t size) {
    return llvm::all_of(byRank, [&](ArrayRef<int64_t> lines) {
      for (; !lines.empty();
           lines = lines.drop_front(std::min<size_t>(size, lines.size())))
        if (int64_t own = getBlockOf(lines.take_front(size), block);
            llvm::any_of(lines.take_front(size), [&](int64_t line) {
              return line != Partition::zero && line / block != own;
            }))
          return false;
      return true;
    });
  };
  int64_t size = std::min<int64_t>(block, byRank.front().size());
  while (!fits(size))
    --size;
  return size;
}

std::vector<Positions> Lines::getBlocks(int64_t block) const {
  int64_t size = findBlock(block);
  std::vector<Positions> blocks(byRank.size());
  for (auto [lines, own] : llvm::zip_equal(byRank, blocks))
    for (size_t first = 0; first < lines.size(); first += size)
      own.push_back(getBlockOf(
          ArrayRef(lines).drop_front(first).take_front(size), block));
  return blocks;
}

/// Lists the lines from `first` on. `unit` elements lie between two.
static void listLines(Lines &lines, ShardOp op, const StridedView &view,
                      ArrayRef<Positions> parts, int64_t first, int64_t unit) {
  for (const Positions &part : parts) {
    Positions all = {first};
    for (int64_t axis : lines.axes)
      for (int64_t start : std::exchange(all, {}))
        for (int64_t i : llvm::seq(op.getType().getDimSize(axis))) {
          int64_t position = axis == op.getAxis() ? part[i] : i;
          all.push_back(start == Partition::zero || position == Partition::zero
                            ? Partition::zero
                            : start + position * view.strides[axis] / unit);
        }
    lines.byRank.push_back(all);
  }
}

static WeightOp findWeight(Value matrix) {
  while (auto reshape = matrix.getDefiningOp<ReshapeOp>())
    matrix = reshape.getInput();
  return matrix.getDefiningOp<WeightOp>();
}

/// Stores rows and columns of a matrix whose elements have that many bits.
static Value storeLines(Value matrix, int64_t bits, char padding,
                        ArrayRef<Positions> rows, ArrayRef<Positions> columns,
                        StoreParts store) {
  MappedFile stored = findStoredBytes(matrix);
  StringRef bytes = stored->getBuffer();
  int64_t width = getByteWidth(elementOf(matrix)),
          rowBytes = typeOf(matrix).getDimSize(1) * width;
  std::string parts;
  for (auto [ownRows, ownColumns] : llvm::zip_equal(rows, columns))
    for (int64_t row : ownRows) {
      std::string fields;
      for (int64_t column : ownColumns)
        if (row == Partition::zero || column == Partition::zero)
          fields += padding;
        else if (bits < 8)
          fields += readField(bytes.data() + row * rowBytes, column, bits);
        else
          fields += bytes.substr(row * rowBytes + column * width, width);
      parts += bits < 8 ? packFields(fields, bits) : fields;
    }
  int64_t count = rows.front().size();
  return store(
      findWeight(matrix),
      typeOf(matrix).clone(
          {count, llvm::size(parts) / llvm::size(rows) / count / width}),
      parts);
}

Value weft::cutQuantized(TensorBuilder &b, ShardOp op,
                         ArrayRef<Positions> parts, StoreParts store) {
  std::optional<StridedView> view = matchStridedView(op.getInput());
  auto whole = view ? view->source.getDefiningOp<DequantizeOp>() : nullptr;
  bool isPadded = llvm::any_of(parts, [](const Positions &part) {
    return llvm::is_contained(part, Partition::zero);
  });
  if (!whole || op.getType().getNumElements() == 0 ||
      (isPadded && whole.getZeroPoints()) ||
      !llvm::all_of(whole->getOperands(), [](Value data) {
        return findStoredBytes(data) != nullptr;
      }))
    return nullptr;

  int64_t pitch = whole.getType().getDimSize(1),
          lastColumn = view->offset % pitch;
  Lines rows, columns;
  for (auto [axis, stride] : llvm::enumerate(view->strides)) {
    if (stride < 0)
      return nullptr;
    (stride % pitch == 0 ? rows : columns).axes.push_back(axis);
    lastColumn += stride % pitch == 0
                      ? 0
                      : stride * (typeOf(op.getInput()).getDimSize(axis) - 1);
  }
  if (lastColumn >= pitch)
    return nullptr;
  listLines(rows, op, *view, parts, view->offset / pitch, pitch);
  listLines(columns, op, *view, parts, view->offset % pitch, 1);

  ArrayRef<int64_t> block = whole.getBlock();
  SmallVector<Value> operands = {storeLines(whole.getValues(), whole.getBits(),
                                            whole.getZero(), rows.byRank,
                                            columns.byRank, store)};
  for (Value data : whole->getOperands().drop_front())
    operands.push_back(storeLines(
        data, elementOf(data).isInteger() ? whole.getBits() : 8, 0,
        rows.getBlocks(block[0]), columns.getBlocks(block[1]), store));
  if (llvm::is_contained(operands, nullptr))
    return nullptr;
  auto part = cast<DequantizeOp>(b.getBuilder().clone(*whole));
  part->setOperands(operands);
  part.setBlock({rows.findBlock(block[0]), columns.findBlock(block[1])});
  part.getResult().setType(whole.getType().clone(
      {llvm::size(rows.byRank[0]), llvm::size(columns.byRank[0])}));

  auto order = llvm::to_vector(llvm::concat<int64_t>(rows.axes, columns.axes));
  Value result = b.reshape(part, applyPermutation(b.shape(op), order));
  return b.cast(b.transpose(result, invertPermutationVector(order)),
                elementOf(op));
}
