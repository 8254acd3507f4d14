//===- Quantized.cpp - Quantised contrib operators ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Quantization.h"

using namespace mlir;
using namespace mlir::weft;

static Value addBias(Node &node, Value x, unsigned index) {
  return node.input(index) ? node.map(ScalarKind::Add, {x, node.input(index)})
                           : x;
}

/// Gives a [rows, columns] matrix whose rows are packed in blocks.
static Value dequantizeRows(Node &node, Value values, Value scales, Value zeros,
                            int64_t rows, int64_t columns) {
  TensorBuilder &b = node.b;
  int64_t bits = node.getInt("bits", 4), block = node.getInt("block_size", 128);
  if (!node.require(llvm::is_contained({2, 4, 8}, bits) && block > 0 &&
                        rows > 0 && columns > 0 &&
                        elementOf(values).isUnsignedInteger(8) &&
                        isa<FloatType>(elementOf(scales)),
                    "it needs positive sizes, and bytes that hold values of 2, "
                    "4 or 8 bits"))
    return nullptr;
  auto asRows = [&](Value x) {
    return x ? b.reshape(x, {rows, floorDiv(product(b.shape(x)), rows)}) : x;
  };
  values = asRows(values);
  scales = asRows(scales);
  zeros = asRows(zeros);
  auto op = DequantizeOp::create(b.getBuilder(), b.getLoc(),
                                 typeOf(scales).clone({rows, columns}), values,
                                 scales, zeros, ArrayRef<int64_t>{1, block},
                                 bits, zeros ? 0 : 1 << (bits - 1));
  return succeeded(b.assumeDemandsOf(op)) ? op : Value();
}

/// Gives each column of `op` the scale and the zero point of the block that
/// `groups` names.
static Value regroup(Node &node, DequantizeOp op, Value groups) {
  TensorBuilder &b = node.b;
  int64_t columns = op.getType().getDimSize(1);
  Type type = getAccumulatorType(elementOf(op));
  groups = b.slice(b.flatten(node.toIndices(groups)), 0, 0, columns);
  Value values =
      b.cast(unpackBits(b, op.getValues(), op.getBits(), columns), type);
  Value zeros = op.getZeroPoints();
  if (zeros && elementOf(zeros).isInteger())
    zeros = unpackBits(b, zeros, op.getBits(),
                       op.getScales().getType().getDimSize(1));
  values = zeros ? b.sub(values, b.gather(b.cast(zeros, type), groups, 1))
                 : b.shift(values, -op.getZero());
  return b.cast(
      b.mul(values, b.gather(b.cast(op.getScales(), type), groups, 1)),
      elementOf(op));
}

static LogicalResult importMatMulNBits(Node &node) {
  int64_t accuracy = node.getInt("accuracy_level", 0);
  node.require(!node.getInt("weight_prepacked", 0),
               "prepacked weights are not supported");
  Value weight =
      dequantizeRows(node, node.input(1), node.input(2), node.input(3),
                     node.getInt("N", 0), node.getInt("K", 0));
  if (node.hasFailed())
    return failure();
  if (Value groups = node.input(4))
    weight = regroup(node, weight.getDefiningOp<DequantizeOp>(), groups);
  // This only allows a runtime to round the input.
  if (accuracy != 0 && !node.input(4))
    weight.getDefiningOp()->setAttr(
        accuracyAttrName, node.b.getBuilder().getI64IntegerAttr(accuracy));
  return node.give(addBias(
      node, multiply(node, node.input(0), node.b.swapAxes(weight, 0, 1)), 5));
}

static LogicalResult importGatherBlockQuantized(Node &node) {
  TensorBuilder &b = node.b;
  Value table = node.input(0), scales = node.input(2), zeros = node.input(3);
  int64_t rank = rankOf(table), bits = node.getInt("bits", 4);
  int64_t axis = node.wrapAxis(node.getInt("gather_axis", 0), rank);
  int64_t along = node.wrapAxis(node.getInt("quantize_axis", 1), rank);
  if (isStorageType(elementOf(table))) {
    table = dequantize(node, table,
                       {scales, zeros, along, node.getInt("block_size", 128)});
  } else if (node.require(along == rank - 1 && bits > 0 &&
                              typeOf(table).hasStaticShape(),
                          "bytes must be quantised along their last axis")) {
    Shape shape = b.shape(table);
    shape.back() = shape.back() * (8 / bits);
    table = dequantizeRows(node, table, scales, zeros,
                           *product(ArrayRef(shape).drop_back()).getConstant(),
                           *shape.back().getConstant());
    table = table ? b.reshape(table, shape) : table;
  }
  if (node.hasFailed())
    return failure();
  return node.give(b.gather(table, node.toIndices(node.input(1)), axis));
}

/// The codes of bitsandbytes, from "QLoRA" (Dettmers et al., 2023).
static constexpr float fp4Codes[] = {
    0,    1.f / 192,  2.f / 3,  1,  1.f / 3,  0.5,  1.f / 6,  0.25,
    -0.f, -1.f / 192, -2.f / 3, -1, -1.f / 3, -0.5, -1.f / 6, -0.25};
static constexpr float nf4Codes[] = {
    -1,           -0.6961928f,  -0.52507305f,  -0.3949175f,
    -0.28444138f, -0.18477343f, -0.091050036f, 0,
    0.0795803f,   0.1609302f,   0.2461123f,    0.33791524f,
    0.44070983f,  0.562617f,    0.72295684f,   1};

static LogicalResult importMatMulBnb4(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"training_mode"});
  int64_t rows = node.getInt("N", 0), columns = node.getInt("K", 0);
  int64_t block = node.getInt("block_size", 0);
  if (!node.require(llvm::isUInt<31>(rows) && llvm::isUInt<31>(columns) &&
                        block > 0 && elementOf(node.input(1)).isInteger(8),
                    "it needs positive sizes, and bytes"))
    return failure();
  // The first value of a byte is in its high bits.
  Value pairs = unpackBits(b, b.unsqueeze(b.flatten(node.input(1)), 1), 4, 2);
  Value places =
      b.slice(b.flatten(b.slice(pairs, 1, 1, 2, -1)), 0, 0, rows * columns);
  Value codes = b.constant(DenseElementsAttr::get(
      RankedTensorType::get({16}, b.getBuilder().getF32Type()),
      ArrayRef(node.getInt("quant_type", 0) ? nf4Codes : fp4Codes)));
  Value weight = b.mul(
      b.cast(b.gather(codes, node.toIndices(places), 0),
             elementOf(node.input(2))),
      spreadBlocks(b, b.flatten(node.input(2)), 0, block, rows * columns));
  weight = b.reshape(weight, {rows, columns});
  return node.give(
      multiply(node, node.input(0),
               node.getInt("transB", 1) ? b.swapAxes(weight, 0, 1) : weight));
}

Value weft::multiplyScaled(Node &node, Value lhs, Quantization left, Value rhs,
                           Quantization right) {
  Value sums = multiplyIntegers(node, lhs, left.zero, rhs, right.zero,
                                /*mayRound=*/true);
  Value scale = node.map(ScalarKind::Mul,
                         {node.b.widen(left.scale), node.b.widen(right.scale)});
  return node.b.cast(node.map(ScalarKind::Mul, {sums, scale}),
                     elementOf(left.scale));
}

static LogicalResult importQGemm(Node &node) {
  TensorBuilder &b = node.b;
  if (!node.input(3) || !node.input(4) || rankOf(node.input(3)) != 2)
    return node.fail("it needs a matrix with a scale");
  auto read = [&](unsigned index, StringRef transposes) {
    bool isTransposed = node.getInt(transposes, 0);
    Value matrix = dequantize(node, node.input(index),
                              {b.broadcast(b.scalarLike(node.input(1), 1),
                                           b.shape(node.input(index + 1))),
                               node.input(index + 2), !isTransposed});
    return isTransposed ? b.swapAxes(matrix, 0, 1) : matrix;
  };
  Value lhs = read(0, "transA"), sums = b.matmul(lhs, read(3, "transB"));
  if (node.input(6))
    sums = node.map(ScalarKind::Add,
                    {sums, b.cast(node.input(6), elementOf(sums))});
  Value scale = b.mul(node.input(1), node.input(4));
  Value result = b.mul(sums, b.scale(scale, node.getFloat("alpha", 1)));
  return node.give(node.input(7)
                       ? quantize(node, result, {node.input(7), node.input(8)})
                       : result);
}

/// Reads the tensor at `index`, which its scale and zero point follow.
static Value readQuantized(Node &node, unsigned index) {
  if (!node.require(node.input(index) && node.input(index + 1),
                    "each input needs a scale"))
    return node.input(1);
  return dequantize(node, node.input(index),
                    {node.input(index + 1), node.input(index + 2)});
}

static LogicalResult giveQuantized(Node &node, Value result, unsigned scale) {
  if (!node.require(node.input(scale) != nullptr, "its output needs a scale"))
    return failure();
  return node.give(quantize(node, result,
                            {node.input(scale), node.input(scale + 1)},
                            elementOf(node.input(0))));
}

static LogicalResult importQLinearSoftmax(Node &node) {
  TensorBuilder &b = node.b;
  Value x = readQuantized(node, 0), scale = node.input(3);
  int64_t axis = node.getAxis(-1);
  if (!node.require(
          scale && (node.getInt("opset", 13) >= 13 || axis == rankOf(x) - 1),
          "it needs a scale for its output, and a single axis"))
    return failure();
  // ONNX Runtime rounds the number of steps down.
  Value one = b.scalarLike(scale, 1);
  Value steps = b.map(ScalarKind::Floor, b.div(one, scale));
  return node.give(quantize(node, b.mul(b.softmax(x, axis), steps),
                            {one, node.input(4)}, elementOf(node.input(0))));
}

/// Imports a QLinear operator of one tensor as the operator `name` on floats.
static LogicalResult importRequantized(Node &node, StringRef name) {
  Value x = readQuantized(node, 0);
  if (node.hasFailed())
    return failure();
  if (name == "LeakyRelu")
    return giveQuantized(node,
                         applyNamedActivation(node, name, x,
                                              [&](unsigned, double fallback) {
                                                return node.getFloat("alpha",
                                                                     fallback);
                                              }),
                         3);
  FailureOr<SmallVector<Value>> results = failure();
  if (name == "ReduceMean")
    results = importAs(node, name, x);
  else if (succeeded(importChannelsFirst(node, name, x)))
    results = llvm::to_vector(node.getOutputs());
  return failed(results) ? failure() : giveQuantized(node, results->front(), 3);
}

static LogicalResult importQLinearConcat(Node &node) {
  SmallVector<Value> parts;
  for (unsigned index = 2; index < node.getInputs().size(); index += 3)
    parts.push_back(readQuantized(node, index));
  if (node.hasFailed())
    return failure();
  FailureOr<SmallVector<Value>> results = importAs(node, "Concat", parts);
  return failed(results) ? failure()
                         : node.give(quantize(node, results->front(),
                                              {node.input(0), node.input(1)}));
}

static LogicalResult importQLinearWhere(Node &node) {
  Value chosen = readQuantized(node, 1), other = readQuantized(node, 4);
  if (node.hasFailed())
    return failure();
  return giveQuantized(
      node, node.map(ScalarKind::Select, {node.input(0), chosen, other}), 7);
}

static LogicalResult importQuantizedEmbedNorm(Node &node) {
  SmallVector<Value> inputs(node.getInputs().take_front(8));
  for (unsigned index = 2; index < std::min<size_t>(inputs.size(), 7);
       ++index) {
    if (inputs[index] && !node.input(index + 6))
      return node.fail("each table needs a scale");
    if (inputs[index])
      inputs[index] = dequantize(
          node, inputs[index], {node.input(index + 6), node.input(index + 11)});
  }
  FailureOr<SmallVector<Value>> results =
      importAs(node, getContribName("EmbedLayerNormalization"), inputs);
  return failed(results) ? failure() : node.give(*results);
}

void weft::addQuantizedContribRules(ImportRules &rules) {
  auto add = [&](StringRef name, ImportRule rule) {
    rules[getContribName(name)] = std::move(rule);
  };
  add("DynamicQuantizeMatMul",
      {3, 1, [](Node &node) {
         Quantization how = measureRange(node.b, node.input(0));
         Value result =
             multiplyScaled(node, quantize(node, node.input(0), how), how,
                            node.input(1), {node.input(2), node.input(3)});
         return node.give(addBias(node, result, 4));
       }});
  add("GatherBlockQuantized", {3, 1, importGatherBlockQuantized});
  add("MatMulBnb4", {3, 1, importMatMulBnb4});
  add("MatMulIntegerToFloat",
      {4, 1, [](Node &node) {
         Value result =
             multiplyScaled(node, node.input(0), {node.input(2), node.input(4)},
                            node.input(1), {node.input(3), node.input(5)});
         return node.give(addBias(node, result, 6));
       }});
  add("MatMulNBits", {3, 1, importMatMulNBits});
  add("QEmbedLayerNormalization", {1, 2, importQuantizedEmbedNorm});
  add("QGemm", {2, 2, importQGemm});
  add("QLinearConcat", {4, 0, importQLinearConcat});
  add("QLinearWhere", {3, 0, importQLinearWhere});
  for (auto [name, rank] :
       {std::pair("AveragePool", 3), std::pair("GlobalAveragePool", 3),
        std::pair("LeakyRelu", 0), std::pair("ReduceMean", 0)})
    add(std::string("QLinear") + name, {2, rank, [name = name](Node &node) {
                                          return importRequantized(node, name);
                                        }});
  for (auto [name, kind] : {std::pair("QLinearAdd", ScalarKind::Add),
                            std::pair("QLinearMul", ScalarKind::Mul)})
    add(name, {2, 0, [kind = kind](Node &node) {
                 return giveQuantized(node,
                                      node.map(kind, {readQuantized(node, 0),
                                                      readQuantized(node, 3)}),
                                      6);
               }});
  add("QLinearSigmoid",
      {2, 0, [](Node &node) {
         return giveQuantized(
             node, node.b.map(ScalarKind::Sigmoid, readQuantized(node, 0)), 3);
       }});
  add("QLinearSoftmax", {2, 1, importQLinearSoftmax});
}
