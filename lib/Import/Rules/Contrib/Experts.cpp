//===- Experts.cpp - ONNX Runtime's MoE and QMoE --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../../Node.h"
#include "weft/Dialect/Quantization.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// A stack of [experts, outputs, inputs] matrices, and its bias or null.
struct Projection {
  Value stack, bias;
};

struct Routing {
  Value indices, shares;
};
} // namespace

/// Of equal scores, ONNX Runtime takes the later.
static Value chooseExperts(Node &node, Value scores) {
  TensorBuilder &b = node.b;
  SizeExpr last = b.size(scores, 1) - 1;
  Value reversed = b.slice(scores, 1, last, last + 1, -1);
  return b.sub(b.fromSize(last),
               b.topK(reversed, node.getInt("k", 1), /*smallest=*/false));
}

static Routing route(Node &node, const Shape &shape, bool isQuantized) {
  TensorBuilder &b = node.b;
  Value scores = b.widen(b.reshape(node.input(1), shape));
  scores = isQuantized ? scores : b.softmax(scores, 1);
  Value indices = chooseExperts(node, scores);
  Value given = isQuantized ? node.input(14) : Value();
  Value shares = b.gather(given ? b.widen(b.reshape(given, shape)) : scores,
                          {b.iotaAlong(shape[0], 0, 2), indices}, 0);
  bool normalizes = node.getInt("normalize_routing_weights", 0);
  if (isQuantized && !given)
    return {indices, b.softmax(shares, 1)};
  if (normalizes)
    shares = b.div(shares, b.reduce(Combiner::Add, shares, 1));
  if (given)
    shares = b.select(b.lt(b.scalarLike(shares, 1e-8), shares), shares,
                      b.scalarLike(shares, 0));
  return {indices, shares};
}

/// `index` is that of the weights, which their scales and their bias follow.
static Value dequantizeStack(Node &node, unsigned index, int64_t experts,
                             int64_t depth) {
  TensorBuilder &b = node.b;
  unsigned number = index / 3;
  int64_t bits =
      node.getInt(("fc" + Twine(number + 1) + "_expert_weight_bits").str(),
                  node.getInt("expert_weight_bits", 4));
  Value values = node.input(index), scales = node.input(index + 1),
        zeros = node.input(11 + number);
  int64_t block = node.getInt("block_size", 0);
  if (!node.require(
          llvm::is_contained({2, 4, 8}, bits) &&
              elementOf(values).isUnsignedInteger(8) && depth * bits % 8 == 0 &&
              scales && isa<FloatType>(elementOf(scales)) &&
              typeOf(scales).hasStaticShape(),
          "it needs scales, and bytes that hold values of 2, 4 or 8 bits"))
    return nullptr;
  int64_t rows = typeOf(values).getNumElements() / (depth * bits / 8);
  auto asRows = [&](Value x) {
    return b.reshape(x, {rows, floorDiv(product(b.shape(x)), rows)});
  };
  if (rankOf(scales) < 3 || block <= 0) {
    block = depth;
    // These zero points are packed along the outputs.
    if (zeros && bits < 8)
      zeros =
          b.cast(unpackBits(b, zeros, bits, rows / experts), elementOf(scales));
  }
  auto op = DequantizeOp::create(
      b.getBuilder(), b.getLoc(),
      RankedTensorType::get({rows, depth}, elementOf(node.input(0))),
      asRows(values), asRows(scales), zeros ? asRows(zeros) : zeros,
      ArrayRef<int64_t>{1, block}, bits, zeros ? 0 : 1 << (bits - 1));
  return succeeded(b.assumeDemandsOf(op)) ? op : Value();
}

/// Reads the first, second or third projection. Older files declare the
/// matrices transposed, but hold the same bytes.
static Projection readProjection(Node &node, unsigned number, int64_t depth,
                                 bool isQuantized) {
  TensorBuilder &b = node.b;
  unsigned inputs = isQuantized ? 3 : 2, index = 2 + number * inputs;
  Value stack = node.input(index), bias = node.input(index + inputs - 1);
  if (!node.require(stack && rankOf(stack) == 3 &&
                        typeOf(stack).hasStaticShape() &&
                        typeOf(stack).getNumElements() > 0 && depth > 0,
                    "it needs weights of rank 3, and of fixed sizes"))
    return {};
  if (!node.require(!bias || rankOf(bias) == 2, "its biases must have rank 2"))
    return {};
  int64_t experts = typeOf(stack).getDimSize(0);
  if (isQuantized && !(stack = dequantizeStack(node, index, experts, depth)))
    return {};
  Shape shape = {experts, typeOf(stack).getNumElements() / experts / depth,
                 depth};
  return {b.reshape(stack, shape),
          bias ? b.reshape(bias, {experts, shape[1]}) : bias};
}

/// Returns the gate and the up projection, which `both` holds.
static std::pair<Projection, Projection> splitFused(Node &node,
                                                    Projection both) {
  TensorBuilder &b = node.b;
  int64_t fusion = node.getInt("swiglu_fusion", 0), step = fusion == 1 ? 2 : 1;
  node.require(fusion == 1 || fusion == 2,
               "a gated activation needs a third matrix, or swiglu_fusion to "
               "say how the "
               "first holds two");
  SizeExpr half = floorDiv(b.size(both.stack, 1), 2);
  auto take = [&](const SizeExpr &first) -> Projection {
    return {b.slice(both.stack, 1, first, half, step),
            both.bias ? b.slice(both.bias, 1, first, half, step) : both.bias};
  };
  return {take(0), take(step == 2 ? 1 : half)};
}

static void setSwiGLU(Node &node, MoeOp op) {
  auto read = [&](StringRef name, double neutral) {
    double number = node.getFloat(name, neutral);
    return number == neutral ? FloatAttr()
                             : Builder(op).getF32FloatAttr(number);
  };
  op.setSlopeAttr(read("activation_alpha", 1));
  op.setShiftAttr(read("activation_beta", 0));
  op.setLimitAttr(read("swiglu_limit", HUGE_VAL));

  node.require(!node.getInt("swiglu_limit_after_activation", 0),
               "a limit after the activation is not supported");
}

static LogicalResult importExperts(Node &node, bool isQuantized) {
  TensorBuilder &b = node.b;
  node.ignore({"swiglu_fusion", "swiglu_limit", "activation_alpha",
               "activation_beta", "swiglu_limit_after_activation",
               "accuracy_level"});
  node.require(!node.getInt("use_sparse_mixer", 0),
               "the sparse mixer is not supported");
  node.require(node.getString("quant_type", "int") == "int" &&
                   node.getInt("weights_prepacked", 0) <= 0,
               "only integers that are not prepacked are supported");
  StringRef name = node.getString("activation_type", "relu");
  auto activation = llvm::StringSwitch<std::optional<Activation>>(name)
                        .Case("identity", Activation::Identity)
                        .Case("relu", Activation::Relu)
                        .Case("relu2", Activation::ReluSquared)
                        .Cases({"gelu", "geglu"}, Activation::GeluTanh)
                        .Cases({"silu", "swiglu"}, Activation::Silu)
                        .Default(std::nullopt);
  if (!activation)
    return node.fail("the activation '" + name + "' is unknown");

  Shape shape = b.shape(node.input(0));
  int64_t width = shape.back().getConstant().value_or(0);
  Projection gate = readProjection(node, 0, width, isQuantized), up = {};
  if (node.input(isQuantized ? 8 : 6))
    up = readProjection(node, 2, width, isQuantized);
  else if (name.ends_with("glu") && !node.hasFailed())
    std::tie(gate, up) = splitFused(node, gate);
  if (node.hasFailed())
    return failure();
  Projection down =
      readProjection(node, 1, typeOf(gate.stack).getDimSize(1), isQuantized);
  if (node.hasFailed())
    return failure();

  SizeExpr tokens = product(ArrayRef(shape).drop_back());
  auto [indices, shares] =
      route(node, {tokens, b.size(gate.stack, 0)}, isQuantized);
  Value x = b.reshape(node.input(0), {tokens, width});
  for (Projection *each : {&gate, &up, &down}) {
    each->stack = each->stack ? b.swapAxes(each->stack, 1, 2) : Value();
    each->bias = each->bias ? b.cast(each->bias, elementOf(x)) : Value();
  }
  Value result = b.create<MoeOp>(elementOf(x), *activation, x, indices, shares,
                                 gate.stack, up.stack, down.stack, gate.bias,
                                 up.bias, down.bias, FloatAttr(), FloatAttr(),
                                 false, FloatAttr(), false, IntegerAttr());
  if (name == "swiglu")
    setSwiGLU(node, result.getDefiningOp<MoeOp>());
  return node.hasFailed() ? failure() : node.give(b.reshape(result, shape));
}

void weft::addExpertContribRules(ImportRules &rules) {
  rules[getContribName("MoE")] = {
      3, 2,
      [](Node &node) { return importExperts(node, /*isQuantized=*/false); }};
  rules[getContribName("QMoE")] = {
      4, 2,
      [](Node &node) { return importExperts(node, /*isQuantized=*/true); }};
}
