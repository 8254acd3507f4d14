//===- Attention.cpp - Attention and RotaryEmbedding ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

/// Turns [batch, positions, heads * size] into [batch, positions, heads, size].
static Value splitHeads(Node &node, Value x, StringRef attribute) {
  int64_t heads = node.getInt(attribute, 0);
  if (!node.require(rankOf(x) == 3 && heads > 0,
                    "it needs inputs of rank 4, or of rank 3 and " + attribute))
    return x;
  Shape shape = node.b.shape(x);
  return node.b.reshape(x,
                        {shape[0], shape[1], heads, floorDiv(shape[2], heads)});
}

/// Turns [batch, heads, positions, size] into [batch, positions, heads * size].
static Value mergeHeads(TensorBuilder &b, Value x) {
  Shape shape = b.shape(x);
  return b.reshape(b.swapAxes(x, 1, 2),
                   {shape[0], shape[2], shape[1] * shape[3]});
}

static Value scaleScores(Node &node, Value scores, const SizeExpr &headSize,
                         bool hasScale) {
  TensorBuilder &b = node.b;
  if (hasScale)
    return b.scale(scores, node.getFloat("scale", 1));
  Value size = b.cast(b.fromSize(headSize), elementOf(scores));
  return b.div(scores, b.map(ScalarKind::Sqrt, size));
}

static LogicalResult importRotaryEmbedding(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0), cos = node.input(1), sin = node.input(2);
  Value positions = node.input(3);
  Shape shape = b.shape(x);
  node.ignore({"num_heads"});
  int64_t headAxis = rankOf(x) == 4 ? 1 : 2;
  if (rankOf(x) != 4)
    x = splitHeads(node, x, "num_heads");
  node.require(rankOf(cos) == (positions ? 2 : 3) &&
                   rankOf(sin) == rankOf(cos) &&
                   (!positions || rankOf(positions) == 2),
               "it needs tables of rank 3, or of rank 2 with position ids");
  node.require(!typeOf(x).isDynamicDim(rankOf(x) - 1),
               "the size of a head must be fixed");
  if (node.hasFailed())
    return failure();

  int64_t width = node.getInt("rotary_embedding_dim", 0);
  if (width == 0)
    width = typeOf(x).getDimSize(3);
  Broadcaster &broadcaster = node.importer.getBroadcaster();
  auto fitTable = [&](Value table) {
    Shape sizes = b.shape(table);
    sizes.back() = width / 2;
    table = b.reshape(table, sizes);
    return positions ? table
                     : broadcaster.follow(b.unsqueeze(table, headAxis),
                                          b.shape(x), /*spared=*/1);
  };
  cos = fitTable(cos);
  sin = b.conform(fitTable(sin), cos.getType());
  if (positions)
    positions = broadcaster.follow(
        b.unsqueeze(node.toIndices(positions), headAxis),
        ArrayRef<SizeExpr>(b.shape(x)).drop_back(), /*spared=*/0);
  RopeLayout layout = node.getInt("interleaved", 0) ? RopeLayout::Interleaved
                                                    : RopeLayout::Halves;
  return node.give(b.reshape(b.create<RopeOp>(elementOf(x), layout, x, cos, sin,
                                              positions, width, false),
                             shape));
}

/// Returns which keys each query sees for reasons other than `attn_mask`.
static Value buildVisibleKeys(Node &node, const SizeExpr &queries,
                              const SizeExpr &keys) {
  TensorBuilder &b = node.b;
  Value key = b.iotaAlong(keys, 3, 4), position = b.iotaAlong(queries, 2, 4);
  Value visible;
  if (Value past = node.input(4)) {
    position = b.add(position, b.fromSize(b.size(past, 2)));
  } else if (Value lengths = node.input(6)) {
    lengths = b.reshape(lengths, {product(b.shape(lengths)), 1, 1, 1});
    visible = b.lt(key, lengths);
    position = b.add(position, b.sub(lengths, b.fromSize(queries)));
  }
  if (node.getInt("is_causal", 0))
    visible = b.both(visible, b.le(key, position));
  if (int64_t left = node.getInt("left_window_size", -1); left >= 0)
    visible = b.both(visible, b.le(b.sub(position, b.fromSize(left)), key));
  if (int64_t right = node.getInt("right_window_size", -1); right >= 0)
    visible = b.both(visible, b.le(key, b.add(position, b.fromSize(right))));
  return visible;
}

/// Spells the operator out, as its optional outputs may need every step. The
/// fusion of attention then treats it like any other.
static LogicalResult importAttention(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"q_num_heads", "kv_num_heads"});
  bool isFlat = rankOf(node.input(0)) != 4;
  auto readHeads = [&](unsigned index, StringRef attribute) {
    Value x = node.input(index);
    if (rankOf(x) == 4)
      return x;
    x = splitHeads(node, x, attribute);
    return node.hasFailed() ? x : b.swapAxes(x, 1, 2);
  };
  Value query = readHeads(0, "q_num_heads");
  Value key = readHeads(1, "kv_num_heads"),
        value = readHeads(2, "kv_num_heads");
  Value mask = node.input(3), pastKey = node.input(4),
        pastValue = node.input(5);
  node.require(pastKey
                   ? pastValue && rankOf(pastKey) == 4 && rankOf(pastValue) == 4
                   : !pastValue,
               "past keys and values come together, with rank 4");
  node.require(!mask || (rankOf(mask) >= 1 && rankOf(mask) <= 4),
               "its mask must have a rank from 1 to 4");
  if (node.hasFailed())
    return failure();
  if (pastKey) {
    key = b.concat({pastKey, key}, 2);
    value = b.concat({pastValue, value}, 2);
  }

  Shape q = b.shape(query);
  SizeExpr keys = b.size(key, 2);
  Type type = elementOf(query);
  Value steps[4];
  Value scores = b.matmul(query, b.swapAxes(repeatHeads(b, key, q[1]), 2, 3));
  scores = scaleScores(node, scores, q[3], node.findAttribute("scale"));
  steps[0] = scores;
  if (double limit = node.getFloat("softcap", 0); limit > 0)
    scores = b.softcap(scores, limit);
  steps[1] = scores;

  Value visible = buildVisibleKeys(node, q[2], keys), bias;
  if (mask) {
    bool isBoolean = elementOf(mask).isInteger(1);
    int64_t last = rankOf(mask) - 1;
    SizeExpr length = b.size(mask, last);
    // A short mask hides the keys that it does not reach.
    if (node.opset >= 24 && length != 1 && !b.areEqual(length, keys)) {
      b.assumeNonNegative(keys - length, "the mask is longer than the keys");
      mask = padWith(b, mask, last, 0, maxOf(keys - length, 0),
                     b.scalarLike(mask, isBoolean ? 0 : -HUGE_VAL));
      Shape padded = b.shape(mask);
      padded.back() = keys;
      mask = b.reshape(mask, padded);
    }
    mask = node.importer.getBroadcaster().follow(mask, b.shape(scores), 0);
    if (isBoolean)
      visible = b.both(visible, mask);
    else
      bias = b.cast(mask, type);
  }
  if (visible)
    scores = b.select(visible, scores, b.scalar(type, -HUGE_VAL));
  if (bias)
    scores = b.add(scores, bias);
  steps[2] = scores;

  scores = b.cast(scores, node.getElementType("softmax_precision", type));
  Value weights = b.cast(b.softmax(scores, 3), type);
  // A query that sees no key gives zeros.
  if (mask || node.input(6))
    weights = b.select(b.eq(weights, weights), weights, b.scalar(type, 0));
  steps[3] = weights;
  Value result =
      b.matmul(b.cast(weights, elementOf(value)), repeatHeads(b, value, q[1]));
  if (isFlat)
    result = mergeHeads(b, result);

  int64_t step = node.getInt("qk_matmul_output_mode", 0);
  if (step < 0 || step > 3)
    return node.fail("qk_matmul_output_mode must be from 0 to 3");
  return node.give({b.cast(result, type), key, value, steps[step]});
}

/// ONNX Runtime's operator has many forms. This is the one that Weft writes: a
/// prompt with no past, and perhaps a bias.
static bool isPlainPrompt(const Node &node) {
  for (auto [index, input] : llvm::enumerate(node.getInputs()))
    if (index != 10 &&
        (input != nullptr) != llvm::is_contained({0, 1, 2, 5, 6}, index))
      return false;
  return llvm::all_of(
      llvm::make_first_range(node.getAttributes()), [](StringRef name) {
        return llvm::is_contained({"kv_num_heads", "num_heads", "scale"}, name);
      });
}

static LogicalResult importGroupQueryAttention(Node &node) {
  TensorBuilder &b = node.b;
  SmallVector<Value> heads;
  for (unsigned index : {0, 1, 2})
    heads.push_back(splitHeads(node, node.input(index),
                               index ? "kv_num_heads" : "num_heads"));
  Value lastKeys = node.input(5), bias = node.input(10);
  node.require(lastKeys && (!bias || rankOf(bias) == 4),
               "it needs lengths, and a bias of rank 4");
  if (node.hasFailed())
    return failure();
  for (Value &tensor : heads)
    tensor = b.swapAxes(tensor, 1, 2);

  Shape q = b.shape(heads[0]);
  Value scores =
      b.matmul(heads[0], b.swapAxes(repeatHeads(b, heads[1], q[1]), 2, 3));
  scores = scaleScores(node, scores, q[3], node.getFloat("scale", 0) != 0);
  Value key = b.iotaAlong(b.size(scores, 3), 3, 4);
  lastKeys = b.reshape(node.toIndices(lastKeys), {q[0], 1, 1, 1});
  Value isEarlier = b.le(key, b.iotaAlong(q[2], 2, 4));
  Value visible = b.both(isEarlier, b.le(key, lastKeys));
  scores = b.select(visible, scores, b.scalarLike(scores, -HUGE_VAL));
  if (bias)
    scores =
        b.add(scores,
              node.importer.getBroadcaster().follow(bias, b.shape(scores), 0));
  Value result = b.matmul(b.softmax(scores, 3), repeatHeads(b, heads[2], q[1]));
  return node.give({mergeHeads(b, result), heads[1], heads[2]});
}

void weft::addAttentionRules(ImportRules &rules) {
  rules["Attention"] = {3, 3, importAttention};
  rules["com.microsoft.GroupQueryAttention"] = {3, 3, importGroupQueryAttention,
                                                isPlainPrompt};
  rules["RotaryEmbedding"] = {3, 3, importRotaryEmbedding};
}
