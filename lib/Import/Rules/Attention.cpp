//===- Attention.cpp - Attention and RotaryEmbedding ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Heads.h"

using namespace mlir;
using namespace mlir::weft;

Value weft::splitHeads(Node &node, Value x, int64_t heads) {
  if (!node.require(
          rankOf(x) == 3 && heads > 0,
          "it needs inputs of rank 4, or of rank 3 and a number of heads"))
    return x;
  Shape shape = node.b.shape(x);
  return node.b.reshape(x,
                        {shape[0], shape[1], heads, floorDiv(shape[2], heads)});
}

Value weft::mergeHeads(TensorBuilder &b, Value x) {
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

Value weft::rotateHeads(Node &node, Value x, int64_t headAxis,
                        Rotation rotation) {
  TensorBuilder &b = node.b;
  auto [cos, sin, positions, width, isInterleaved] = rotation;
  node.require(rankOf(cos) == (positions ? 2 : 3) &&
                   rankOf(sin) == rankOf(cos) &&
                   (!positions || rankOf(positions) == 2),
               "it needs tables of rank 3, or of rank 2 with position ids");
  node.require(!typeOf(x).isDynamicDim(rankOf(x) - 1),
               "the size of a head must be fixed");
  if (node.hasFailed())
    return x;

  if (width == 0)
    width = typeOf(x).getDimSize(3);
  int64_t pairs = width / 2;
  Broadcaster &broadcaster = node.importer.getBroadcaster();
  auto fitTable = [&](Value table) {
    Shape sizes = b.shape(table);
    sizes.back() = pairs;
    table = b.reshape(table, sizes);
    return rotation.positions ? table
                              : broadcaster.follow(b.unsqueeze(table, headAxis),
                                                   b.shape(x), /*spared=*/1);
  };
  cos = fitTable(cos);
  sin = b.conform(fitTable(sin), cos.getType());
  if (positions)
    positions = broadcaster.follow(
        b.unsqueeze(node.toIndices(positions), headAxis),
        ArrayRef<SizeExpr>(b.shape(x)).drop_back(), /*spared=*/0);
  return b.create<RopeOp>(elementOf(x),
                          isInterleaved ? RopeLayout::Interleaved
                                        : RopeLayout::Halves,
                          x, cos, sin, positions, width, false);
}

static LogicalResult importRotaryEmbedding(Node &node) {
  Value x = node.input(0);
  int64_t heads = node.getInt("num_heads", 0);
  bool isFlat = rankOf(x) != 4;
  Value rotated =
      rotateHeads(node, isFlat ? splitHeads(node, x, heads) : x, isFlat ? 2 : 1,
                  {node.input(1), node.input(2), node.input(3),
                   node.getInt("rotary_embedding_dim", 0),
                   node.getInt("interleaved", 0) != 0});
  return node.give(node.b.reshape(rotated, node.b.shape(x)));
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
  auto getWindow = [&](StringRef name) {
    return std::min(node.getInt(name, -1), farthestOffset);
  };
  if (int64_t left = getWindow("left_window_size"); left >= 0)
    visible = b.both(visible, b.le(b.sub(position, b.fromSize(left)), key));
  if (int64_t right = getWindow("right_window_size"); right >= 0)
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
    x = splitHeads(node, x, node.getInt(attribute, 0));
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
  // Fused, it computes in f32 anyway.
  if (node.wantsOutput(3))
    query = b.widen(query);
  Type wide = elementOf(query);
  Value scores = b.matmul(
      query, b.swapAxes(repeatHeads(b, b.cast(key, wide), q[1]), 2, 3));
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
      bias = b.cast(mask, wide);
  }
  if (visible) {
    Value zero = b.scalar(wide, 0);
    scores = b.add(scores, b.select(visible, zero, b.scalar(wide, -HUGE_VAL)));
  }
  if (bias)
    scores = b.add(scores, bias);
  steps[2] = scores;

  scores = b.cast(scores, node.getElementType("softmax_precision", wide));
  Value weights = b.cast(b.softmax(scores, 3), type);
  // A query that sees no key gives zeros.
  bool hasWindow = node.getInt("left_window_size", -1) >= 0;
  if (mask || node.input(6) ||
      (hasWindow &&
       !(keys - q[2] - (pastKey ? b.size(pastKey, 2) : 0)).isNonNegative()))
    weights = b.select(b.eq(weights, weights), weights, b.scalar(type, 0));
  steps[3] = weights;
  Value result =
      b.matmul(b.cast(weights, elementOf(value)), repeatHeads(b, value, q[1]));
  if (isFlat)
    result = mergeHeads(b, result);

  int64_t step = node.getInt("qk_matmul_output_mode", 0);
  if (step < 0 || step > 3)
    return node.fail("qk_matmul_output_mode must be from 0 to 3");
  // ONNX changed the order of the softcap and the mask within these opsets.
  bool isCapped = steps[1] != steps[0], isMasked = steps[2] != steps[1];
  if (node.opset < 25 && node.wantsOutput(3) &&
      (step == 1 ? isCapped || isMasked : step == 2 && isCapped && isMasked))
    return node.fail("releases of ONNX disagree on what qk_matmul_output holds "
                     "in this mode before opset 25");
  return node.give(
      {b.cast(result, type), key, value, b.cast(steps[step], type)});
}

void weft::addAttentionRules(ImportRules &rules) {
  rules["Attention"] = {3, 3, importAttention};
  rules["RotaryEmbedding"] = {3, 3, importRotaryEmbedding};
}
