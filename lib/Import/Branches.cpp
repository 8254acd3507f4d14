//===- Branches.cpp - The If operator -------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Branches that give different ranks have no type in common. Such an If is a
// *fork*: each node that reads it is moved into both its branches, until the
// ranks agree again.
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

/// Ranks that differ for longer than this are taken never to agree.
static constexpr int mostSunkNodes = 12;

static const onnx::GraphProto &getBranch(Node &node, int side) {
  return node.findAttribute(side == 0 ? "then_branch" : "else_branch")->g();
}

LogicalResult GraphImporter::importIf(Node &node, Scope &scope) {
  if (!node.input(0) || !elementOf(node.input(0)).isInteger(1) ||
      !node.findAttribute("then_branch") || !node.findAttribute("else_branch"))
    return node.fail("it needs a boolean condition and two branches");
  if (llvm::any_of(getBranch(node, 0).output(),
                   [](const onnx::ValueInfoProto &output) {
                     return output.type().has_sequence_type() ||
                            output.type().has_optional_type();
                   }))
    return importOpaque(node, scope);
  Shape condition = node.proto.doc_string() == emptinessGuardNote
                        ? Shape{0}
                        : node.toSizes(node.toScalar(node.input(0)));
  if (node.hasFailed())
    return failure();
  return importBranches(node, scope, condition[0], /*isSunk=*/sunkNodes > 0);
}

/// Returns the type of a branch's result, or null if the ranks differ.
static RankedTensorType findCommonType(Value first, Value second) {
  if (rankOf(first) != rankOf(second))
    return nullptr;
  SmallVector<int64_t> dims;
  for (auto [lhs, rhs] :
       llvm::zip_equal(typeOf(first).getShape(), typeOf(second).getShape()))
    dims.push_back(lhs == rhs ? lhs : ShapedType::kDynamic);
  return typeOf(first).clone(dims);
}

LogicalResult GraphImporter::importBranches(Node &node, Scope &scope,
                                            const SizeExpr &condition,
                                            bool isSunk) {
  int sunk = sunkNodes;
  auto importBranch = [&](int side) {
    llvm::SaveAndRestore inner(sunkNodes, 0);
    Scope own{scope.frame, &scope};
    return importGraph(getBranch(node, side), own);
  };
  auto takeBranch = [&](int side) {
    FailureOr<SmallVector<Value>> results = importBranch(side);
    return failed(results) ? failure() : node.give(*results);
  };
  if (std::optional<int64_t> taken = condition.getConstant())
    return takeBranch(*taken ? 0 : 1);

  Location loc = b.getLoc();
  Value isSet =
      arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne,
                            b.materialize(condition), b.materialize(0));
  // The result types are known only once both branches are.
  auto draft = scf::IfOp::create(builder, loc, TypeRange(), isSet,
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  auto enter = [&](int side) {
    builder.setInsertionPointToEnd(&draft->getRegion(side).front());
  };
  auto abandon = [&] {
    builder.setInsertionPointAfter(draft);
    b.setLoc(loc);
    discard(draft);
  };
  SmallVector<Value> yielded[2];
  for (int side : {0, 1}) {
    enter(side);
    FailureOr<SmallVector<Value>> results = failure();
    {
      ScopedDiagnosticHandler silence(
          builder.getContext(), [&](Diagnostic &) { return success(isSunk); });
      results = importBranch(side);
    }
    forgetEvaluations();
    if (succeeded(results)) {
      yielded[side] = *results;
      continue;
    }
    if (!isSunk)
      return failure();
    // A node that cannot take one of the ranks fails there in any runtime.
    b.forgetFailure();
    abandon();
    b.assumeEqual(
        isEqual(condition, 0), 1 - side,
        "a branch before it gives a tensor of a rank that it cannot take");
    return takeBranch(1 - side);
  }
  if (yielded[0].size() != yielded[1].size())
    return node.fail("its branches have different numbers of outputs");

  SmallVector<Type> types;
  for (auto [first, second] : llvm::zip_equal(yielded[0], yielded[1])) {
    if (elementOf(first) != elementOf(second))
      return node.fail("its branches give different element types");
    // ONNX's own functions do not mind the rank of a single number.
    if (!scope.frame.namesNodes && product(b.shape(first)) == 1 &&
        product(b.shape(second)) == 1) {
      int64_t rank = std::max(rankOf(first), rankOf(second));
      for (Value *number : {&first, &second}) {
        enter(number == &second);
        *number = b.expandRank(*number, rank);
      }
    }
    types.push_back(findCommonType(first, second));
  }
  if (llvm::is_contained(types, nullptr)) {
    abandon();
    FailureOr<OpaqueOp> op = createOpaque(
        node, &scope, SmallVector<Type>(types.size(), builder.getNoneType()));
    if (failed(op) ||
        !node.require(llvm::size(types) == node.proto.output_size() &&
                          !llvm::is_contained(node.proto.output(), ""),
                      "it needs an output for each of its branches'"))
      return failure();
    forks[*op] = {node.resolveAttributes(), sunk, scope.frame.prefix};
    return node.give(llvm::to_vector_of<Value>(op->getResults()));
  }

  SmallVector<Shape> shapes[2];
  for (int side : {0, 1}) {
    enter(side);
    for (auto [value, type] : llvm::zip_equal(yielded[side], types)) {
      shapes[side].push_back(b.shape(value));
      value = b.conform(value, type);
    }
    scf::YieldOp::create(builder, loc, yielded[side]);
  }
  builder.setInsertionPointAfter(draft);
  auto branch =
      scf::IfOp::create(builder, loc, types, isSet, /*addThenBlock=*/false,
                        /*addElseBlock=*/false);
  for (int side : {0, 1})
    branch->getRegion(side).takeBody(draft->getRegion(side));
  draft.erase();
  builder.setInsertionPointToEnd(branch->getBlock());

  // The node that was moved had sizes that were known outside.
  auto isInner = [&](const SizeExpr::Atom &atom) {
    return atom.value && branch->isAncestor(
                             Value(atom.value).getParentBlock()->getParentOp());
  };
  for (auto [result, first, second] :
       llvm::zip_equal(branch.getResults(), shapes[0], shapes[1]))
    for (auto [size, lhs, rhs] :
         llvm::zip_equal(b.shape(result), first, second))
      if (isSunk && b.areEqual(lhs, rhs) && !lhs.anyAtom(isInner))
        b.assumeEqual(size, lhs, provedMessage);
  return node.give(llvm::to_vector_of<Value>(branch.getResults()));
}

const onnx::NodeProto *GraphImporter::findFork(const Node &node,
                                               const Scope &scope) {
  for (Value input : node.getInputs()) {
    auto found = forks.find(input ? input.getDefiningOp() : nullptr);
    if (found != forks.end() && found->second.sunk < mostSunkNodes &&
        found->second.prefix == scope.frame.prefix &&
        !llvm::is_contained(node.proto.output(), "")) {
      sunkNodes = found->second.sunk + 1;
      return &found->second.node;
    }
  }
  return nullptr;
}

LogicalResult GraphImporter::sinkIntoFork(Node &node, Scope &scope,
                                          const onnx::NodeProto &fork) {
  llvm::scope_exit leave([&] { sunkNodes = 0; });
  onnx::NodeProto longer = fork;
  *longer.mutable_output() = node.proto.output();
  for (onnx::AttributeProto &attribute : *longer.mutable_attribute()) {
    if (!attribute.has_g())
      continue;
    onnx::GraphProto &branch = *attribute.mutable_g();
    onnx::NodeProto moved = node.resolveAttributes();
    for (auto [name, given] : llvm::zip(fork.output(), branch.output()))
      for (std::string &input : *moved.mutable_input())
        input = input == name ? given.name() : input;
    branch.clear_output();
    // No branch may use a name that the graph around it has.
    for (std::string &name : *moved.mutable_output())
      branch.add_output()->set_name(name += "/" + attribute.name());
    *branch.add_node() = moved;
  }

  SmallVector<std::pair<StringRef, const onnx::AttributeProto *>> attributes;
  for (const onnx::AttributeProto &attribute : longer.attribute())
    attributes.emplace_back(attribute.name(), &attribute);
  Node sunk(*this, longer, scope.frame.opsets.lookup(""),
            {scope.find(fork.input(0)).value_or(nullptr)}, attributes);
  return failed(importIf(sunk, scope)) ? failure()
                                       : node.give(sunk.getOutputs());
}
