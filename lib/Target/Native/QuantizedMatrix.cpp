//===- QuantizedMatrix.cpp - Packing of narrow weights --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedMatrix.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Exec/Storage.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::native;
using runtime::depthUnit;
using runtime::padDepth;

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

bool QuantizedMatrix::selectColumns(ArrayRef<int64_t> columns) {
  if (llvm::equal(columns, llvm::seq(getColumns())))
    return true;
  if (cutAxis == 0)
    return false;
  for (SmallVector<int64_t> &held : positions[1])
    held = llvm::map_to_vector(columns, [&](int64_t i) { return held[i]; });
  cutAxis = 1;
  parts = Partition{positions[1]}.encode(operands[0].getContext());
  return true;
}

std::optional<QuantizedMatrix> QuantizedMatrix::matchSideBySide(Value stack) {
  std::optional<StridedView> view = matchStridedView(stack);
  if (!view || rankOf(view->source) != 2)
    return std::nullopt;
  ArrayRef<int64_t> shape = typeOf(stack).getShape(), strides = view->strides;
  int64_t rowLength = typeOf(view->source).getDimSize(1);
  bool isTransposed = strides[1] == 1;
  std::optional<QuantizedMatrix> matrix =
      match({view->source, isTransposed, nullptr});
  if (!matrix || matrix->getDepth() != shape[1] ||
      (!isTransposed && strides[1] != rowLength))
    return std::nullopt;

  int64_t unit = isTransposed ? rowLength : 1;
  SmallVector<int64_t> columns;
  for (int64_t expert : llvm::seq(shape[0])) {
    for (int64_t column : llvm::seq(shape[2])) {
      int64_t place = view->offset + expert * strides[0] + column * strides[2];
      if (place % unit != 0 || place / unit >= matrix->getColumns())
        return std::nullopt;
      columns.push_back(place / unit);
    }
  }
  return matrix->selectColumns(columns) ? matrix : std::nullopt;
}

SmallVector<QuantizedMatrix, 1> QuantizedMatrix::matchStack(Value stack) {
  SmallVector<Value> parts = findStackParts(stack);
  SmallVector<QuantizedMatrix, 1> matrices;
  auto getFormat = [](const QuantizedMatrix &matrix) {
    return llvm::bit_cast<int64_t>(matrix.layout);
  };
  for (Value part : parts) {
    std::optional<QuantizedMatrix> matrix = matchSideBySide(part);
    if (!matrix || (parts.size() > 1 && typeOf(part).getDimSize(0) != 1) ||
        (!matrices.empty() && getFormat(*matrix) != getFormat(matrices[0])))
      return {};
    matrices.push_back(*matrix);
  }
  return matrices;
}

/// `stacks` holds those that have been found to be packed.
static bool isOnlyPacked(Value weight, DenseSet<Value> &stacks) {
  return llvm::all_of(weight.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<CastOp, TransposeOp, SliceOp, ShardOp>(user) ||
        (isa<ReshapeOp, ConcatOp>(user) && rankOf(user->getResult(0)) == 3))
      return isOnlyPacked(user->getResult(0), stacks);
    if (isa<MoeOp>(user))
      return rankOf(weight) == 3 &&
             (stacks.contains(weight) ||
              (!QuantizedMatrix::matchStack(weight).empty() &&
               stacks.insert(weight).second));
    if (auto embedding = dyn_cast<EmbeddingOp>(user))
      return QuantizedMatrix::match(findWeightSource(embedding)).has_value();
    return isa<LinearOp>(user) && use.getOperandNumber() == 1 &&
           QuantizedMatrix::match(findProductSource(user));
  });
}

DenseSet<Operation *> native::findUnpacked(func::FuncOp function) {
  DenseSet<Operation *> unpacked;
  DenseSet<Value> stacks;
  function.walk([&](DequantizeOp op) {
    if (!isOnlyPacked(op, stacks))
      unpacked.insert(op);
  });
  return unpacked;
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

Value QuantizedMatrix::pack(exec::Lowering &lowering, StringRef layoutName,
                            ArrayRef<NamedAttribute> more,
                            int64_t bytes) const {
  Builder builder(operands[0].getContext());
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
      {"types", builder.getTypeArrayAttr(ValueRange(operands).getTypes())}};
  llvm::append_range(parameters, more);
  if (parts)
    parameters.emplace_back("parts", parts);
  auto sources = llvm::map_to_vector(operands, [&](Value operand) {
    return lowering.getBoundView(operand).buffer;
  });
  return lowering.pack(sources, layoutName, parameters, bytes);
}

QuantizedReader::QuantizedReader(exec::PackOp op, int64_t shard) {
  auto get = [&](StringRef name) { return getParameter(op, name); };
  matrix.isTransposed = get("transposed");
  matrix.layout = llvm::bit_cast<runtime::QuantizedLayout>(get("format"));
  matrix.sourceBlock[0] = get("block_depth");
  matrix.sourceBlock[1] = get("block_columns");
  matrix.cutAxis = get("cut_axis");
  matrix.parts = op.getParameters().getAs<ArrayAttr>("parts");
  matrix.setPositions(get("depth"), get("columns"));
  depths = matrix.positions[0][shard % matrix.positions[0].size()];
  columns = matrix.positions[1][shard % matrix.positions[1].size()];

  auto types = op.getParameters().getAs<ArrayAttr>("types");
  for (auto [source, type] :
       llvm::zip_equal(op.getSources(), types.getAsValueRange<TypeAttr>()))
    operands.push_back(
        {exec::getWholeBytes(source), cast<RankedTensorType>(type)});
  bits = matrix.layout.bits;
  sign = operands[0].type.getElementType().isSignlessInteger() << (bits - 1);
  start = operands[0].bytes->getBufferStart();
  rowFields = operands[0].type.getDimSize(1) * 8 / bits;
}

QuantizedReader::~QuantizedReader() {
  releasePages(operands[0].bytes->getBuffer());
}

float QuantizedReader::readForBlock(const Operand &operand, int64_t depth,
                                    int64_t column) const {
  Type element = operand.type.getElementType();
  const char *bytes = operand.bytes->getBufferStart();
  int64_t index =
      locate(depth / matrix.sourceBlock[0], column / matrix.sourceBlock[1],
             operand.type.getDimSize(1) * (element.isInteger() ? 8 / bits : 1));
  if (element.isInteger())
    return (readField(bytes, index, bits) ^ sign) - sign;
  float number = 0;
  readFloats(bytes + index * getByteWidth(element), element, number);
  return number;
}
