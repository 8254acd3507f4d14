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

LogicalResult GraphImporter::importIf(Node &node, Scope &scope) {
  const onnx::AttributeProto *branches[] = {node.findAttribute("then_branch"),
                                            node.findAttribute("else_branch")};
  if (!node.input(0) || !elementOf(node.input(0)).isInteger(1) ||
      !branches[0] || !branches[1])
    return node.fail("it needs a boolean condition and two branches");
  auto importBranch = [&](int side) {
    Scope inner{scope.frame, &scope};
    return importGraph(branches[side]->g(), inner);
  };

  Shape condition = node.proto.doc_string() == emptinessGuardNote
                        ? Shape{0}
                        : node.toSizes(node.toScalar(node.input(0)));
  if (node.hasFailed())
    return failure();
  if (std::optional<int64_t> taken = condition[0].getConstant()) {
    FailureOr<SmallVector<Value>> results = importBranch(*taken ? 0 : 1);
    return failed(results) ? failure() : node.give(*results);
  }

  Location loc = b.getLoc();
  Value flag = b.materialize(condition[0]);
  Value isSet = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne,
                                      flag, b.materialize(0));
  // The result types are known only once both branches are.
  auto draft = scf::IfOp::create(builder, loc, TypeRange(), isSet,
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  SmallVector<Value> yielded[2];
  for (int side : {0, 1}) {
    builder.setInsertionPointToEnd(&draft->getRegion(side).front());
    FailureOr<SmallVector<Value>> results = importBranch(side);
    if (failed(results))
      return failure();
    yielded[side] = *results;
    forgetEvaluations();
  }
  if (yielded[0].size() != yielded[1].size())
    return node.fail("its branches have different numbers of outputs");

  SmallVector<Type> types;
  for (auto [first, second] : llvm::zip_equal(yielded[0], yielded[1])) {
    // ONNX's own functions do not mind the rank of a single number.
    if (!scope.frame.namesNodes && product(b.shape(first)) == 1 &&
        product(b.shape(second)) == 1) {
      int64_t rank = std::max(rankOf(first), rankOf(second));
      for (Value *number : {&first, &second}) {
        builder.setInsertionPointToEnd(
            &draft->getRegion(number == &second).front());
        *number = b.expandRank(*number, rank);
      }
    }
    if (rankOf(first) != rankOf(second) ||
        elementOf(first) != elementOf(second))
      return node.fail("its branches give different ranks or element types");
    SmallVector<int64_t> dims;
    for (auto [lhs, rhs] :
         llvm::zip_equal(typeOf(first).getShape(), typeOf(second).getShape()))
      dims.push_back(lhs == rhs ? lhs : ShapedType::kDynamic);
    types.push_back(typeOf(first).clone(dims));
  }
  for (int side : {0, 1}) {
    builder.setInsertionPointToEnd(&draft->getRegion(side).front());
    for (auto [value, type] : llvm::zip_equal(yielded[side], types))
      value = b.conform(value, type);
    scf::YieldOp::create(builder, loc, yielded[side]);
  }
  builder.setInsertionPointAfter(draft);
  auto branch =
      scf::IfOp::create(builder, loc, types, isSet,
                        /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (int side : {0, 1})
    branch->getRegion(side).takeBody(draft->getRegion(side));
  draft.erase();
  builder.setInsertionPointToEnd(branch->getBlock());
  return node.give(llvm::to_vector_of<Value>(branch.getResults()));
}

FailureOr<SmallVector<Value>>
GraphImporter::importBody(const onnx::GraphProto &body, Scope &outer,
                          ArrayRef<Value> inputs) {
  Scope inner{outer.frame, &outer};
  for (auto [info, value] : llvm::zip_equal(body.input(), inputs))
    define(inner, info.name(), value);
  return importGraph(body, inner);
}

LogicalResult GraphImporter::importLoop(Node &node, Scope &scope) {
  const onnx::AttributeProto *body = node.findAttribute("body");
  ArrayRef<Value> initial =
      node.getInputs().drop_front(std::min<size_t>(2, node.getInputs().size()));
  if (!body || llvm::is_contained(initial, nullptr) ||
      body->g().input_size() != 2 + llvm::size(initial) ||
      body->g().output_size() < 1 + llvm::size(initial))
    return node.fail("it needs a body that takes and gives what it carries");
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
    ArrayRef<Value> tensors = ArrayRef(*outputs).drop_front();
    return Turn{unlessTrue(outputs->front()),
                llvm::to_vector(tensors.take_front(carried.size())),
                llvm::to_vector(tensors.drop_front(carried.size()))};
  };
  LoopSource source{std::nullopt, unlessTrue(node.input(1)),
                    llvm::to_vector(initial), importTurn};
  Shape turns =
      node.input(0) ? node.toSizes(node.toScalar(node.input(0))) : Shape();
  if (node.hasFailed())
    return failure();
  // Exporters say "no limit" with the largest integer.
  if (!turns.empty() && turns[0] != INT64_MAX)
    source.turns = turns[0];
  FailureOr<SmallVector<Value>> results = buildLoop(node, source);
  return failed(results) ? failure() : node.give(*results);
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
