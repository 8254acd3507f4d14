//===- ControlFlow.cpp - If and Loop --------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"

#include "Loops.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Import/Import.h"

using namespace mlir;
using namespace mlir::weft;

FailureOr<SmallVector<Value>>
GraphImporter::importBody(const onnx::GraphProto &body, Scope &outer,
                          ArrayRef<Value> inputs) {
  Scope inner{outer.frame, &outer};
  for (auto [info, value] : llvm::zip_equal(body.input(), inputs))
    define(inner, info.name(), value);
  return importGraph(body, inner);
}

namespace {
/// A list that each turn of a loop appends to, and that is then joined.
struct Collection {
  /// Its place among what the loop carries.
  int carried;
  int64_t axis;
  bool stacks;
};
} // namespace

/// Makes `body` give what it appends to the list that it carries at `place`, as
/// its last output, and carry the list no more.
static bool collectInstead(onnx::GraphProto &body, int place) {
  std::string list = body.input(2 + place).name(),
              next = body.output(1 + place).name();
  auto &nodes = *body.mutable_node();
  int reads = 0;
  for (const onnx::NodeProto &node : nodes)
    forEachNeededName(
        node, [&](StringRef name) { reads += name == list || name == next; });
  auto append = llvm::find_if(nodes, [&](const onnx::NodeProto &node) {
    return getOperatorName(node) == "SequenceInsert" &&
           node.input_size() == 2 && node.input(0) == list &&
           llvm::equal(node.output(), ArrayRef(next));
  });
  if (reads != 1 || append == nodes.end())
    return false;
  body.add_output()->set_name(append->input(1));
  nodes.erase(append);
  body.mutable_input()->DeleteSubrange(2 + place, 1);
  body.mutable_output()->DeleteSubrange(1 + place, 1);
  return true;
}

static int64_t getInt(const onnx::NodeProto &node, StringRef name) {
  for (const onnx::AttributeProto &attribute : node.attribute())
    if (attribute.name() == name)
      return attribute.i();
  return 0;
}

LogicalResult GraphImporter::importLoop(Node &node, Scope &scope) {
  const onnx::AttributeProto *body = node.findAttribute("body");
  SmallVector<Value> initial(node.getInputs().drop_front(
      std::min<size_t>(2, node.getInputs().size())));
  if (!body || llvm::is_contained(initial, nullptr) ||
      body->g().input_size() != 2 + llvm::size(initial) ||
      body->g().output_size() < 1 + llvm::size(initial))
    return node.fail("it needs a body that takes and gives what it carries");

  onnx::AttributeProto collecting;
  SmallVector<Collection> collections;
  for (int place = initial.size(); place-- > 0;) {
    const Sequence *list = findSequence(initial[place]);
    if (!list)
      continue;
    if (body != &collecting)
      body = &(collecting = *body);
    std::optional<Collection> found;
    auto joins = [&](const onnx::NodeProto &reader) {
      Collection own{place, getInt(reader, "axis"),
                     getInt(reader, "new_axis") != 0};
      found = found.value_or(own);
      return getOperatorName(reader) == "ConcatFromSequence" &&
             found->axis == own.axis && found->stacks == own.stacks;
    };
    if (list->whole || !list->items.empty() || !node.wantsOutput(place) ||
        !scope.isOnlyReadBy(node.proto.output(place), joins) ||
        !collectInstead(*collecting.mutable_g(), place))
      return importOpaque(node, scope);
    collections.push_back(*found);
    initial.erase(initial.begin() + place);
  }
  if (llvm::any_of(node.getInputs().take_front(2), isUntyped))
    return node.fail("its count and its condition must be tensors");
  auto unlessTrue = [&](Value condition) {
    if (!condition)
      return condition;
    condition = b.cast(node.toScalar(condition), builder.getI1Type());
    const KnownTensor *known = evaluator->evaluate(condition);
    return known && known->getIntegers() == SmallVector<int64_t>{1} ? Value()
                                                                    : condition;
  };
  auto importTurn = [&](const SizeExpr &turn,
                        ValueRange carried) -> FailureOr<Turn> {
    SmallVector<Value> inputs = {b.fromSize(turn),
                                 b.scalar(builder.getI1Type(), 1)};
    for (auto [input, info] : llvm::zip(inputs, body->g().input()))
      if (info.type().tensor_type().shape().dim_size() == 1)
        input = b.unsqueeze(input, 0);
    llvm::append_range(inputs, carried);
    FailureOr<SmallVector<Value>> outputs =
        importBody(body->g(), scope, inputs);
    if (failed(outputs))
      return failure();
    for (auto [part, collection] :
         llvm::zip(MutableArrayRef(*outputs).take_back(collections.size()),
                   collections)) {
      int64_t axis =
          node.wrapAxis(collection.axis, rankOf(part) + collection.stacks);
      if (node.hasFailed())
        return failure();
      part =
          collection.stacks ? b.unsqueeze(part, 0) : b.moveAxis(part, axis, 0);
    }
    ArrayRef<Value> tensors = ArrayRef(*outputs).drop_front();
    return Turn{unlessTrue(outputs->front()),
                llvm::to_vector(tensors.take_front(carried.size())),
                llvm::to_vector(tensors.drop_front(carried.size()))};
  };
  LoopSource source{std::nullopt, unlessTrue(node.input(1)), initial,
                    importTurn, collections.size()};
  Shape turns =
      node.input(0) ? node.toSizes(node.toScalar(node.input(0))) : Shape();
  if (node.hasFailed())
    return failure();
  // Exporters say "no limit" with the largest integer.
  if (!turns.empty() && turns[0] != INT64_MAX)
    source.turns = turns[0];
  FailureOr<SmallVector<Value>> results = buildLoop(node, source);
  if (failed(results))
    return failure();
  for (const Collection &collection : llvm::reverse(collections)) {
    Value joined = results->pop_back_val();
    Sequence sequence{
        {},
        b.moveAxis(joined, 0, node.wrapAxis(collection.axis, rankOf(joined)))};
    sequence.isJoined = true;
    // Its readers are known to take the tensor, so this op goes.
    Value list =
        OpaqueOp::create(builder, b.getLoc(), TypeRange(builder.getNoneType()),
                         "Loop", ValueRange(), "")
            .getResult(0);
    sequences[list.getAsOpaquePointer()] = sequence;
    results->insert(results->begin() + collection.carried, list);
  }
  return node.give(*results);
}

LogicalResult GraphImporter::importScan(Node &node, Scope &scope) {
  const onnx::AttributeProto *body = node.findAttribute("body");
  int64_t scanned = node.getInt("num_scan_inputs", 0),
          carried = node.getInputs().size() - scanned;
  if (node.opset < 9)
    return node.fail("its batched form, of opset 8, is not supported");
  if (!body || scanned < 1 || carried < 0 ||
      llvm::is_contained(node.getInputs(), nullptr) ||
      body->g().input_size() != carried + scanned ||
      body->g().output_size() < carried)
    return node.fail(
        "it needs a body that takes its inputs and gives its state");
  auto getEntry = [&](StringRef list, size_t index) {
    SmallVector<int64_t> entries = node.getInts(list);
    return index < entries.size() ? entries[index] : 0;
  };
  auto reverseIf = [&](bool isBackward, Value x) {
    return isBackward ? b.slice(x, 0, b.size(x, 0) - 1, b.size(x, 0), -1) : x;
  };
  SmallVector<Value> sequences;
  for (auto [i, x] : llvm::enumerate(node.getInputs().take_back(scanned))) {
    int64_t axis = node.wrapAxis(getEntry("scan_input_axes", i), rankOf(x));
    if (node.hasFailed())
      return failure();
    sequences.push_back(reverseIf(getEntry("scan_input_directions", i),
                                  b.moveAxis(x, axis, 0)));
    b.assumeEqual(b.size(sequences[i], 0), b.size(sequences[0], 0));
  }
  auto importTurn = [&](const SizeExpr &turn,
                        ValueRange state) -> FailureOr<Turn> {
    SmallVector<Value> inputs(state);
    for (Value x : sequences)
      inputs.push_back(b.squeeze(b.slice(x, 0, turn, 1), 0));
    FailureOr<SmallVector<Value>> outputs =
        importBody(body->g(), scope, inputs);
    if (failed(outputs))
      return failure();
    return Turn{nullptr,
                llvm::to_vector(ArrayRef(*outputs).take_front(carried)),
                llvm::to_vector(ArrayRef(*outputs).drop_front(carried))};
  };
  FailureOr<SmallVector<Value>> results =
      buildLoop(node, {b.size(sequences[0], 0), nullptr,
                       llvm::to_vector(node.getInputs().take_front(carried)),
                       importTurn});
  if (failed(results))
    return failure();
  for (auto [i, x] :
       llvm::enumerate(MutableArrayRef(*results).drop_front(carried)))
    x = b.moveAxis(reverseIf(getEntry("scan_output_directions", i), x), 0,
                   node.wrapAxis(getEntry("scan_output_axes", i), rankOf(x)));
  return node.give(*results);
}
