//===- Quantized.cpp - Narrow weights in ONNX -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ONNX Runtime turns a DequantizeLinear of a [depth, columns] matrix and its
// MatMul into one MatMulNBits. That operator itself takes the transpose.
//
//===----------------------------------------------------------------------===//

#include "Quantized.h"
#include "Translator.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::onnx_export;

/// Returns the axis along which positions share scales in blocks, or that has a
/// scale for each position.
static std::optional<int64_t> findScaleAxis(DequantizeOp op) {
  ArrayRef<int64_t> counts = op.getScales().getType().getShape(),
                    block = op.getBlock();
  if (counts[0] == 1 && counts[1] == 1)
    return 0;
  for (int64_t axis : {1, 0})
    if (counts[1 - axis] == 1 && block[axis] == 1)
      return axis;
  return block[1] == 1   ? 0
         : block[0] == 1 ? std::optional<int64_t>(1)
                         : std::nullopt;
}

static bool hasBlocks(DequantizeOp op) {
  int64_t axis = *findScaleAxis(op);
  RankedTensorType scales = op.getScales().getType();
  return scales.getNumElements() > 1 &&
         (op.getBlock()[axis] > 1 || scales.getDimSize(1 - axis) > 1);
}

std::optional<int64_t> onnx_export::getDequantizeOpset(DequantizeOp op) {
  auto fillsBytes = [&](Value packed, int64_t columns) {
    return !packed ||
           (elementOf(packed) == elementOf(op.getValues()) &&
            typeOf(packed).getDimSize(1) * 8 == columns * op.getBits() &&
            (op.getBits() == 8 || findStoredBytes(packed)));
  };
  int64_t levels = 1 << op.getBits();
  int64_t lowest =
      elementOf(op.getValues()).isSignlessInteger() ? -levels / 2 : 0;
  if (!findScaleAxis(op) || elementOf(op).isF64() || op.getZero() < lowest ||
      op.getZero() >= lowest + levels ||
      !fillsBytes(op.getValues(), op.getType().getDimSize(1)) ||
      !fillsBytes(op.getZeroPoints(), op.getScales().getType().getDimSize(1)))
    return std::nullopt;
  if (op.getBits() == 2)
    return 25;
  if (op.getBits() == 4 || hasBlocks(op))
    return 21;
  return elementOf(op).isF32() && elementOf(op.getValues()).isInteger() ? 13
                                                                        : 19;
}

/// Returns the op that gives `matrix`, and whether a transpose follows it.
static std::pair<DequantizeOp, bool> findSource(Value matrix) {
  auto transpose = matrix.getDefiningOp<TransposeOp>();
  return {
      (transpose ? transpose.getInput() : matrix).getDefiningOp<DequantizeOp>(),
      transpose && transpose.getPermutation()[0] == 1};
}

static bool suitsPackedProduct(LinearOp op, const Output &output) {
  auto weight = op.getWeight().getDefiningOp<DequantizeOp>();
  if (!weight || !op.getTransposed() || op.getReduces() ||
      elementOf(weight) != elementOf(weight.getScales()))
    return false;
  int64_t block = weight.getBlock()[1], bits = weight.getBits();
  int64_t blocks = weight.getScales().getType().getDimSize(1);
  Value zeros = weight.getZeroPoints();
  bool isAvailable =
      output.hasContrib(bits == 4   ? 20
                        : bits == 8 ? 23
                                    : 28) ||
      (output.allowsContrib && output.target.is(OnnxTarget::OpenVINO));
  return isAvailable && weight.getBlock()[0] == 1 && block >= 16 &&
         llvm::isPowerOf2_64(block) &&
         elementOf(weight.getValues()).isUnsignedInteger() &&
         weight.getValues().getType().getDimSize(1) * 8 ==
             blocks * block * bits &&
         (zeros ? isa<FloatType>(elementOf(zeros))
                      ? bits != 8
                      : typeOf(zeros).getDimSize(1) ==
                            llvm::divideCeilSigned(blocks * bits, 8)
                : weight.getZero() == 1 << (bits - 1));
}

/// Returns null unless each token has values and scales of its own.
static Value lookUpNarrow(TensorBuilder &b, EmbeddingOp op) {
  auto [table, tokenAxis] = findSource(op.getTable());
  if (!table || table.getBlock()[tokenAxis] != 1 || table.getZeroPoints() ||
      (tokenAxis == 1 && table.getBits() != 8))
    return nullptr;
  int64_t last = rankOf(op) - 1, width = op.getType().getDimSize(last);
  auto lookUp = [&, axis = tokenAxis](Value matrix) {
    // A runtime folds the transpose, and can then pack the original for a head.
    return b.gather(b.moveAxis(matrix, axis, 0), Value(op.getIds()), 0);
  };
  Type wide = getAccumulatorType(elementOf(op));
  Value values = lookUp(table.getValues());
  values = b.cast(table.getBits() == 8
                      ? b.slice(values, last, 0, width)
                      : unpackBits(b, values, table.getBits(), width),
                  wide);
  if (table.getZero() != 0)
    values = b.shift(values, -table.getZero());
  Value scales = spreadBlocks(b, b.cast(lookUp(table.getScales()), wide), last,
                              table.getBlock()[!tokenAxis], width);
  return b.cast(b.mul(values, scales), elementOf(op));
}

void onnx_export::legalizeQuantized(func::FuncOp function,
                                    const Output &output) {
  if (output.target.reaches(OnnxTarget::oldestRelease))
    legalizeIntegerProducts(function);
  GraphRewriter rewriter(function);
  rewriter.forEach<LinearOp>([&](LinearOp op) {
    constexpr int64_t roundsToInt8 = 4;
    if (!suitsPackedProduct(op, output))
      return;
    // Its other users may need the weight as primitives.
    Operation *weight =
        rewriter.b.getBuilder().clone(*op.getWeight().getDefiningOp());
    Operation *shared = op.getWeight().getDefiningOp();
    op.getWeightMutable().set(weight->getResult(0));
    if (shared->use_empty())
      shared->erase();
    auto level = weight->getAttrOfType<IntegerAttr>(accuracyAttrName);
    bool isRounded = op.getInput().getDefiningOp<FakeQuantizeOp>() != nullptr;
    op->setAttr(packedProductAttrName, level && !isRounded
                                           ? level
                                           : Builder(op).getI64IntegerAttr(
                                                 isRounded ? roundsToInt8 : 0));
  });
  bool hasRounding = false;
  rewriter.forEach<FakeQuantizeOp>([&](FakeQuantizeOp op) {
    hasRounding = true;
    rewriter.replace(op, op.getInput());
  });
  if (hasRounding)
    remarkNote(function.getLoc(), "activations",
               "ONNX output leaves it to the runtime whether they are rounded");
  rewriter.forEach<EmbeddingOp>([&](EmbeddingOp op) {
    if (Value rows = lookUpNarrow(rewriter.b, op))
      rewriter.replace(op, rows);
  });
}

//===----------------------------------------------------------------------===//
// Operators
//===----------------------------------------------------------------------===//

Name Translator::getReshaped(Value tensor, ArrayRef<int64_t> shape,
                             Type element) {
  Value stored = tensor;
  while (auto reshape = stored.getDefiningOp<ReshapeOp>())
    stored = reshape.getInput();
  auto type = RankedTensorType::get(shape, element);
  if (auto weight = stored.getDefiningOp<WeightOp>())
    return g.getInitializer(weight.getValue(), weight.getWeightName(), type);
  if (auto constant = stored.getDefiningOp<ConstantOp>())
    return g.getInitializer(constant.getValue(), "constant", type);
  return reshape(get(tensor), getInts(shape));
}

Name Translator::translate(DequantizeOp op) {
  // Only MatMulNBits reads one that has no operator.
  std::optional<int64_t> needed = getDequantizeOpset(op);
  if (!needed || *needed > opset)
    return "";
  // ONNX Runtime fails to pack a weight that lies outside its node's graph.
  llvm::SaveAndRestore local(g.keepsInitializersLocal, true);
  Type element = elementOf(op.getValues());
  if (auto integer = dyn_cast<IntegerType>(element))
    element = IntegerType::get(op.getContext(), op.getBits(),
                               integer.getSignedness());
  RankedTensorType scaleType = op.getScales().getType();
  SmallVector<int64_t> shape(scaleType.getShape());
  if (!hasBlocks(op))
    shape.assign(scaleType.getNumElements() > 1, scaleType.getNumElements());

  Name values = getReshaped(op.getValues(), op.getType().getShape(), element);
  Name scales = getReshaped(op.getScales(), shape, scaleType.getElementType()),
       zeros;
  if (scaleType.getElementType() != elementOf(op))
    scales = castTo(scales, elementOf(op));
  if (op.getZeroPoints())
    zeros = getReshaped(op.getZeroPoints(), shape, element);
  else if (op.getZero() != 0)
    zeros = g.getInitializer(
        DenseElementsAttr::get(RankedTensorType::get(shape, element),
                               getNumberAttr(element, op.getZero())));
  int64_t axis = *findScaleAxis(op);
  NodeRef node =
      g.add("DequantizeLinear", {values, scales, zeros}).set("axis", axis);
  return hasBlocks(op) ? node.set("block_size", op.getBlock()[axis]) : node;
}

Name Translator::translatePackedProduct(LinearOp op) {
  auto weight = op.getWeight().getDefiningOp<DequantizeOp>();
  ArrayRef<int64_t> shape = weight.getType().getShape();
  int64_t block = weight.getBlock()[1];
  auto getFlat = [&](Value matrix) {
    return matrix ? getReshaped(matrix, typeOf(matrix).getShape(),
                                elementOf(matrix))
                  : "";
  };
  Name values =
      getReshaped(weight.getValues(),
                  {shape[0], weight.getScales().getType().getDimSize(1),
                   block * weight.getBits() / 8},
                  elementOf(weight.getValues()));
  Name scales = getFlat(weight.getScales());
  NodeRef node = g.add("MatMulNBits", {get(op.getInput()), values, scales,
                                       getFlat(weight.getZeroPoints()), "",
                                       get(op.getBias())});
  node.proto.set_domain("com.microsoft");
  return node.set("N", shape[0])
      .set("K", shape[1])
      .set("bits", weight.getBits())
      .set("block_size", block)
      .set("accuracy_level",
           op->getAttrOfType<IntegerAttr>(packedProductAttrName).getInt());
}
