//===- Layers.cpp - Contrib norms and products ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

static Value addIfGiven(Node &node, Value x, Value term) {
  return term ? node.map(Kind::Add, {x, term}) : x;
}

static Value normalize(Node &node, NormKind kind, Value x, Value scale,
                       Value bias) {
  APFloat epsilon(static_cast<float>(node.getFloat("epsilon", 1e-12)));
  return node.b.create<NormOp>(elementOf(x), kind, x, scale, bias, epsilon);
}

static LogicalResult importSkipNorm(Node &node, NormKind kind) {
  bool isLayer = kind == NormKind::Layer;
  node.widenInputs();
  Value sum = addIfGiven(node, node.input(0), node.input(1));
  sum = addIfGiven(node, sum, node.input(3 + isLayer));
  Value result = normalize(node, kind, sum, node.input(2),
                           isLayer ? node.input(3) : Value());
  auto [mean, inverse] =
      getNormStatistics(node.b, kind, node.b.widen(sum), rankOf(sum) - 1,
                        node.getFloat("epsilon", 1e-12));
  return node.give({node.narrow(result), mean, inverse, node.narrow(sum)});
}

static LogicalResult importEmbedNorm(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"mask_index_type"});
  if (!node.input(2) || !node.input(3) || !node.input(1) != !node.input(4))
    return node.fail("it needs a table for each kind of id");
  auto lookUp = [&](unsigned table, Value ids) {
    return b.widen(b.gather(node.input(table), node.toIndices(ids), 0));
  };
  Shape shape = b.shape(node.input(0));
  Value sum = lookUp(2, node.input(0));
  sum = addIfGiven(node, sum,
                   lookUp(3, node.input(8) ? node.input(8) : b.iota(shape[1])));
  if (node.input(1))
    sum = addIfGiven(node, sum, lookUp(4, node.input(1)));
  Value mask =
      node.input(7) ? node.input(7) : b.broadcast(b.fromSize(0), shape);
  Value counted =
      b.cast(b.eq(mask, b.scalarLike(mask, 1)), b.getBuilder().getI32Type());
  Type type = elementOf(node.input(2));
  return node.give(
      {b.cast(
           normalize(node, NormKind::Layer, sum, node.input(5), node.input(6)),
           type),
       b.flatten(b.reduce(Combiner::Add, counted, rankOf(counted) - 1)),
       b.cast(sum, type)});
}

static LogicalResult importFusedMatMul(Node &node) {
  TensorBuilder &b = node.b;
  auto read = [&](unsigned index, StringRef movesBatch, StringRef transposes) {
    Value x = node.input(index);
    int64_t rank = rankOf(x);
    if (node.getInt(movesBatch, 0) && rank > 2)
      x = b.moveAxis(x, 0, rank - 2);
    return node.getInt(transposes, 0) && rank > 1
               ? b.swapAxes(x, rank - 2, rank - 1)
               : x;
  };
  double alpha = node.getFloat("alpha", 1);
  if (alpha != 1)
    node.widenInputs();
  Value lhs = read(0, "transBatchA", "transA");
  Value result = multiply(node, lhs, read(1, "transBatchB", "transB"));
  return node.give(node.narrow(b.scale(result, alpha)));
}

//===----------------------------------------------------------------------===//
// Mixture of experts
//===----------------------------------------------------------------------===//

static Value activateExpert(Node &node, Value x, Value linear) {
  TensorBuilder &b = node.b;
  StringRef name = node.getString("activation_type", "relu");
  if (name != "swiglu") {
    if (name == "relu")
      x = b.max(x, b.scalarLike(x, 0));
    else if (name == "gelu" || name == "silu")
      x = b.map(name == "gelu" ? Kind::GeluTanh : Kind::Silu, x);
    else
      node.require(name == "identity",
                   "the activation '" + name + "' is unknown");
    return linear ? b.mul(x, linear) : x;
  }
  if (!linear) {
    int64_t fusion = node.getInt("swiglu_fusion", 0),
            step = fusion == 1 ? 2 : 1;
    node.require(fusion == 1 || fusion == 2,
                 "SwiGLU needs a third matrix, or swiglu_fusion to say how the "
                 "first holds two");
    SizeExpr half = floorDiv(b.size(x, 1), 2);
    linear = b.slice(x, 1, step == 2 ? 1 : half, half, step);
    x = b.slice(x, 1, 0, half, step);
  }
  Value limit = b.scalarLike(x, node.getFloat("swiglu_limit", HUGE_VAL));
  x = b.min(x, limit);
  x = b.mul(x, b.map(Kind::Sigmoid,
                     b.scale(x, node.getFloat("activation_alpha", 1))));
  return b.mul(x, b.shift(b.clamp(linear, b.neg(limit), limit),
                          node.getFloat("activation_beta", 0)));
}

/// Each expert multiplies only the tokens that are routed to it.
static LogicalResult importExperts(Node &node) {
  constexpr int64_t mostExperts = 4096;
  TensorBuilder &b = node.b;
  node.ignore(
      {"swiglu_fusion", "swiglu_limit", "activation_alpha", "activation_beta"});
  node.require(!node.getInt("use_sparse_mixer", 0) &&
                   !node.getInt("swiglu_limit_after_activation", 0),
               "the sparse mixer and late limits are not supported");
  for (Value weights : {node.input(2), node.input(4),
                        node.input(6) ? node.input(6) : node.input(2)})
    node.require(weights && rankOf(weights) == 3 &&
                     typeOf(weights).hasStaticShape() &&
                     typeOf(weights).getDimSize(0) <= mostExperts,
                 "it needs weights of rank 3, for at most " +
                     Twine(mostExperts) + " experts");
  for (Value bias : {node.input(3), node.input(5), node.input(7)})
    node.require(!bias || rankOf(bias) == 2, "its biases must have rank 2");
  if (node.hasFailed())
    return failure();
  Shape shape = b.shape(node.input(0));
  SizeExpr tokens = product(ArrayRef(shape).drop_back());
  int64_t experts = typeOf(node.input(2)).getDimSize(0);
  Value x = b.widen(b.reshape(node.input(0), {tokens, shape.back()}));
  Value scores = b.widen(b.reshape(node.input(1), {tokens, experts}));
  Value shares = b.softmax(scores, 1);
  Value chosen = b.topK(scores, node.getInt("k", 1), /*smallest=*/false);
  if (node.getInt("normalize_routing_weights", 0))
    shares = b.div(
        shares,
        b.reduce(Combiner::Add,
                 b.gather(shares, {b.iotaAlong(tokens, 0, 2), chosen}, 0), 1));

  Value sum = b.broadcast(b.scalarLike(x, 0), b.shape(x));
  for (int64_t expert = 0; expert < experts && !node.hasFailed(); ++expert) {
    // Older files declare the matrices transposed, but hold the same bytes.
    auto project = [&](Value rows, unsigned index) {
      Value matrix = b.slice(node.input(index), 0, expert, 1),
            bias = node.input(index + 1);
      SizeExpr depth = b.size(rows, 1);
      matrix =
          b.reshape(matrix, {floorDiv(product(b.shape(matrix)), depth), depth});
      rows = b.matmul(rows, b.swapAxes(b.widen(matrix), 0, 1));
      return bias ? b.add(rows, b.widen(b.slice(bias, 0, expert, 1))) : rows;
    };
    Value hits = node.toIndices(b.eq(chosen, b.fromSize(expert)));
    Value routed = findTrue(node, b.reduce(Combiner::Max, hits, 1));
    Value rows = b.gather(x, routed, 0), hidden = project(rows, 2);
    hidden = activateExpert(node, hidden,
                            node.input(6) ? project(rows, 6) : Value());
    hidden = project(hidden, 4);
    Value share = b.cast(b.gather(b.slice(shares, 1, expert, 1), routed, 0),
                         elementOf(x));
    sum = b.create<ScatterOp>(elementOf(x), sum, routed, b.mul(hidden, share),
                              CombinerAttr::get(x.getContext(), Combiner::Add));
  }
  return node.give(b.cast(b.reshape(sum, shape), elementOf(node.input(0))));
}

void weft::addLayerContribRules(ImportRules &rules) {
  auto add = [&](StringRef name, ImportRule rule) {
    rules[getContribName(name)] = std::move(rule);
  };
  for (auto [name, kind] :
       {std::pair("BiasGelu", Kind::Gelu),
        std::pair("FastGelu", Kind::GeluTanh), std::pair("Gelu", Kind::Gelu)})
    add(name, {1, 0, [kind = kind](Node &node) {
                 if (node.input(1))
                   node.widenInputs();
                 return node.give(node.narrow(node.b.map(
                     kind, addIfGiven(node, node.input(0), node.input(1)))));
               }});
  add("EmbedLayerNormalization", {1, 2, importEmbedNorm});
  add("FusedMatMul", {2, 1, importFusedMatMul});
  add("MoE", {3, 2, importExperts});
  add("QuickGelu",
      {1, 0, [](Node &node) {
         TensorBuilder &b = node.b;
         node.widenInputs();
         Value gate = b.scale(node.input(0), node.getFloat("alpha", 1.702));
         return node.give(
             node.narrow(b.mul(node.input(0), b.map(Kind::Sigmoid, gate))));
       }});
  add("SkipLayerNormalization",
      {3, 1, [](Node &node) { return importSkipNorm(node, NormKind::Layer); }});
  add("SkipSimplifiedLayerNormalization",
      {3, 1, [](Node &node) { return importSkipNorm(node, NormKind::RMS); }});
}
