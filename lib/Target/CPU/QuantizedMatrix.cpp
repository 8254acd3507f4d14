//===- QuantizedMatrix.cpp - Packing of narrow weights --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedMatrix.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Exec/Storage.h"
#include "weft/Weights/Numbers.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::cpu;
using runtime::depthUnit;
using runtime::padDepth;

/// Beyond this depth a sum of products of bytes could overflow.
static constexpr int64_t deepestIntegerSum = 1 << 15;

/// Finds the largest block that never spans two of the source's.
bool QuantizedMatrix::chooseBlock() {
  auto fits = [&](int64_t block) {
    for (ArrayRef<int64_t> held : positions[0]) {
      for (; !held.empty();
           held = held.drop_front(std::min<size_t>(block, held.size()))) {
        std::optional<int64_t> source;
        for (int64_t position : held.take_front(block)) {
          if (position == Partition::zero)
            continue;
          if (source.value_or(position / sourceBlock[0]) !=
              position / sourceBlock[0])
            return false;
          source = position / sourceBlock[0];
        }
      }
    }
    return true;
  };
  for (int64_t block : {padDepth(getDepth()), sourceBlock[0], 4 * depthUnit,
                        2 * depthUnit, depthUnit}) {
    if (block % depthUnit == 0 && llvm::isInt<24>(block) && fits(block)) {
      layout.block = block;
      return true;
    }
  }
  return false;
}

void QuantizedMatrix::setPositions(int64_t depth, int64_t columns) {
  wholeSizes[0] = depth;
  wholeSizes[1] = columns;
  for (int64_t axis : {0, 1})
    positions[axis] = {llvm::to_vector(llvm::seq(wholeSizes[axis]))};
  if (cutAxis == noAxis)
    return;
  ArrayRef<int64_t> runs = cast<DenseI64ArrayAttr>(parts[0]);
  int64_t count = 0;
  for (size_t i = 1; i < runs.size(); i += 2)
    count += runs[i];
  positions[cutAxis] =
      Partition::decode(parts, count, wholeSizes[cutAxis])->positions;
}

std::optional<QuantizedMatrix>
QuantizedMatrix::match(const WeightSource &source) {
  auto shard = source.matrix.getDefiningOp<ShardOp>();
  auto op =
      (shard ? shard.getInput() : source.matrix).getDefiningOp<DequantizeOp>();
  if (!op || op.getType().getNumElements() == 0 || elementOf(op).isF64() ||
      elementOf(op.getScales()).isF64())
    return std::nullopt;
  QuantizedMatrix matrix;
  matrix.isTransposed = source.isTransposed;
  llvm::append_range(matrix.operands, op->getOperands());
  if (!llvm::all_of(matrix.operands, findStoredBytes))
    return std::nullopt;
  for (int64_t axis : {0, 1})
    matrix.sourceBlock[axis] = op.getBlock()[axis ^ source.isTransposed];
  if (shard) {
    matrix.cutAxis = shard.getAxis() ^ source.isTransposed;
    matrix.parts = shard.getParts();
  }
  matrix.setPositions(op.getType().getDimSize(source.isTransposed),
                      op.getType().getDimSize(!source.isTransposed));

  runtime::QuantizedLayout &layout = matrix.layout = {};
  layout.bits = op.getBits();
  layout.isFloat = isa<FloatType>(elementOf(op.getValues()));
  layout.hasHalfScales = elementOf(op.getScales()).isF16();
  layout.hasZeroPoints = op.getZeroPoints() != nullptr;
  int64_t zero = op.getZero() + (elementOf(op.getValues()).isSignlessInteger()
                                 << (layout.bits - 1));
  layout.zero = zero;
  // A row of zeros is stored as the zero point.
  bool needsZeros =
      llvm::any_of(matrix.positions[0], [](ArrayRef<int64_t> held) {
        return llvm::is_contained(held, Partition::zero);
      });
  if (zero >> layout.bits != 0 || (needsZeros && layout.hasZeroPoints) ||
      !matrix.chooseBlock())
    return std::nullopt;
  return matrix;
}

int64_t cpu::getRoundingBlock(FakeQuantizeOp op) {
  return std::min<uint64_t>(op.getBlock().value_or(INT64_MAX),
                            padDepth(op.getType().getShape().back()));
}

bool QuantizedMatrix::suits(FakeQuantizeOp input) const {
  if (layout.isFloat || !input.getNarrowType().isInteger() ||
      input.getType().getShape().back() != getDepth())
    return false;
  int64_t block = getRoundingBlock(input);
  return block % depthUnit == 0 && block <= deepestIntegerSum &&
         (layout.block >= getDepth() || layout.block % block == 0);
}

static bool isOnlyPacked(Value weight) {
  return llvm::all_of(weight.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<CastOp, TransposeOp, SliceOp, ShardOp>(user))
      return isOnlyPacked(user->getResult(0));
    if (auto embedding = dyn_cast<EmbeddingOp>(user))
      return QuantizedMatrix::match(findWeightSource(embedding)).has_value();
    return isa<LinearOp>(user) && use.getOperandNumber() == 1 &&
           QuantizedMatrix::match(findProductSource(user));
  });
}

bool cpu::staysPacked(DequantizeOp op) { return isOnlyPacked(op); }

bool cpu::staysRounded(FakeQuantizeOp op) {
  return llvm::all_of(op->getUses(), [&](OpOperand &use) {
    if (!isa<LinearOp>(use.getOwner()) || use.getOperandNumber() != 0)
      return false;
    std::optional<QuantizedMatrix> matrix =
        QuantizedMatrix::match(findProductSource(use.getOwner()));
    return matrix && matrix->suits(op);
  });
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

/// Reads the op's operands by depth and column, with integers made unsigned.
class QuantizedMatrix::Reader {
public:
  struct Operand {
    MappedFile bytes;
    RankedTensorType type;
  };

  Reader(const QuantizedMatrix &matrix, ArrayRef<Operand> operands)
      : matrix(matrix), operands(operands), bits(matrix.layout.bits),
        sign(operands[0].type.getElementType().isSignlessInteger()
             << (bits - 1)),
        start(operands[0].bytes->getBufferStart()),
        rowFields(operands[0].type.getDimSize(1) * 8 / bits) {}

  uint8_t getValue(int64_t depth, int64_t column) const {
    return readField(start, locate(depth, column, rowFields), bits) ^ sign;
  }
  float getScale(int64_t depth, int64_t column) const {
    return readForBlock(operands[1], depth, column);
  }
  float getZeroPoint(int64_t depth, int64_t column) const {
    return readForBlock(operands[2], depth, column) + sign;
  }

private:
  int64_t locate(int64_t depth, int64_t column, int64_t rowLength) const {
    return matrix.isTransposed ? column * rowLength + depth
                               : depth * rowLength + column;
  }
  float readForBlock(const Operand &operand, int64_t depth,
                     int64_t column) const {
    Type element = operand.type.getElementType();
    const char *bytes = operand.bytes->getBufferStart();
    int64_t index = locate(
        depth / matrix.sourceBlock[0], column / matrix.sourceBlock[1],
        operand.type.getDimSize(1) * (element.isInteger() ? 8 / bits : 1));
    if (element.isInteger())
      return (readField(bytes, index, bits) ^ sign) - sign;
    float number = 0;
    readFloats(bytes + index * getByteWidth(element), element, number);
    return number;
  }

  const QuantizedMatrix &matrix;
  ArrayRef<Operand> operands;
  int bits, sign;
  const char *start;
  int64_t rowFields;
};

void QuantizedMatrix::writePanel(const Reader &reader, ArrayRef<int64_t> depths,
                                 ArrayRef<int64_t> columns, int64_t width,
                                 raw_ostream &stream) const {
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

void QuantizedMatrix::write(exec::PackOp op, int64_t shard,
                            raw_ostream &stream) {
  auto get = [&](StringRef name) { return getParameter(op, name); };
  QuantizedMatrix matrix;
  matrix.isTransposed = get("transposed");
  matrix.layout = llvm::bit_cast<runtime::QuantizedLayout>(get("format"));
  matrix.sourceBlock[0] = get("block_depth");
  matrix.sourceBlock[1] = get("block_columns");
  matrix.cutAxis = get("cut_axis");
  matrix.parts = op.getParameters().getAs<ArrayAttr>("parts");
  matrix.setPositions(get("depth"), get("columns"));
  SmallVector<Reader::Operand> operands;
  for (auto [source, type] :
       llvm::zip_equal(op.getSources(), op.getParameters()
                                            .getAs<ArrayAttr>("types")
                                            .getAsValueRange<TypeAttr>()))
    operands.push_back(
        {exec::getWholeBytes(source), cast<RankedTensorType>(type)});

  auto getHeld = [&](int axis) -> ArrayRef<int64_t> {
    return matrix.positions[axis][axis == matrix.cutAxis ? shard : 0];
  };
  Reader reader(matrix, operands);
  for (int64_t first = 0, width = get("width"); first < matrix.getColumns();
       first += width)
    matrix.writePanel(reader, getHeld(0),
                      getHeld(1).drop_front(first).take_front(width), width,
                      stream);
  releasePages(operands[0].bytes->getBuffer());
}

PackedWeight QuantizedMatrix::pack(exec::Lowering &lowering,
                                   VectorUnit unit) const {
  Builder builder(operands[0].getContext());
  int64_t width = runtime::getPanelWidth(unit.lanes, unit.registers);
  auto name = [&](StringRef key, int64_t value) {
    return makeParameter(builder.getContext(), key, value);
  };
  SmallVector<NamedAttribute> parameters = {
      name("transposed", isTransposed),
      name("format", llvm::bit_cast<int64_t>(layout)),
      name("block_depth", sourceBlock[0]),
      name("block_columns", sourceBlock[1]),
      name("depth", wholeSizes[0]),
      name("columns", wholeSizes[1]),
      name("cut_axis", cutAxis),
      name("width", width),
      {"types", builder.getTypeArrayAttr(ValueRange(operands).getTypes())}};
  if (parts)
    parameters.emplace_back("parts", parts);
  auto sources = llvm::map_to_vector(operands, [&](Value operand) {
    return lowering.getBoundView(operand).buffer;
  });
  Value buffer = lowering.pack(sources, "quantized", parameters,
                               llvm::alignTo(getColumns(), width) *
                                   layout.getColumnBytes(getDepth()));
  PackedWeight packed{buffer,
                      {getDepth(), getColumns()},
                      runtime::WeightFormat::Quantized,
                      layout};
  packed.layout.hasDotProduct = unit.hasByteDot;
  return packed;
}
