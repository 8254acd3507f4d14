//===- Quantization.cpp - Quantised operators -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Quantization.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

static bool isSingle(Value tensor) {
  return typeOf(tensor).hasStaticShape() &&
         typeOf(tensor).getNumElements() == 1;
}

/// Makes scales or zero points broadcast against `x`.
static Value fit(Node &node, Value numbers, Value x, const Quantization &how) {
  TensorBuilder &b = node.b;
  if (isSingle(numbers))
    return node.toScalar(numbers);
  int64_t axis = node.wrapAxis(how.axis, rankOf(x));
  if (node.hasFailed() || (how.block == 0 && rankOf(numbers) > 1))
    return numbers;
  // A vector of a dynamic length may turn out to be one number for all.
  if (how.block == 0) {
    Value spread = b.layAlong(numbers, axis, rankOf(x));
    return typeOf(numbers).hasStaticShape()
               ? spread
               : node.importer.getBroadcaster().follow(spread, b.shape(x), 0);
  }
  if (!node.require(
          rankOf(numbers) == rankOf(x) && how.block > 0,
          "blocks need a positive size, and scales of the input's rank"))
    return numbers;
  b.assumeEqual(b.size(numbers, axis),
                floorDiv(b.size(x, axis) + (how.block - 1), how.block),
                "there must be a scale for each block");
  return spreadBlocks(b, numbers, axis, how.block, b.size(x, axis));
}

/// Returns null unless `x` is a matrix of weights that the op can describe.
static Value dequantizeWeight(Node &node, Value x, const Quantization &how,
                              Type element) {
  TensorBuilder &b = node.b;
  ArrayRef<int64_t> shape = typeOf(x).getShape();
  Value values = node.importer.findPackedBytes(x);
  int64_t bits = elementOf(x).getIntOrFloatBitWidth();
  if (shape.size() != 2 || !findStoredBytes(values ? values : x) ||
      llvm::is_contained(shape, 0) || !typeOf(how.scale).hasStaticShape() ||
      isStorageType(elementOf(how.scale)) || isStorageType(element))
    return nullptr;
  bool isInteger = elementOf(x).isInteger();
  if (values ? !isInteger || shape[1] * bits % 8 != 0
             : bits != 8 || !(isInteger || isa<Float8E4M3FNType>(elementOf(x))))
    return nullptr;
  values = values ? b.reshape(values, {shape[0], shape[1] * bits / 8}) : x;

  SmallVector<int64_t> block(shape);
  if (!isSingle(how.scale)) {
    int64_t axis = node.wrapAxis(how.axis, 2);
    block[axis] = std::max<int64_t>(how.block, 1);
    block[1 - axis] = how.block > 0 ? 1 : shape[1 - axis];
  }
  Shape blocks = {llvm::divideCeilSigned(shape[0], block[0]),
                  llvm::divideCeilSigned(shape[1], block[1])};
  std::optional<double> zero = how.zero ? getSplat(how.zero) : 0;
  if (product(blocks) != typeOf(how.scale).getNumElements() ||
      (!isInteger && zero != 0.0))
    return nullptr;
  Value zeros;
  if (!zero) {
    Value packed = node.importer.findPackedBytes(how.zero);
    int64_t across = *blocks[1].getConstant() * bits;
    zeros = packed && across % 8 == 0
                ? b.reshape(packed, {blocks[0], across / 8})
                : b.reshape(bits == 8 ? how.zero : b.cast(how.zero, element),
                            blocks);
  }
  return DequantizeOp::create(b.getBuilder(), b.getLoc(),
                              typeOf(x).clone(element), values,
                              b.reshape(how.scale, blocks), zeros, block, bits,
                              static_cast<int64_t>(zero.value_or(0)));
}

Value weft::dequantize(Node &node, Value x, Quantization how, Type element) {
  TensorBuilder &b = node.b;
  element = element ? element : elementOf(how.scale);
  if (Value weight = dequantizeWeight(node, x, how, element))
    return weight;
  Type wide = getAccumulatorType(element);
  Value result = b.cast(x, wide);
  if (how.zero)
    result = b.sub(result, fit(node, b.cast(how.zero, wide), x, how));
  return b.cast(b.mul(result, fit(node, b.cast(how.scale, wide), x, how)),
                element);
}

static Value quantizeAs(Node &node, Value x, const Quantization &how,
                        Type element, Type precision, bool saturates) {
  TensorBuilder &b = node.b;
  Value scale = fit(node, b.cast(how.scale, precision), x, how);
  Value steps = b.widen(b.div(b.cast(x, precision), scale));
  if (element.isInteger())
    steps = b.map(ScalarKind::Round, steps);
  if (how.zero && element.isInteger())
    steps = b.add(steps, fit(node, b.cast(how.zero, elementOf(steps)), x, how));
  return saturates || element.isInteger() ? castSaturating(b, steps, element)
                                          : b.cast(steps, element);
}

static Type getQuantizedType(Node &node, Value zero) {
  return zero ? elementOf(zero)
              : node.b.getBuilder().getIntegerType(8, /*isSigned=*/false);
}

Value weft::quantize(Node &node, Value x, Quantization how, Type element) {
  return quantizeAs(node, x, how,
                    how.zero || !element ? getQuantizedType(node, how.zero)
                                         : element,
                    getAccumulatorType(elementOf(how.scale)), true);
}

Quantization weft::measureRange(TensorBuilder &b, Value x) {
  Value zero = b.scalarLike(x, 0);
  auto findExtreme = [&](Combiner combiner) {
    // Row by row first, which threads can share.
    Value rows = rankOf(x) > 1 ? b.reduce(combiner, x, rankOf(x) - 1) : x;
    Value flat = b.reshape(b.reduce(combiner, b.flatten(rows), 0), {});
    return b.map(getScalarKind(combiner), {flat, zero});
  };
  Value lowest = findExtreme(Combiner::Min);
  Value span = b.sub(findExtreme(Combiner::Max), lowest);
  Value scale = b.select(b.eq(span, zero), b.scalarLike(x, 1),
                         b.div(span, b.scalarLike(x, UINT8_MAX)));
  Value offset = b.map(ScalarKind::Round, b.neg(b.div(lowest, scale)));
  return {scale,
          castSaturating(b, offset,
                         b.getBuilder().getIntegerType(8, /*isSigned=*/false))};
}

static Value center(Node &node, Value x, Value zero, int64_t axis, Type wide) {
  TensorBuilder &b = node.b;
  if (isa<FloatType>(wide))
    return dequantize(node, x,
                      {zero ? b.broadcast(b.scalar(wide, 1), b.shape(zero))
                            : b.scalar(wide, 1),
                       zero, axis});
  Value result = b.cast(x, wide);
  return zero ? b.sub(result,
                      fit(node, b.cast(zero, wide), x, {nullptr, zero, axis}))
              : result;
}

Value weft::multiplyIntegers(Node &node, Value lhs, Value lhsZero, Value rhs,
                             Value rhsZero, bool mayRound) {
  Builder &types = node.b.getBuilder();
  Type wide = mayRound ? Type(types.getF32Type()) : types.getI32Type();
  lhs = center(node, lhs, lhsZero, -2, wide);
  return multiply(node, lhs, center(node, rhs, rhsZero, -1, wide));
}

LogicalResult weft::importChannelsFirst(Node &node, StringRef name,
                                        ArrayRef<Value> given) {
  SmallVector<Value> inputs(given);
  int64_t channels =
      node.getInt("channels_last", 0) ? rankOf(inputs[0]) - 1 : 1;
  inputs[0] = node.b.moveAxis(inputs[0], channels, 1);
  FailureOr<SmallVector<Value>> results = importAs(node, name, inputs);
  return failed(results)
             ? failure()
             : node.give(node.b.moveAxis(results->front(), 1, channels));
}

static Quantization readQuantization(Node &node) {
  return {node.input(1), node.input(2), node.getInt("axis", 1),
          node.getInt("block_size", 0)};
}

static Type getTypeOr(Node &node, StringRef attribute, Type fallback) {
  return node.getInt(attribute, 0) ? node.getElementType(attribute, fallback)
                                   : fallback;
}

static LogicalResult importQuantize(Node &node) {
  Type scale = elementOf(node.input(1));
  if (!isa<FloatType>(scale) || isStorageType(scale))
    scale = node.b.getBuilder().getF32Type();
  Type element =
      getTypeOr(node, "output_dtype", getQuantizedType(node, node.input(2)));
  return node.give(quantizeAs(node, node.input(0), readQuantization(node),
                              element, getTypeOr(node, "precision", scale),
                              node.getInt("saturate", 1)));
}

static LogicalResult importMatMulInteger(Node &node) {
  // Sums that only become floats lose nothing by being floats.
  Value sums = multiplyIntegers(node, node.input(0), node.input(2),
                                node.input(1), node.input(3), node.endsAsFloat);
  return node.give(node.isOnlyCastToFloat
                       ? sums
                       : node.b.cast(sums, node.b.getBuilder().getI32Type()));
}

/// The f64 holds every sum of a convolution of bytes exactly.
static Value convolveIntegers(Node &node, Value x, Value xZero, Value filter,
                              Value filterZero, Value bias,
                              bool mayRound = false) {
  Builder &types = node.b.getBuilder();
  Type wide = mayRound ? types.getF32Type() : types.getF64Type();
  x = center(node, x, xZero, 1, wide);
  filter = center(node, filter, filterZero, 0, wide);
  return convolve(node, x, filter, bias ? node.b.cast(bias, wide) : bias);
}

/// Turns the sums of a QLinear operator into its result.
static LogicalResult giveRescaled(Node &node, Value sums, int64_t lhsAxis,
                                  int64_t rhsAxis) {
  TensorBuilder &b = node.b;
  if (node.hasFailed())
    return failure();
  auto getScale = [&](unsigned index, int64_t axis) {
    return fit(node, b.widen(node.input(index)), sums,
               {nullptr, nullptr, axis});
  };
  Value factor = getScale(1, lhsAxis);
  factor = b.mul(factor, getScale(4, rhsAxis));
  factor = b.div(factor, getScale(6, lhsAxis));
  Value scaled = b.mul(b.cast(sums, elementOf(factor)), factor);
  return node.give(quantize(node, scaled,
                            {b.scalarLike(scaled, 1), node.input(7), lhsAxis}));
}

void weft::addQuantizationRules(ImportRules &rules) {
  rules["ConvInteger"] = {
      2, 3, [](Node &node) {
        Value sums =
            convolveIntegers(node, node.input(0), node.input(2), node.input(1),
                             node.input(3), nullptr, node.endsAsFloat);
        return node.give(
            node.isOnlyCastToFloat
                ? sums
                : node.b.cast(sums, node.b.getBuilder().getI32Type()));
      }};
  rules["DequantizeLinear"] = {
      2, 0, [](Node &node) {
        Type element =
            getTypeOr(node, "output_dtype", elementOf(node.input(1)));
        return node.give(
            dequantize(node, node.input(0), readQuantization(node), element));
      }};
  rules["DynamicQuantizeLinear"] = {
      1, 0, [](Node &node) {
        Quantization how = measureRange(node.b, node.input(0));
        return node.give(
            {quantize(node, node.input(0), how), how.scale, how.zero});
      }};
  rules["MatMulInteger"] = {2, 1, importMatMulInteger};
  rules["QLinearConv"] = {8, 3, [](Node &node) {
                            return giveRescaled(
                                node,
                                convolveIntegers(node, node.input(0),
                                                 node.input(2), node.input(3),
                                                 node.input(5), node.input(8)),
                                1, 1);
                          }};
  rules["QLinearMatMul"] = {
      8, 1, [](Node &node) {
        return giveRescaled(node,
                            multiplyIntegers(node, node.input(0), node.input(2),
                                             node.input(3), node.input(5),
                                             /*mayRound=*/true),
                            -2, -1);
      }};
  rules["QuantizeLinear"] = {2, 0, importQuantize};
  rules[getContribName("QLinearConv")] = {
      8, 3, [](Node &node) {
        return importChannelsFirst(node, "QLinearConv", node.getInputs());
      }};
  for (StringRef name : {"DequantizeLinear", "QuantizeLinear"})
    rules[getContribName(name)] = ImportRule(rules[name]);
}
