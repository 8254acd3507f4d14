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

static LogicalResult importGatedNorm(Node &node) {
  TensorBuilder &b = node.b;
  StringRef name = node.getString("activation", "silu");
  if (!llvm::is_contained({"silu", "swish", "sigmoid"}, name))
    return node.fail("the activation '" + name + "' is unknown");
  node.widenInputs();
  Value scale = b.widen(b.flatten(node.input(1)));
  Shape shape = b.shape(node.input(0)), groups = shape;
  groups.back() = floorDiv(shape.back(), b.size(scale, 0));
  groups.push_back(b.size(scale, 0));
  APFloat epsilon(static_cast<float>(node.getFloat("epsilon", 1e-5)));
  Value x = b.create<NormOp>(elementOf(node.input(0)), NormKind::RMS,
                             b.reshape(node.input(0), groups), scale, Value(),
                             epsilon);
  Value gate =
      b.map(name == "sigmoid" ? Kind::Sigmoid : Kind::Silu, node.input(2));
  return node.give(node.narrow(b.mul(b.reshape(x, shape), gate)));
}

static LogicalResult importGatedAdd(Node &node) {
  TensorBuilder &b = node.b;
  Value gate = node.input(2);
  if (node.input(3))
    gate = b.map(Kind::Sigmoid, multiply(node, gate, node.input(3)));
  return node.give(b.add(node.input(0), b.mul(node.input(1), gate)));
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
  add("GatedAdd", {3, 1, importGatedAdd});
  add("GatedRMSNorm", {3, 1, importGatedNorm});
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
