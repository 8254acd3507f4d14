//===- Recurrent.cpp - RNN, GRU and LSTM ----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"
#include "Quantization.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

namespace {
enum class Cell { RNN, GRU, LSTM };

/// One direction of a recurrent layer, on [positions, batch, size] tensors.
class Recurrence {
public:
  Recurrence(Node &node, Cell cell, int64_t direction, bool isBatchFirst)
      : node(node), b(node.b), cell(cell), direction(direction),
        isBatchFirst(isBatchFirst), width(b.size(node.input(2), 2)) {}

  /// Returns all hidden states, the last one, and for an LSTM its last cell.
  SmallVector<Value> run(Value x, bool isReversed);

private:
  Value pick(unsigned input);
  Value gate(Value all, int64_t index) {
    return b.slice(all, rankOf(all) - 1, width * index, width);
  }
  Value activate(unsigned role, Value x, bool clips = true);
  Value round(Value x);
  SmallVector<Value> step(Value projected, ValueRange state);

  Node &node;
  TensorBuilder &b;
  Cell cell;
  int64_t direction;
  bool isBatchFirst;
  SizeExpr width;
  Value weights, bias;
};
} // namespace

/// Returns this direction's part of an input, or null.
Value Recurrence::pick(unsigned input) {
  int64_t axis = isBatchFirst && (input == 5 || input == 6);
  Value all = node.input(input);
  return all ? b.squeeze(b.slice(all, axis, direction, 1), axis) : all;
}

Value Recurrence::activate(unsigned role, Value x, bool clips) {
  if (double limit = node.getFloat("clip", 0); clips && limit > 0)
    x = b.clamp(x, b.scalarLike(x, -limit), b.scalarLike(x, limit));
  int index = direction * (llvm::to_underlying(cell) + 1) + role;
  const onnx::AttributeProto *names = node.findAttribute("activations");
  if (!names || index >= names->strings_size())
    return b.map(role == 0 && cell != Cell::RNN ? Kind::Sigmoid : Kind::Tanh,
                 x);

  // Each activation takes the next of the alphas and betas, if it needs one.
  const onnx::AttributeProto *lists[] = {node.findAttribute("activation_alpha"),
                                         node.findAttribute("activation_beta")};
  int taken[2] = {};
  auto next = [&](unsigned which, double fallback) -> double {
    int place = which < 2 && lists[which] ? taken[which]++ : INT32_MAX;
    return place != INT32_MAX && place < lists[which]->floats_size()
               ? lists[which]->floats(place)
               : fallback;
  };
  Value result;
  for (int each = 0; each <= index; ++each)
    result = applyNamedActivation(node, names->strings(each), x, next);
  return result;
}

/// DynamicQuantizeLSTM multiplies in bytes.
Value Recurrence::round(Value x) {
  if (node.proto.domain() != "com.microsoft")
    return x;
  Quantization how = measureRange(b, x);
  return dequantize(node, quantize(node, x, how), how);
}

SmallVector<Value> Recurrence::step(Value projected, ValueRange state) {
  Value hidden = state[0],
        recalled = b.add(b.matmul(round(hidden), weights), bias);
  Value sum = b.add(projected, recalled);
  if (cell == Cell::RNN)
    return {activate(0, sum)};
  if (cell == Cell::GRU) {
    Value update = activate(0, gate(sum, 0)), reset = activate(0, gate(sum, 1));
    Value memory = node.getInt("linear_before_reset", 0)
                       ? b.mul(reset, gate(recalled, 2))
                       : b.matmul(b.mul(reset, hidden), gate(weights, 2));
    if (!node.getInt("linear_before_reset", 0))
      memory = b.add(memory, gate(bias, 2));
    Value fresh = activate(1, b.add(memory, gate(projected, 2)));
    fresh = b.mul(fresh, b.shift(b.neg(update), 1));
    return {b.add(fresh, b.mul(update, hidden))};
  }
  Value peepholes = pick(7);
  auto open = [&](int64_t index, Value memory) {
    Value x = gate(sum, index);
    return activate(
        0, peepholes ? b.add(x, b.mul(gate(peepholes, index), memory)) : x);
  };
  Value input = open(0, state[1]);
  Value forget = node.getInt("input_forget", 0) ? b.shift(b.neg(input), 1)
                                                : open(2, state[1]);
  Value memory = b.mul(forget, state[1]);
  memory = b.add(memory, b.mul(input, activate(1, gate(sum, 3))));
  Value output = open(1, memory);
  return {b.mul(output, activate(2, memory, /*clips=*/false)), memory};
}

SmallVector<Value> Recurrence::run(Value x, bool isReversed) {
  SizeExpr length = b.size(x, 0), batch = b.size(x, 1);
  SizeExpr gates = b.size(node.input(1), 1);
  Value zero = b.scalarLike(x, 0), biases = pick(3);
  biases = biases ? biases : b.broadcast(zero, gates * 2);
  weights = b.swapAxes(pick(2), 0, 1);
  bias = b.slice(biases, 0, gates, gates);
  x = b.matmul(round(x), b.swapAxes(pick(1), 0, 1));
  x = b.add(x, b.slice(biases, 0, 0, gates));

  SmallVector<Value> state = {b.broadcast(zero, {length, batch, width})};
  for (unsigned input = 5; input <= (cell == Cell::LSTM ? 6 : 5); ++input)
    state.push_back(
        b.broadcast(node.input(input) ? pick(input) : zero, {batch, width}));
  auto body = [&](const SizeExpr &turn, const SizeExpr &, ValueRange now) {
    SizeExpr time = isReversed ? length - 1 - turn : turn;
    SmallVector<Value> next =
        step(b.squeeze(b.slice(x, 0, time, 1), 0), now.drop_front());
    Value shown = next[0];
    if (Value lengths = node.input(4)) {
      Value isInside =
          b.lt(b.fromSize(time), b.layAlong(node.toIndices(lengths), 0, 2));
      shown = b.select(isInside, shown, zero);
      for (auto [value, before] : llvm::zip_equal(next, now.drop_front()))
        value = b.select(isInside, value, before);
    }
    next.insert(next.begin(), b.insert(now[0], b.unsqueeze(shown, 0), 0, time));
    return next;
  };
  SmallVector<Value> results = b.forEachSlice(length, 1, state, body);
  // As in ONNX Runtime, a row of no positions ends with a state of zeros.
  if (Value lengths = node.input(4))
    for (Value &last : llvm::drop_begin(results))
      last = b.select(
          b.lt(b.fromSize(0), b.layAlong(node.toIndices(lengths), 0, 2)), last,
          zero);
  return results;
}

static LogicalResult importRecurrent(Node &node, Cell cell) {
  TensorBuilder &b = node.b;
  node.ignore({"hidden_size", "activation_alpha", "activation_beta"});
  for (auto [input, rank] :
       llvm::zip(node.getInputs(), std::array{3, 3, 3, 2, 1, 3, 3, 2}))
    if (input && rankOf(input) != rank)
      return node.fail("an input has the wrong rank");
  node.widenInputs();
  bool isBatchFirst = node.getInt("layout", 0);
  StringRef way = node.getString("direction", "forward");
  if (!llvm::is_contained({"forward", "reverse", "bidirectional"}, way))
    return node.fail("the direction '" + way + "' is unknown");
  Value x = isBatchFirst ? b.swapAxes(node.input(0), 0, 1) : node.input(0);
  if (Value lengths = node.input(4)) {
    Value longest = b.reduce(Combiner::Max, node.toIndices(lengths), 0);
    b.assumeNonNegative(b.size(x, 0) -
                            maxOf(b.toSize(node.toScalar(longest)), 0),
                        "a sequence must not be longer than the input");
  }
  SmallVector<Value> parts[3];
  for (int64_t direction = 0; direction <= (way == "bidirectional");
       ++direction)
    for (auto [result, list] :
         llvm::zip(Recurrence(node, cell, direction, isBatchFirst)
                       .run(x, direction == 1 || way == "reverse"),
                   parts))
      list.push_back(b.unsqueeze(result, rankOf(result) - 2));
  SmallVector<Value> results;
  for (ArrayRef<Value> list : ArrayRef(parts).drop_back(cell != Cell::LSTM)) {
    int64_t axis = rankOf(list[0]) - 3;
    results.push_back(node.narrow(
        b.moveAxis(b.concat(list, axis), isBatchFirst ? axis + 1 : 0, 0)));
  }
  return node.give(results);
}

static LogicalResult importQuantizedLSTM(Node &node) {
  TensorBuilder &b = node.b;
  SmallVector<Value> inputs(node.getInputs().take_front(8));
  for (unsigned index : {1, 2}) {
    Value matrix = node.input(index), scale = node.input(6 + 2 * index),
          zero = node.input(7 + 2 * index);
    if (!scale || !zero || rankOf(matrix) != 3 || rankOf(scale) < 1 ||
        rankOf(scale) > 2 || rankOf(zero) != rankOf(scale))
      return node.fail("each matrix needs scales and zero points");
    auto spread = [&](Value numbers) {
      return b.unsqueeze(
          rankOf(numbers) == 1 ? b.unsqueeze(numbers, 1) : numbers, 1);
    };
    Type type = elementOf(scale);
    matrix = b.sub(b.cast(matrix, type), spread(b.cast(zero, type)));
    inputs[index] = b.swapAxes(b.mul(matrix, spread(scale)), 1, 2);
  }
  node.setInputs(inputs);
  return importRecurrent(node, Cell::LSTM);
}

void weft::addRecurrentRules(ImportRules &rules) {
  rules[getContribName("DynamicQuantizeLSTM")] = {3, 3, importQuantizedLSTM};
  for (auto [name, cell] :
       {std::pair("GRU", Cell::GRU), std::pair("LSTM", Cell::LSTM),
        std::pair("RNN", Cell::RNN)})
    rules[name] = {3, 3, [cell = cell](Node &node) {
                     return importRecurrent(node, cell);
                   }};
}
