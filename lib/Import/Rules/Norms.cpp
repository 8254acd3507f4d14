//===- Norms.cpp - Normalisations -----------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"
#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr double defaultEpsilon = 1e-5;

static Type getWiderType(Value first, Value second) {
  return elementOf(
      getByteWidth(elementOf(first)) < getByteWidth(elementOf(second)) ? second
                                                                       : first);
}

/// Normalises over all axes from `axis` on.
static Value normalize(Node &node, NormKind kind, Value x, int64_t axis,
                       Value scale = nullptr, Value bias = nullptr) {
  TensorBuilder &b = node.b;
  node.ignore({"stash_type"});
  Shape shape = b.shape(x);
  Value rows =
      b.reshape(x, joinShapes(ArrayRef(shape).take_front(axis),
                              product(ArrayRef(shape).drop_front(axis))));
  APFloat epsilon(static_cast<float>(node.getFloat("epsilon", defaultEpsilon)));
  return b.reshape(
      b.create<NormOp>(elementOf(x), kind, rows, scale, bias, epsilon), shape);
}

std::pair<Value, Value> weft::getNormStatistics(TensorBuilder &b, NormKind kind,
                                                Value x, int64_t axis,
                                                double epsilon) {
  auto axes = llvm::to_vector(llvm::seq(axis, rankOf(x)));
  Value mean = b.mean(x, axes);
  if (kind == NormKind::RMS)
    mean = b.broadcast(b.scalarLike(x, 0), b.shape(mean));
  Value centered = b.sub(x, mean);
  Value variance = b.shift(b.mean(b.mul(centered, centered), axes), epsilon);
  Value deviation = b.map(ScalarKind::Sqrt, variance);
  return {mean, b.div(b.scalarLike(x, 1), deviation)};
}

static LogicalResult importLocalResponseNorm(Node &node) {
  TensorBuilder &b = node.b;
  Value x = b.widen(node.input(0));
  int64_t size = node.getInt("size", 0);
  if (size <= 0)
    return node.fail("it needs a positive size");
  Value squares =
      padWith(b, b.mul(x, x), 1, (size - 1) / 2, size / 2, b.scalarLike(x, 0));
  Value sums =
      b.reshape(b.reduce(Combiner::Add, b.windows(squares, 1, size, 1, 1), 2),
                b.shape(x));
  Value base = b.shift(b.scale(sums, node.getFloat("alpha", 1e-4) / size),
                       node.getFloat("bias", 1));
  Value divisor = b.map(ScalarKind::Pow,
                        {base, b.scalarLike(x, node.getFloat("beta", 0.75))});
  return node.give(b.cast(b.div(x, divisor), elementOf(node.input(0))));
}

static LogicalResult importTrailingNorm(Node &node, NormKind kind) {
  TensorBuilder &b = node.b;
  Value x = node.input(0), scale = node.input(1), bias = node.input(2);
  int64_t axis = node.getAxis(-1);
  Shape shape = b.shape(x);
  ArrayRef<SizeExpr> trailing = ArrayRef(shape).drop_front(axis);
  auto fitsRow = [&](Value affine) {
    return !affine || b.areSameShape(b.shape(affine), trailing);
  };
  auto flatten = [&](Value affine) {
    return affine ? b.reshape(affine, product(trailing)) : affine;
  };

  Value result;
  if (fitsRow(scale) && fitsRow(bias)) {
    scale = flatten(scale);
    result = normalize(node, kind, b.cast(x, getWiderType(x, scale)), axis,
                       scale, flatten(bias));
    result = b.cast(result, elementOf(scale));
  } else {
    result = normalize(node, kind, b.widen(x), axis);
    result = node.map(
        ScalarKind::Mul,
        {b.cast(result, getAccumulatorType(elementOf(scale))), b.widen(scale)});
    if (bias)
      result = node.map(ScalarKind::Add, {result, b.widen(bias)});
    result = b.cast(result, elementOf(scale));
  }
  if (!node.wantsOutput(1) && !node.wantsOutput(2))
    return node.give(result);

  x = b.cast(x, node.getElementType("stash_type", b.getBuilder().getF32Type()));
  auto [mean, inverse] = getNormStatistics(
      b, kind, x, axis, node.getFloat("epsilon", defaultEpsilon));
  return node.give({result, kind == NormKind::RMS ? inverse : mean, inverse});
}

/// Lays a vector along the channels of `x`.
static Value perChannel(TensorBuilder &b, Value vector, Value x) {
  Shape shape(std::max<int64_t>(rankOf(x) - 1, 1), 1);
  shape[0] = product(b.shape(vector));
  return b.reshape(b.cast(vector, elementOf(x)), shape);
}

static Value scaleChannels(Node &node, Value x) {
  TensorBuilder &b = node.b;
  x = b.mul(x, perChannel(b, node.input(1), x));
  return b.add(x, perChannel(b, node.input(2), x));
}

static LogicalResult importBatchNorm(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"momentum"});
  node.require(node.getInt("spatial", 1), "it must be spatial");
  Value x = b.widen(node.input(0));
  for (Value parameter : node.getInputs().slice(1, 4))
    x = b.cast(x, getWiderType(x, parameter));
  auto getStatistic = [&](unsigned index) {
    return perChannel(b, node.importer.keepFixed(node.input(index)), x);
  };
  Value mean = getStatistic(3), variance = getStatistic(4);
  SmallVector<Value> results(1);
  if (node.getInt("training_mode", 0)) {
    auto axes = llvm::filter_to_vector(llvm::seq(rankOf(x)),
                                       [](int64_t axis) { return axis != 1; });
    double momentum = node.getFloat("momentum", 0.9);
    // Returns the batch's own statistic, and gives the running one.
    auto update = [&](Value running, Value terms) {
      Value own = b.mean(terms, axes), past = b.scale(running, momentum);
      results.push_back(
          b.cast(b.flatten(b.add(past, b.scale(own, 1 - momentum))),
                 elementOf(node.input(3))));
      return own;
    };
    mean = update(mean, x);
    Value centered = b.sub(x, mean);
    variance = update(variance, b.mul(centered, centered));
  }
  variance = b.add(variance,
                   b.scalarLike(x, node.getFloat("epsilon", defaultEpsilon)));
  x = b.sub(x, mean);
  x = b.div(x, b.map(ScalarKind::Sqrt, variance));
  results[0] = b.cast(scaleChannels(node, x), elementOf(node.input(0)));
  return node.give(results);
}

static LogicalResult importGroupNorm(Node &node) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(node.input(0));
  node.widenInputs();
  int64_t groups = node.getInt("num_groups", 0);
  if (groups <= 0)
    return node.fail("it needs a positive number of groups");
  Value x =
      b.reshape(node.input(0), {shape[0], groups, floorDiv(shape[1], groups),
                                product(ArrayRef(shape).drop_front(2))});
  x = normalize(node, NormKind::Layer, x, 2);
  // Before opset 21 each group, not each channel, has a scale and a bias.
  if (node.opset < 21)
    return node.give(node.narrow(b.reshape(scaleChannels(node, x), shape)));
  return node.give(node.narrow(scaleChannels(node, b.reshape(x, shape))));
}

static LogicalResult importLpNorm(Node &node) {
  TensorBuilder &b = node.b;
  Value x = b.widen(node.input(0));
  int64_t axis = node.getAxis(-1), order = node.getInt("p", 2);
  node.require(order == 1 || order == 2, "p must be 1 or 2");
  Value length =
      b.reduce(Combiner::Add,
               order == 1 ? b.map(ScalarKind::Abs, x) : b.mul(x, x), axis);
  if (order == 2)
    length = b.map(ScalarKind::Sqrt, length);
  Value isZero = b.eq(length, b.scalarLike(x, 0));
  length = b.select(isZero, b.scalarLike(x, 1), length);
  return node.give(b.cast(b.div(x, length), elementOf(node.input(0))));
}

/// ONNX's own definition subtracts two mean squares, which may cancel.
static LogicalResult importMeanVarianceNorm(Node &node) {
  TensorBuilder &b = node.b;
  Value x = b.widen(node.input(0));
  SmallVector<int64_t> axes =
      node.wrapAxes(node.getInts("axes", {0, 2, 3}), rankOf(x));
  if (node.hasFailed())
    return failure();
  llvm::sort(axes);
  x = b.sub(x, b.mean(x, axes));
  Value deviation = b.map(ScalarKind::Sqrt, b.mean(b.mul(x, x), axes));
  return node.give(
      b.cast(b.div(x, b.shift(deviation, 1e-9)), elementOf(node.input(0))));
}

void weft::addNormRules(ImportRules &rules) {
  rules["BatchNormalization"] = {5, 1, importBatchNorm};
  rules["GroupNormalization"] = {3, 2, importGroupNorm};
  rules["InstanceNormalization"] = {
      3, 3, [](Node &node) {
        node.widenInputs();
        return node.give(node.narrow(scaleChannels(
            node, normalize(node, NormKind::Layer, node.input(0), 2))));
      }};
  rules["LRN"] = {1, 2, importLocalResponseNorm};
  rules["LayerNormalization"] = {
      2, 1,
      [](Node &node) { return importTrailingNorm(node, NormKind::Layer); }};
  rules["LpNormalization"] = {1, 1, importLpNorm};
  rules["MeanVarianceNormalization"] = {1, 1, importMeanVarianceNorm};
  rules["RMSNormalization"] = {
      2, 1, [](Node &node) { return importTrailingNorm(node, NormKind::RMS); }};
  // ONNX Runtime put this one into ONNX's own domain.
  rules["SimplifiedLayerNormalization"] = ImportRule(rules["RMSNormalization"]);
}
