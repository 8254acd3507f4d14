//===- Branches.cpp - The If operator -------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Branches that give different ranks have no type in common. Such an If is a
// *fork*: each node that reads it is moved into both its branches, until the
// ranks agree again. A Squeeze without axes is such an If in disguise.
//
//===----------------------------------------------------------------------===//

#include "Axes.h"
#include "GraphImporter.h"
#include "onnx/defs/attr_proto_util.h"
#include "weft/Support/ElementTypes.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

static const onnx::GraphProto &getBranch(Node &node, int side) {
  return node.findAttribute(side == 0 ? "then_branch" : "else_branch")->g();
}

static const onnx::GraphProto &getBranch(const onnx::NodeProto &fork,
                                         StringRef name) {
  auto found =
      llvm::find_if(fork.attribute(), [&](const onnx::AttributeProto &each) {
        return each.name() == name;
      });
  return found == fork.attribute().end() ? onnx::GraphProto::default_instance()
                                         : found->g();
}

static void forEachName(onnx::GraphProto &graph,
                        function_ref<void(std::string &)> visit) {
  for (onnx::TensorProto &tensor : *graph.mutable_initializer())
    visit(*tensor.mutable_name());
  for (auto *infos : {graph.mutable_output(), graph.mutable_value_info()})
    for (onnx::ValueInfoProto &info : *infos)
      visit(*info.mutable_name());
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    llvm::for_each(*node.mutable_input(), visit);
    llvm::for_each(*node.mutable_output(), visit);
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        forEachName(*attribute.mutable_g(), visit);
  }
}

/// Branches of different Ifs may use the same names, until they are merged.
static void makeNamesUnique(onnx::NodeProto &fork) {
  for (onnx::AttributeProto &attribute : *fork.mutable_attribute()) {
    if (!attribute.has_g())
      continue;
    llvm::StringSet<> own;
    for (const onnx::TensorProto &tensor : attribute.g().initializer())
      own.insert(tensor.name());
    for (const onnx::NodeProto &node : attribute.g().node())
      own.insert_range(node.output());
    forEachName(*attribute.mutable_g(), [&](std::string &name) {
      if (!name.empty() && own.contains(name))
        name += "/" + fork.output(0);
    });
  }
}

Value GraphImporter::findUnknownCapture(const onnx::NodeProto &node,
                                        const Scope &scope) const {
  Value unknown;
  forEachNeededName(node, [&](StringRef name) {
    Value value = scope.find(name).value_or(nullptr);
    if (isUntyped(value) && !findSequence(value) &&
        !llvm::is_contained(node.input(), name))
      unknown = value;
  });
  return unknown;
}

LogicalResult GraphImporter::importCapturing(Node &node, Scope &scope) {
  bool isIf = getOperatorName(node.proto) == "If" && node.input(0) &&
              !isUntyped(node.input(0));
  // What reads a fork is one, and must stay in the scope of its names.
  if (const KnownTensor *known =
          isIf ? evaluator->evaluate(node.input(0)) : nullptr;
      known && known->elements.size() == 1 && known->isConstant())
    return inlineBranch(node, scope, known->elements[0].integer == 0);
  if (forksAtSqueeze &&
      forks.count(findUnknownCapture(node.proto, scope).getDefiningOp()))
    return node.fail("the ranks that its graph may read never agree");
  return importOpaque(node, scope);
}

LogicalResult GraphImporter::inlineBranch(Node &node, Scope &scope, int side) {
  onnx::NodeProto copy = node.resolveAttributes();
  makeNamesUnique(copy);
  const onnx::GraphProto &branch = inlinedBranches.emplace_back(
      getBranch(copy, side == 0 ? "then_branch" : "else_branch"));
  for (const onnx::TensorProto &tensor : branch.initializer())
    if (!(scope.values[tensor.name()] = importTensor(tensor, tensor.name())))
      return failure();
  if (failed(importNodes(branch.node(), scope)))
    return failure();
  return node.give(
      llvm::map_to_vector(branch.output(), [&](const auto &output) {
        return scope.find(output.name()).value_or(nullptr);
      }));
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
  // What is guarded must not be kept, so that it gets a guard again.
  bool isGuard = node.proto.doc_string() == emptinessGuardNote;
  llvm::SaveAndRestore guarded(isInGuard, isInGuard || isGuard);
  Shape condition =
      isGuard ? Shape{0} : node.toSizes(node.toScalar(node.input(0)));
  if (node.hasFailed())
    return failure();
  return importBranches(node, scope, condition[0], /*isSunk=*/sunkNodes > 0);
}

/// Returns the elements of a tensor that holds only sizes and constants.
static std::optional<Shape> readSizes(Evaluator &evaluator, Value tensor) {
  const KnownTensor *known =
      elementOf(tensor).isSignlessInteger(64) || elementOf(tensor).isInteger(1)
          ? evaluator.evaluate(tensor)
          : nullptr;
  if (!known)
    return std::nullopt;
  return llvm::map_to_vector<4>(
      known->elements, [](const Number &each) { return each.integer; });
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
  std::optional<Shape> listed[2];
  for (int side : {0, 1}) {
    enter(side);
    FailureOr<SmallVector<Value>> results = failure();
    {
      ScopedDiagnosticHandler silence(
          builder.getContext(), [&](Diagnostic &) { return success(isSunk); });
      results = importBranch(side);
    }
    if (isSunk && succeeded(results) && results->size() == 1)
      listed[side] = readSizes(*evaluator, results->front());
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
  SmallVector<Shape> shapes[2];
  for (int side : {0, 1}) {
    enter(side);
    for (Value value : yielded[side])
      shapes[side].push_back(b.shape(value));
  }
  // Lists of sizes, as Shape gives, stay apart until they agree as well.
  bool areListed = listed[0] && listed[1];
  bool areSame = areListed && listed[0] == listed[1] &&
                 yielded[0][0].getType() == yielded[1][0].getType();
  auto computesSizes = [&](const onnx::NodeProto &reader) {
    // A test of the rank is decided in each branch.
    if (reader.op_type() == "If")
      return llvm::is_contained(reader.input(), node.proto.output(0)) &&
             sum(*listed[0]).getConstant() && sum(*listed[1]).getConstant();
    return llvm::is_contained(
        {"Add",   "Cast",    "Concat",  "ConstantOfShape", "Div",
         "Equal", "Expand",  "Gather",  "Greater",         "Less",
         "Mul",   "Not",     "Reshape", "Shape",           "Size",
         "Slice", "Squeeze", "Sub",     "Unsqueeze",       "Where"},
        getOperatorName(reader));
  };
  bool ranksAgree = !llvm::is_contained(types, nullptr);
  if (!ranksAgree ||
      (areListed && !areSame && sunk < mostSunkNodes &&
       scope.isOnlyReadBy(node.proto.output(0), computesSizes))) {
    abandon();
    FailureOr<OpaqueOp> op = createOpaque(
        node, &scope, SmallVector<Type>(types.size(), builder.getNoneType()));
    if (failed(op) ||
        !node.require(llvm::size(types) == node.proto.output_size() &&
                          !llvm::is_contained(node.proto.output(), ""),
                      "it needs an output for each of its branches'"))
      return failure();
    forks[*op] = {node.resolveAttributes(),
                  sunk,
                  scope.frame.prefix,
                  condition,
                  shapes[0],
                  shapes[1],
                  ranksAgree};
    if (sunk == 0)
      makeNamesUnique(forks[*op].node);
    return node.give(llvm::to_vector_of<Value>(op->getResults()));
  }

  for (int side : {0, 1}) {
    enter(side);
    for (auto [value, type] : llvm::zip_equal(yielded[side], types))
      value = b.conform(value, type);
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
  if (areSame && llvm::none_of(*listed[0], [&](const SizeExpr &size) {
        return size.anyAtom(isInner);
      })) {
    Value list =
        b.cast(listSizes(b, *listed[0]), getElementTypeOrSelf(types[0]));
    return node.give(b.reshape(list, shapes[0][0]));
  }
  for (auto [result, first, second] :
       llvm::zip_equal(branch.getResults(), shapes[0], shapes[1]))
    for (auto [size, lhs, rhs] :
         llvm::zip_equal(b.shape(result), first, second))
      if (isSunk && b.areEqual(lhs, rhs) && !lhs.anyAtom(isInner))
        b.assumeEqual(size, lhs, provedMessage);
  return node.give(llvm::to_vector_of<Value>(branch.getResults()));
}

const GraphImporter::Fork *GraphImporter::findFork(const Node &node,
                                                   const Scope &scope) {
  const Fork *chosen = nullptr;
  for (Value input : node.getInputs()) {
    auto found = forks.find(input ? input.getDefiningOp() : nullptr);
    // A list of sizes can join the branches of another fork later.
    if (found != forks.end() && found->second.sunk < mostSunkNodes &&
        found->second.prefix == scope.frame.prefix &&
        !llvm::is_contained(node.proto.output(), "") &&
        (!chosen || chosen->listsSizes))
      chosen = &found->second;
  }
  if (chosen)
    sunkNodes = chosen->sunk + 1;
  return chosen;
}

static void renameInput(onnx::NodeProto &node, StringRef from, StringRef to) {
  auto rename = [&](std::string &name) {
    if (name == from)
      name = to;
  };
  llvm::for_each(*node.mutable_input(), rename);
  for (onnx::AttributeProto &attribute : *node.mutable_attribute())
    if (attribute.has_g())
      forEachName(*attribute.mutable_g(), rename);
}

/// Adds what `branch` lacks. Forks that stem from one If begin alike.
static void mergeInto(onnx::GraphProto &branch, const onnx::GraphProto &other) {
  auto merge = [](auto &all, const auto &more) {
    for (const auto &item : more)
      if (llvm::none_of(all, [&](const auto &known) {
            return known.SerializeAsString() == item.SerializeAsString();
          }))
        *all.Add() = item;
  };
  merge(*branch.mutable_initializer(), other.initializer());
  merge(*branch.mutable_node(), other.node());
}

LogicalResult GraphImporter::sinkIntoFork(Node &node, Scope &scope,
                                          const Fork &fork) {
  llvm::scope_exit leave([&] { sunkNodes = 0; });
  SmallVector<const onnx::NodeProto *> siblings;
  SmallVector<Value> needed;
  forEachNeededName(node.proto, [&](StringRef name) {
    needed.push_back(scope.find(name).value_or(nullptr));
  });
  for (Value input : needed) {
    auto found = forks.find(input ? input.getDefiningOp() : nullptr);
    if (found == forks.end() || found->second.prefix != scope.frame.prefix)
      continue;
    if (found->second.node.input(0) == fork.node.input(0) ||
        b.areEqual(found->second.condition, fork.condition))
      siblings.push_back(&found->second.node);
    else if (forksAtSqueeze && !found->second.listsSizes)
      return node.fail("its inputs' ranks depend on different sizes");
  }

  onnx::NodeProto longer = fork.node;
  *longer.mutable_output() = node.proto.output();
  for (onnx::AttributeProto &attribute : *longer.mutable_attribute()) {
    if (!attribute.has_g())
      continue;
    onnx::GraphProto &branch = *attribute.mutable_g();
    onnx::NodeProto moved = node.resolveAttributes();
    for (const onnx::NodeProto *sibling : siblings) {
      const onnx::GraphProto &own = getBranch(*sibling, attribute.name());
      if (sibling != &fork.node)
        mergeInto(branch, own);
      for (auto [name, given] : llvm::zip(sibling->output(), own.output()))
        renameInput(moved, name, given.name());
    }
    branch.clear_output();
    // No branch may use a name that the graph around it has.
    for (std::string &name : *moved.mutable_output())
      branch.add_output()->set_name(name += "/" + attribute.name());
    *branch.add_node() = moved;
  }
  return importMadeIf(node, scope, longer);
}

LogicalResult GraphImporter::importMadeIf(Node &node, Scope &scope,
                                          const onnx::NodeProto &made) {
  SmallVector<std::pair<StringRef, const onnx::AttributeProto *>> attributes;
  for (const onnx::AttributeProto &attribute : made.attribute())
    attributes.emplace_back(attribute.name(), &attribute);
  Node branch(*this, made, scope.frame.opsets.lookup(""),
              {scope.find(made.input(0)).value_or(nullptr)}, attributes);
  return failed(importIf(branch, scope)) ? failure()
                                         : node.give(branch.getOutputs());
}

FailureOr<Value> GraphImporter::unsqueezeFork(const Fork &fork, unsigned number,
                                              StringRef output, Scope &scope) {
  ArrayRef<SizeExpr> lower = fork.thenShapes[number],
                     higher = fork.elseShapes[number];
  bool dropsInThen = lower.size() < higher.size();
  if (!dropsInThen)
    std::swap(lower, higher);
  SizeExpr drops = dropsInThen ? fork.condition : 1 - fork.condition;
  const SizeExpr *dropped = llvm::find_if(higher, [&](const SizeExpr &size) {
    return b.areEqual(isEqual(size, 1), drops);
  });
  if (higher.size() != lower.size() + 1 || dropped == higher.end())
    return Value();
  int64_t axis = dropped - higher.begin(),
          opset = scope.frame.opsets.lookup("");

  onnx::NodeProto even = fork.node;
  even.clear_output();
  even.add_output(output.str());
  for (onnx::AttributeProto &attribute : *even.mutable_attribute()) {
    if (!attribute.has_g())
      continue;
    onnx::GraphProto &branch = *attribute.mutable_g();
    std::string name = branch.output(number).name();
    if ((attribute.name() == "then_branch") == dropsInThen) {
      onnx::NodeProto &unsqueeze = *branch.add_node();
      unsqueeze.set_op_type("Unsqueeze");
      unsqueeze.add_input(name);
      unsqueeze.add_output(name += "/unsqueezed");
      if (opset < 13) {
        *unsqueeze.add_attribute() =
            onnx::MakeAttribute("axes", std::vector<int64_t>{axis});
      } else {
        unsqueeze.add_input(name + "/axes");
        scope.values[unsqueeze.input(1)] = b.indices({axis});
      }
    }
    branch.clear_output();
    branch.add_output()->set_name(name);
  }
  Node node(*this, even, opset, {}, {});
  if (failed(importMadeIf(node, scope, even)))
    return failure();
  squeezedAxes[output] = {axis};
  return node.getOutputs().front();
}

FailureOr<Value> GraphImporter::settleFork(Value result,
                                           const onnx::ValueInfoProto &output,
                                           Scope &scope) {
  Fork fork = forks.at(result.getDefiningOp());
  unsigned number = cast<OpResult>(result).getResultNumber();
  b.setLoc(result.getLoc());
  FailureOr<Value> whole = Value();
  if (!squeezesSeveral || !options.letsRanksVary)
    whole = unsqueezeFork(fork, number, output.name(), scope);
  if (options.onVaryingRank &&
      (squeezesSeveral || (succeeded(whole) && !*whole)))
    options.onVaryingRank(fork.node.output(number));
  if (failed(whole) || *whole)
    return whole;

  const onnx::TypeProto::Tensor &tensor = output.type().tensor_type();
  const ElementTypeInfo *element = findElementType(tensor.elem_type());
  bool takesThen =
      fork.node.doc_string() != squeezeNote && tensor.has_shape() &&
      tensor.shape().dim_size() == llvm::size(fork.thenShapes[number]);
  if (options.letsRanksVary && element) {
    size_t rank =
        (takesThen ? fork.thenShapes : fork.elseShapes)[number].size();
    result.setType(
        RankedTensorType::get(SmallVector(rank, ShapedType::kDynamic),
                              element->getType(builder.getContext())));
    return result;
  }

  b.assumeEqual(isEqual(fork.condition, 0), !takesThen,
                "the output '" + fork.node.output(number) +
                    "' would change its rank");
  Scope own{scope.frame, &scope};
  FailureOr<SmallVector<Value>> results = importGraph(
      getBranch(fork.node, takesThen ? "then_branch" : "else_branch"), own);
  return failed(results) ? FailureOr<Value>() : (*results)[number];
}
