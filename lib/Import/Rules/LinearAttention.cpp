//===- LinearAttention.cpp - Recurrent layers of language models ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ONNX and ONNX Runtime each have these operators, with the same inputs.
//
//===----------------------------------------------------------------------===//

#include "Heads.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// The operands of a `weft.linear_attention`.
struct Operands {
  Value query, key, value, state, decay, rate;
};
} // namespace

static Value buildSoftplus(TensorBuilder &b, Value x) {
  Value tail = b.map(ScalarKind::Exp, b.neg(b.map(ScalarKind::Abs, x)));
  return b.add(b.max(x, b.scalarLike(x, 0)), buildLog1p(b, tail));
}

/// Returns the output and the next state, each in the type that it came in.
static FailureOr<std::pair<Value, Value>> attend(Node &node, Operands given) {
  TensorBuilder &b = node.b;
  node.ignore({"chunk_size"});
  StringRef rule = node.getString("update_rule", "gated_delta");
  if (!llvm::is_contained({"linear", "gated", "delta", "gated_delta"}, rule))
    return node.fail("the update rule '" + rule + "' is unknown");
  if ((rule.starts_with("gated") && !given.decay) ||
      (rule.ends_with("delta") && !given.rate))
    return node.fail("it lacks an input that its update rule needs");
  if (!llvm::all_of(std::array{given.query, given.key, given.value},
                    [](Value x) {
                      return rankOf(x) == 4 && typeOf(x).getDimSize(3) > 0;
                    }))
    return node.fail("its heads must have a fixed size");

  Shape q = b.shape(given.query), v = b.shape(given.value);
  Shape rows = {q[0], q[1], v[2]}, states = {q[0], v[2], q[3], v[3]};
  Type outputType = elementOf(given.query);
  Type stateType = given.state ? elementOf(given.state) : outputType;
  Type type =
      stateType == outputType ? stateType : getAccumulatorType(stateType);
  Value state = given.state ? b.reshape(b.cast(given.state, type), states)
                            : b.broadcast(b.scalar(type, 0), states);
  Value decay, rate;
  if (rule.starts_with("gated")) {
    SizeExpr entries =
        product(ArrayRef<SizeExpr>(b.shape(given.decay)).drop_front(2));
    decay = b.reshape(b.cast(given.decay, type),
                      joinShapes(rows, entries == v[2] ? 1 : q[3]));
  }
  if (rule.ends_with("delta"))
    rate = b.broadcast(b.cast(given.rate, type), rows);
  double scale = node.getFloat("scale", 0);
  scale = scale != 0 ? scale : 1 / std::sqrt(*q[3].getConstant());
  Shape shape = {q[0], q[1], maxOf(q[2], v[2]), v[3]};
  auto op = b.createRecurrent<LinearAttentionOp>(
      RankedTensorType::get(getStaticShape(shape), type), state,
      b.cast(given.query, type), b.cast(given.key, type),
      b.cast(given.value, type), state, decay, rate,
      APFloat(static_cast<float>(scale)));
  if (node.hasFailed())
    return failure();
  return std::pair(b.cast(op.getOutput(), outputType),
                   b.cast(op.getNext(), stateType));
}

static bool hasRank(Node &node, std::initializer_list<unsigned> inputs,
                    int64_t rank) {
  return llvm::all_of(inputs, [&](unsigned index) {
    return node.require(!node.input(index) || rankOf(node.input(index)) == rank,
                        "its input " + Twine(index) + " must have rank " +
                            Twine(rank));
  });
}

static LogicalResult importLinearAttention(Node &node) {
  TensorBuilder &b = node.b;
  if (!node.require(!node.getInt("state_window", 0),
                    "a window of states is not supported") ||
      !hasRank(node, {0, 1, 2, 4, 5}, 3))
    return failure();
  int64_t heads = node.getInt("kv_num_heads", 0),
          valueHeads = node.getInt("v_num_heads", 0);
  Value query = splitHeads(node, node.input(0), node.getInt("q_num_heads", 0));
  Value value =
      splitHeads(node, node.input(2), valueHeads > 0 ? valueHeads : heads);
  if (node.hasFailed())
    return failure();
  // ONNX Runtime takes the number of key heads from the keys' width.
  SizeExpr keyHeads = floorDiv(b.size(node.input(1), 2), b.size(query, 3));
  Value key =
      splitHeads(node, node.input(1), keyHeads.getConstant().value_or(heads));
  FailureOr<std::pair<Value, Value>> results = attend(
      node, {query, key, value, node.input(3), node.input(4), node.input(5)});
  if (failed(results))
    return failure();
  Shape shape = b.shape(results->first);
  return node.give(
      {b.reshape(results->first, {shape[0], shape[1], shape[2] * shape[3]}),
       results->second});
}

static Value activateDecay(Node &node, Value decay) {
  TensorBuilder &b = node.b;
  StringRef name = node.getString("gate_activation", "none");
  double lowest = node.getFloat("gate_lower_bound", -5);
  bool isSoftplus = name == "softplus" || name == "qwen";
  if (!decay || name == "none" ||
      !node.require((isSoftplus || name == "sigmoid" || name == "kda") &&
                        node.input(7) && node.input(8),
                    "its gate needs a known activation, a_log and dt_bias"))
    return decay;
  decay = b.widen(rankOf(decay) == 3 ? b.unsqueeze(decay, 3) : decay);
  auto perHead = [&](Value x) {
    return b.widen(rankOf(x) == 1 ? b.unsqueeze(x, 1) : x);
  };
  Value steepness = b.map(ScalarKind::Exp, perHead(node.input(7)));
  decay = b.add(decay, perHead(node.input(8)));
  return isSoftplus
             ? b.neg(b.mul(steepness, buildSoftplus(b, decay)))
             : b.scale(b.map(ScalarKind::Sigmoid, b.mul(steepness, decay)),
                       lowest);
}

static LogicalResult importGatedDeltaNet(Node &node) {
  TensorBuilder &b = node.b;
  if (!node.require(!node.getInt("state_update_capacity", 0),
                    "state updates are not supported") ||
      !hasRank(node, {0, 1, 2, 6}, 4) || !hasRank(node, {5}, 3) ||
      !node.require(!node.input(4) || rankOf(node.input(4)) >= 3,
                    "its decay needs an entry for each head"))
    return failure();
  Operands given{node.input(0),
                 node.input(1),
                 node.input(2),
                 node.input(6),
                 activateDecay(node, node.input(4)),
                 node.input(5)};
  for (Value *x : {&given.query, &given.key}) {
    if (!node.getInt("qk_l2_norm", 0))
      break;
    Value wide = b.widen(*x),
          power = b.reduce(Combiner::Add, b.mul(wide, wide), 3);
    *x = b.cast(b.div(wide, b.map(ScalarKind::Sqrt, b.shift(power, 1e-12))),
                elementOf(*x));
  }
  StringRef name = node.getString("beta_activation", "none");
  if (name != "none" && name != "sigmoid")
    return node.fail("the activation '" + name + "' is unknown");
  if (name == "sigmoid" && given.rate)
    given.rate = b.map(ScalarKind::Sigmoid, b.widen(given.rate));
  // Its state is transposed, and always f32.
  given.state = given.state ? b.swapAxes(given.state, 2, 3) : given.state;
  FailureOr<std::pair<Value, Value>> results = attend(node, given);
  if (failed(results))
    return failure();
  return node.give(
      {results->first, b.widen(b.swapAxes(results->second, 2, 3))});
}

static LogicalResult importGate(Node &node) {
  TensorBuilder &b = node.b;
  Value x = b.add(b.widen(node.input(0)), b.widen(node.input(1)));
  Value decay = b.mul(buildSoftplus(b, x), b.widen(node.input(2)));
  return node.give(
      {b.cast(decay, elementOf(node.input(0))),
       node.input(3) ? b.map(ScalarKind::Sigmoid, node.input(3)) : Value()});
}

static LogicalResult importCausalConv(Node &node) {
  TensorBuilder &b = node.b;
  StringRef name = node.getString("activation", "none");
  int64_t dilation = node.getInt("dilation", 1);
  bool isChannelsLast = node.getInt("channels_last", 0);
  node.require(llvm::is_contained({"none", "silu", "swish"}, name),
               "the activation '" + name + "' is unknown");
  node.require(
      node.getInt("ndim", 1) == 1 &&
          node.getInt("state_channels_last", -1) == -1 &&
          llvm::none_of(std::array{"state_window", "state_length",
                                   "input_channels", "input_channel_offset",
                                   "state_update_capacity"},
                        [&](StringRef each) { return node.getInt(each, 0); }),
      "only one axis of positions, with its plain state, is supported");
  if (!hasRank(node, {0, 1, 3}, 3) || !hasRank(node, {2}, 1) ||
      !node.require(
          typeOf(node.input(1)).hasStaticShape() && dilation > 0 &&
              llvm::isInt<32>(dilation),
          "it needs a filter of a fixed shape, and a positive dilation") ||
      node.hasFailed())
    return failure();

  Shape filter = b.shape(node.input(1));
  Value x = isChannelsLast ? node.input(0) : b.swapAxes(node.input(0), 1, 2),
        state = node.input(3);
  Shape states = {b.size(x, 0), filter[0], (filter[2] - 1) * dilation};
  x = b.reshape(x, {states[0], b.size(x, 1), filter[0]});
  state = !state           ? b.broadcast(b.scalarLike(x, 0), states)
          : isChannelsLast ? b.swapAxes(state, 1, 2)
                           : state;
  auto op = b.createRecurrent<CausalConvOp>(
      x.getType(), state, x, b.squeeze(node.input(1), 1), state, node.input(2),
      dilation, name != "none");
  if (isChannelsLast)
    return node.give({op.getOutput(), b.swapAxes(op.getNext(), 1, 2)});
  return node.give({b.swapAxes(op.getOutput(), 1, 2), op.getNext()});
}

void weft::addLinearAttentionRules(ImportRules &rules) {
  rules["CausalConvWithState"] =
      rules[getContribName("CausalConvWithState")] = {2, 3, importCausalConv};
  // ONNX's definition gives the state after each position too.
  rules["LinearAttention"] = rules[getContribName("LinearAttention")] = {
      3, 3, importLinearAttention,
      [](const Node &node) { return !node.wantsOutput(2); }};
  rules[getContribName("GatedDeltaNet")] = {
      1, 2, importGatedDeltaNet, [](const Node &node) {
        return node.input(1) && node.input(2) && !node.input(3) &&
               !node.input(9) && !node.input(10);
      }};
  rules[getContribName("LinearAttentionGate")] = {3, 1, importGate};
}
