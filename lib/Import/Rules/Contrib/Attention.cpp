//===- Attention.cpp - Contrib attention operators ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Heads.h"
#include "../Quantization.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// The operands of a `weft.attention`.
struct Operands {
  Value query, key, value, mask = nullptr, bias = nullptr, sinks = nullptr;
  bool isCausal = false, hasNanGuard = false;
  double softcap = 0;
  Value lengths = nullptr;
  IntegerAttr window = nullptr;

  Shape getScoreShape(TensorBuilder &b) const {
    Shape shape = b.shape(query);
    shape.back() = b.size(key, 2);
    return shape;
  }
};
} // namespace

static Value readHeads(Node &node, Value x, int64_t heads) {
  x = splitHeads(node, x, heads);
  return node.hasFailed() ? x : node.b.swapAxes(x, 1, 2);
}

static bool checkRank(Node &node, unsigned index, int64_t rank,
                      StringRef role) {
  return node.require(!node.input(index) || rankOf(node.input(index)) == rank,
                      "its " + role + " must have rank " + Twine(rank));
}

static Value attend(Node &node, Operands given) {
  TensorBuilder &b = node.b;
  OpBuilder &builder = b.getBuilder();
  int64_t size = typeOf(given.query).getDimSize(3);
  double scale = node.getFloat("scale", 0);
  node.require(size > 0, "the size of a head must be fixed");
  for (Value *term : {&given.mask, &given.bias})
    if (*term)
      *term = node.importer.getBroadcaster().follow(b.expandRank(*term, 4),
                                                    given.getScoreShape(b), 0);
  Value result = b.create<AttentionOp>(
      elementOf(given.query), given.query, given.key, given.value, given.mask,
      given.bias, given.sinks,
      builder.getF32FloatAttr(scale != 0 ? scale : 1 / std::sqrt(size)),
      given.softcap > 0 ? builder.getF32FloatAttr(given.softcap) : FloatAttr(),
      FloatAttr(), given.isCausal ? builder.getUnitAttr() : UnitAttr(),
      given.window, given.hasNanGuard ? builder.getUnitAttr() : UnitAttr(),
      given.lengths, UnitAttr());
  return node.hasFailed() ? result : mergeHeads(b, result);
}

//===----------------------------------------------------------------------===//
// Attention and MultiHeadAttention
//===----------------------------------------------------------------------===//

/// Returns the keys that a mask of lengths, of ranges or of flags keeps.
static Value readKeptKeys(Node &node, Value mask, ArrayRef<SizeExpr> scores) {
  TensorBuilder &b = node.b;
  mask = node.toIndices(mask);
  if (rankOf(mask) > 1) {
    mask = b.lt(b.fromSize(0), mask);
    while (rankOf(mask) < 4)
      mask = b.unsqueeze(mask, 1);
    return mask;
  }
  const SizeExpr &batch = scores[0];
  SizeExpr length = product(b.shape(mask));
  b.assumeNonNegative(length - batch, "the mask needs a length for each row");
  auto getBounds = [&](const SizeExpr &first) {
    return b.layAlong(b.slice(b.flatten(mask), 0, first, batch), 0, 4);
  };
  Value key = b.iotaAlong(scores[3], 3, 4);
  // The ends are followed by the starts if there are twice as many.
  SizeExpr hasStarts = isEqual(length, 2 * batch);
  Value kept = b.lt(key, getBounds(0));
  if (hasStarts == 0)
    return kept;
  return b.both(
      kept,
      b.le(b.mul(getBounds(hasStarts * batch), b.fromSize(hasStarts)), key));
}

static Value attendWithPadding(Node &node, Operands given, Value padding) {
  TensorBuilder &b = node.b;
  double fill = node.getFloat("mask_filter_value", -10000);
  given.isCausal = node.getInt("unidirectional", 0) && !given.mask;
  if (!padding)
    return attend(node, given);
  if (!node.require(rankOf(padding) <= 3, "its mask must have rank 3 or less"))
    return padding;
  Shape scores = given.getScoreShape(b);
  Type wide = getAccumulatorType(elementOf(given.query));
  Value hidden = b.select(readKeptKeys(node, padding, scores),
                          b.scalar(wide, 0), b.scalar(wide, fill));
  given.bias = given.bias
                   ? node.map(ScalarKind::Add, {hidden, b.widen(given.bias)})
                   : hidden;
  return attend(node, given);
}

static LogicalResult importMultiHeadAttention(Node &node) {
  TensorBuilder &b = node.b;
  int64_t heads = node.getInt("num_heads", 0);
  node.require(node.input(1) && node.input(2) && !node.input(8) &&
                   !node.input(9),
               "packed inputs and shared buffers are not supported");
  node.require(!node.input(6) == !node.input(7),
               "past keys and values come together");
  if (!checkRank(node, 0, 3, "query") || !checkRank(node, 3, 1, "bias") ||
      !checkRank(node, 5, 4, "attention bias") ||
      !checkRank(node, 6, 4, "past keys") ||
      !checkRank(node, 7, 4, "past values") || node.hasFailed())
    return failure();
  SmallVector<Value> parts;
  SizeExpr start = 0;
  for (Value x : node.getInputs().take_front(3)) {
    if (rankOf(x) == 3 && node.input(3)) {
      SizeExpr width = b.size(x, 2);
      x = b.add(x, b.slice(node.input(3), 0,
                           std::exchange(start, start + width), width));
    }
    parts.push_back(rankOf(x) == 4 ? x : readHeads(node, x, heads));
  }
  if (node.hasFailed())
    return failure();
  // With other keys than queries, the last query sees them all.
  Value visible;
  SizeExpr queries = b.size(parts[0], 2), added = b.size(parts[1], 2);
  if (node.getInt("unidirectional", 0))
    node.importer.getBroadcaster().matchLabels(queries, added);
  if (node.getInt("unidirectional", 0) && !b.areEqual(queries, added) &&
      queries != 1) {
    SizeExpr past = node.input(6) ? b.size(node.input(6), 2) : 0;
    Value query = b.iotaAlong(queries, 2, 4);
    visible = b.map(ScalarKind::Or, {b.le(b.iotaAlong(past + added, 3, 4),
                                          b.add(query, b.fromSize(past))),
                                     b.eq(query, b.fromSize(queries - 1))});
  }
  for (unsigned i = 1; node.input(6) && i < 3; ++i)
    parts[i] = b.concat({node.input(5 + i), parts[i]}, 2);
  Value result = attendWithPadding(
      node, {parts[0], parts[1], parts[2], visible, node.input(5)},
      node.input(4));
  return node.give({result, parts[1], parts[2]});
}

static LogicalResult importPackedAttention(Node &node, bool isQuantized) {
  TensorBuilder &b = node.b;
  Quantization ofInput{node.input(3), node.input(6)},
      ofWeights{node.input(4), node.input(7)};
  if (isQuantized)
    node.setInputs({node.input(0), node.input(1), node.input(2), node.input(5),
                    node.input(8)});
  node.ignore({"rotary_embedding_dim"});
  node.require(!node.getInt("do_rotary", 0) && !node.input(6) &&
                   !node.getInt("past_present_share_buffer", 0),
               "rotation and shared buffers are not supported");
  if (!checkRank(node, 0, 3, "input") || !checkRank(node, 1, 2, "weights") ||
      !checkRank(node, 4, 5, "past") ||
      !checkRank(node, 5, 4, "attention bias"))
    return failure();
  SmallVector<int64_t> widths = node.getInts(
      "qkv_hidden_sizes",
      SmallVector<int64_t>(3, typeOf(node.input(1)).getDimSize(1) / 3));
  if (!node.require(widths.size() == 3, "it needs three hidden sizes"))
    return failure();
  Value all = isQuantized ? multiplyScaled(node, node.input(0), ofInput,
                                           node.input(1), ofWeights)
                          : multiply(node, node.input(0), node.input(1));
  all = node.input(2) ? b.add(all, node.input(2)) : all;
  SmallVector<Value> parts;
  int64_t start = 0;
  for (int64_t width : widths)
    parts.push_back(readHeads(
        node, b.slice(all, 2, std::exchange(start, start + width), width),
        node.getInt("num_heads", 0)));
  if (node.hasFailed())
    return failure();
  for (int64_t i = 1; node.input(4) && i < 3; ++i)
    parts[i] = b.concat(
        {b.squeeze(b.slice(node.input(4), 0, i - 1, 1), 0), parts[i]}, 2);
  Value result = attendWithPadding(
      node, {parts[0], parts[1], parts[2], nullptr, node.input(5)},
      node.input(3));
  if (!node.wantsOutput(1))
    return node.give(result);
  return node.give(
      {result,
       b.concat({b.unsqueeze(parts[1], 0), b.unsqueeze(parts[2], 0)}, 0)});
}

//===----------------------------------------------------------------------===//
// GroupQueryAttention
//===----------------------------------------------------------------------===//

/// Appends the new keys and values, and returns the two presents.
static std::pair<Value, Value> appendToPast(Node &node, Operands &given,
                                            Value totals) {
  TensorBuilder &b = node.b;
  bool slides = node.getInt("sliding_window_cache", 0);
  SizeExpr total =
      node.toSizes(node.toIndices(node.toScalar(node.input(6))))[0];
  auto append = [&](Value past, Value &part) {
    SizeExpr cached = b.size(past, 2);
    // A layer that reads another's cache has nothing to append.
    if (!slides && b.size(part, 2) == 0)
      return part = past;
    auto create = [&, added = part](const SizeExpr &size, bool evicts) {
      return b.create<AppendOp>(elementOf(added), past, added, totals,
                                b.materialize(size),
                                slides ? given.window : IntegerAttr(), evicts);
    };
    part = create(maxOf(total, slides ? 0 : cached), /*evicts=*/false);
    if (!slides)
      return part;
    b.assumeNonNegative(cached - given.window.getInt(),
                        "a sliding cache must hold a whole window");
    return create(cached, /*evicts=*/true);
  };
  Value keys = append(node.input(3), given.key);
  return {keys, append(node.input(4), given.value)};
}

static FailureOr<Operands> readGroupedHeads(Node &node) {
  TensorBuilder &b = node.b;
  int64_t heads = node.getInt("num_heads", 0);
  int64_t keyHeads = node.getInt("kv_num_heads", 0);
  Operands given{node.input(0), node.input(1), node.input(2)};
  if (!node.require(keyHeads > 0 && heads >= keyHeads &&
                        llvm::isInt<32>(heads) && !given.key == !given.value,
                    "it needs heads, and keys and values together"))
    return failure();
  if (given.key) {
    given.query = readHeads(node, given.query, heads);
    given.key = readHeads(node, given.key, keyHeads);
    given.value = readHeads(node, given.value, keyHeads);
  } else {
    Value all = readHeads(node, given.query, heads + 2 * keyHeads);
    given = {b.slice(all, 1, 0, heads), b.slice(all, 1, heads, keyHeads),
             b.slice(all, 1, heads + keyHeads, keyHeads)};
  }
  APFloat epsilon(static_cast<float>(node.getFloat("qk_norm_epsilon", 1e-6)));
  for (auto [x, index] :
       {std::pair(&given.query, 14), std::pair(&given.key, 15)})
    if (node.input(index))
      *x = b.create<NormOp>(elementOf(*x), NormKind::RMS, *x, node.input(index),
                            Value(), epsilon);
  return node.hasFailed() ? FailureOr<Operands>(failure()) : given;
}

static void rotateGroupedHeads(Node &node, Operands &given, Value positions) {
  TensorBuilder &b = node.b;
  bool isInterleaved = node.getInt("rotary_interleaved", 0);
  if (!node.getInt("do_rotary", 0) ||
      !node.require(node.input(7) && node.input(8) &&
                        rankOf(node.input(7)) == 2,
                    "it needs two tables to rotate by") ||
      !checkRank(node, 9, 2, "position ids"))
    return;
  if (Value ids = node.input(9)) {
    // A first prompt counts on from the very first id.
    SizeExpr count = b.size(given.query, 2);
    Value first = b.slice(b.flatten(ids), 0, 0, 1);
    Value isFirst =
        b.eq(node.toIndices(node.toScalar(node.input(6))), b.fromSize(count));
    positions = b.select(isFirst, b.add(first, b.iota(count)), ids);
  }
  // A layer that reads another's cache has no keys of its own.
  for (Value *x : {&given.query, &given.key})
    *x = rotateHeads(node, *x, 1,
                     {node.input(7), node.input(8),
                      b.slice(positions, 1, 0, b.size(*x, 2)),
                      2 * typeOf(node.input(7)).getDimSize(1), isInterleaved});
}

static LogicalResult importGroupQueryAttention(Node &node) {
  TensorBuilder &b = node.b;
  node.require(node.input(5) && node.input(6) &&
                   !node.input(3) == !node.input(4),
               "it needs lengths, and past keys and values together");
  node.require(!node.input(12) && !node.input(13) && !node.input(16) &&
                   !node.getInt("qk_output", 0) &&
                   node.getString("k_quant_type", "NONE") == "NONE" &&
                   node.getString("v_quant_type", "NONE") == "NONE",
               "quantised caches, query_seqlens and scores are not supported");
  node.ignore({"kv_cache_bit_width", "qk_norm_epsilon"});
  int64_t window =
      std::min(node.getInt("local_window_size", -1), farthestOffset);
  bool slides = node.getInt("sliding_window_cache", 0);
  node.require(!slides || (window > 0 && node.input(3)),
               "a sliding cache needs a past and a window");
  if (!checkRank(node, 3, 4, "past keys") ||
      !checkRank(node, 4, 4, "past values") ||
      !checkRank(node, 10, 4, "bias") || node.hasFailed())
    return failure();
  FailureOr<Operands> given = readGroupedHeads(node);
  if (failed(given))
    return failure();

  Shape q = b.shape(given->query);
  Value totals = b.shift(b.reshape(node.toIndices(node.input(5)), q[0]), 1);
  // A first prompt may be padded on the right, and so longer than its total.
  Value ends = node.input(3) ? b.max(totals, b.fromSize(q[2])) : Value();
  Value positions = b.iotaAlong(q[2], 1, 2);
  if (ends)
    positions = b.add(positions, b.unsqueeze(b.sub(ends, b.fromSize(q[2])), 1));
  rotateGroupedHeads(node, *given, positions);
  SizeExpr added = b.size(given->key, 2);
  b.assumeEqual(added * (added - q[2]), 0,
                "it needs a new key for each query, or none at all");
  if (node.hasFailed())
    return failure();

  given->isCausal = node.getInt("causal", 1);
  given->lengths = ends;
  if ((given->hasNanGuard = window > 0))
    given->window = b.getBuilder().getI64IntegerAttr(window);
  auto [presentKey, presentValue] = ends ? appendToPast(node, *given, totals)
                                         : std::pair(given->key, given->value);
  if (node.hasFailed())
    return failure();
  SizeExpr keys = b.size(given->key, 2);
  if (!slides)
    given->mask = b.lt(b.iotaAlong(keys, 3, 4), b.layAlong(totals, 0, 4));
  if (Value bias = node.input(10)) {
    // A buffer may be longer than the sequence that the bias covers.
    SizeExpr length = b.size(bias, 3);
    given->bias =
        !ends || b.areEqual(length, keys)
            ? bias
            : b.gather(bias, b.min(b.iota(keys), b.fromSize(length - 1)), 3);
  }
  given->sinks = node.input(11);
  if (node.getInt("smooth_softmax", -1) == 1 && !given->sinks)
    given->sinks = b.broadcast(b.scalarLike(given->query, 0), q[1]);
  given->softcap = node.getFloat("softcap", 0);
  return node.give({attend(node, *given), presentKey, presentValue});
}

static LogicalResult importRotaryEmbedding(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"scale"});
  Value x = node.input(0), positions = node.toIndices(node.input(1));
  int64_t width = node.getInt("rotary_embedding_dim", 0);
  int64_t heads = node.getInt("num_heads", 0);
  node.require(!node.getInt("is_packed_batching", 0),
               "packed batches are not supported");
  if (!checkRank(node, 2, 2, "tables"))
    return failure();
  int64_t pairs = typeOf(node.input(2)).getDimSize(1);
  bool isFlat = rankOf(x) != 4;
  if (isFlat)
    x = splitHeads(node, x,
                   width == 0 && pairs > 0
                       ? typeOf(x).getShape().back() / (2 * pairs)
                       : heads);
  if (node.hasFailed())
    return failure();
  // A single position is that of the first token.
  if (rankOf(positions) < 2)
    positions = b.add(node.toScalar(positions),
                      b.iotaAlong(b.size(x, isFlat ? 1 : 2), 1, 2));
  x = rotateHeads(node, x, isFlat ? 2 : 1,
                  {node.input(2), node.input(3), positions, width,
                   node.getInt("interleaved", 0) != 0});
  return node.give(b.reshape(x, b.shape(node.input(0))));
}

/// Each pair of lanes takes its angle from one of three axes of positions.
static LogicalResult importMultiAxisRotation(Node &node) {
  TensorBuilder &b = node.b;
  node.ignore({"is_packed_batching"});
  SmallVector<int64_t> sections = node.getInts("mrope_section");
  int64_t layout = node.getInt("mrope_layout", 0);
  if (!checkRank(node, 1, 3, "position ids") ||
      !checkRank(node, 2, 2, "tables") || !checkRank(node, 3, 2, "tables"))
    return failure();
  int64_t pairs = typeOf(node.input(2)).getDimSize(1);
  if (sections.size() != 3 || layout < 0 || layout > 1 || pairs <= 0 ||
      !llvm::isInt<16>(pairs) || !llvm::all_of(sections, llvm::isUInt<16>) ||
      llvm::sum_of(sections) != pairs)
    return node.fail("it needs a known layout, and three sections that fill a "
                     "row of its tables");
  auto axes =
      llvm::map_to_vector(llvm::seq(pairs), [&](int64_t pair) -> int64_t {
        if (layout == 1)
          return pair < 3 * sections[pair % 3] ? pair % 3 : 0;
        return (pair >= sections[0]) + (pair >= sections[0] + sections[1]);
      });
  Value positions = b.gather(b.moveAxis(node.toIndices(node.input(1)), 0, 2),
                             b.indices(axes), 2);
  auto lookUp = [&](Value table) {
    return b.scale(b.gather(table, {positions, b.iota(pairs)}, 0),
                   node.getFloat("scale", 1));
  };
  Value x = node.input(0);
  int64_t heads = node.getInt("num_heads", 0);
  bool isFlat = rankOf(x) != 4;
  if (x = isFlat ? splitHeads(node, x, heads) : x; node.hasFailed())
    return failure();
  x = rotateHeads(node, x, isFlat ? 2 : 1,
                  {lookUp(node.input(2)), lookUp(node.input(3)), Value(),
                   node.getInt("rotary_embedding_dim", 0),
                   node.getInt("interleaved", 0) != 0});
  return node.give(b.reshape(x, b.shape(node.input(0))));
}

void weft::addAttentionContribRules(ImportRules &rules) {
  rules[getContribName("MRotaryEmbedding")] = {4, 3, importMultiAxisRotation};
  rules[getContribName("Attention")] = {2, 3, [](Node &node) {
                                          return importPackedAttention(
                                              node, /*isQuantized=*/false);
                                        }};
  rules[getContribName("QAttention")] = {5, 3, [](Node &node) {
                                           return importPackedAttention(
                                               node, /*isQuantized=*/true);
                                         }};
  rules[getContribName("GroupQueryAttention")] = {1, 3,
                                                  importGroupQueryAttention};
  rules[getContribName("MultiHeadAttention")] = {1, 3,
                                                 importMultiHeadAttention};
  rules[getContribName("RotaryEmbedding")] = {4, 3, importRotaryEmbedding};
}
