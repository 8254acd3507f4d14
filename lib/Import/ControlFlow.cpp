//===- ControlFlow.cpp - If and Loop --------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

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

  Shape condition = node.toSizes(node.toScalar(node.input(0)));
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
    // What was evaluated there may rest on the branch's assumptions.
    evaluator.emplace(b, longestSizeList);
  }
  if (yielded[0].size() != yielded[1].size())
    return node.fail("its branches have different numbers of outputs");

  SmallVector<Type> types;
  for (auto [first, second] : llvm::zip_equal(yielded[0], yielded[1])) {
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

LogicalResult GraphImporter::importLoop(Node &node, Scope &scope) {
  const onnx::AttributeProto *attribute = node.findAttribute("body");
  if (!attribute || !node.input(0))
    return node.fail("only a loop with a number of turns is supported");
  const onnx::GraphProto &body = attribute->g();
  ArrayRef<Value> initial =
      node.getInputs().drop_front(std::min<size_t>(2, node.getInputs().size()));
  if (initial.empty() || llvm::is_contained(initial, nullptr) ||
      body.input_size() != 2 + llvm::size(initial) ||
      body.output_size() != 1 + llvm::size(initial))
    return node.fail("only a loop whose outputs are the tensors that it "
                     "carries is supported");
  Shape turns = node.toSizes(node.toScalar(node.input(0)));
  if (node.hasFailed())
    return failure();

  auto isTrue = [&](Value condition) {
    const KnownTensor *known = evaluator->evaluate(condition);
    return known && known->getIntegers() == SmallVector<int64_t>{1};
  };
  bool isImported = true, mayEndEarly = node.input(1) && !isTrue(node.input(1));
  auto importTurn = [&](const SizeExpr &turn, const SizeExpr &,
                        ValueRange carried) {
    Scope inner{scope.frame, &scope};
    SmallVector<Value> inputs = {b.fromSize(turn),
                                 b.scalar(builder.getI1Type(), 1)};
    llvm::append_range(inputs, carried);
    for (auto [info, value] : llvm::zip_equal(body.input(), inputs))
      define(inner, info.name(), value);
    FailureOr<SmallVector<Value>> outputs = importGraph(body, inner);
    isImported = succeeded(outputs);
    if (!isImported)
      return SmallVector<Value>(carried);
    // Without a condition at the start, ONNX ignores the body's.
    mayEndEarly |= node.input(1) && !isTrue(outputs->front());
    SmallVector<Value> next(llvm::drop_begin(*outputs));
    for (auto [value, before] : llvm::zip_equal(next, carried)) {
      if (!node.require(rankOf(value) == rankOf(before) &&
                            elementOf(value) == elementOf(before),
                        "what it carries must keep its rank and element type"))
        return SmallVector<Value>(carried);
      for (auto [size, kept] : llvm::zip_equal(b.shape(value), b.shape(before)))
        b.assumeEqual(size, kept, "what a loop carries must keep its sizes");
    }
    return next;
  };
  SmallVector<Value> results = b.forEachSlice(turns[0], 1, initial, importTurn);
  // What was evaluated there may rest on the body's assumptions.
  evaluator.emplace(b, longestSizeList);
  node.require(!mayEndEarly, "a loop that can end early is not supported");
  return !isImported || node.hasFailed() ? failure() : node.give(results);
}
