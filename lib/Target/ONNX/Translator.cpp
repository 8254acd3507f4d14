//===- Translator.cpp - A legalised function as ONNX nodes ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Translator.h"

#include "Legalize.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Entry.h"
#include "weft/Import/Import.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

//===----------------------------------------------------------------------===//
// Helpers
//===----------------------------------------------------------------------===//

void Translator::refuse(Operation *op, const Twine &cause) {
  if (!std::exchange(hasFailed, true))
    emitError(op->getLoc(), "'")
        << op->getName() << "' cannot be written as ONNX: " << cause;
}

Name Translator::getShape(ArrayRef<int64_t> declared, ValueRange sizes) {
  SmallVector<Name> parts;
  for (Value size : sizes) {
    ArrayRef<int64_t> fixed = declared.take_until(ShapedType::isDynamic);
    if (!fixed.empty())
      parts.push_back(getInts(fixed));
    parts.push_back(get(size));
    declared = declared.drop_front(fixed.size() + 1);
  }
  if (!declared.empty() || parts.empty())
    parts.push_back(getInts(declared));
  return parts.size() == 1 ? parts.front() : g.share("Concat", parts, 0);
}

Name Translator::getDim(const Name &tensor, int64_t axis) {
  constexpr int64_t slicedShapeOpset = 15;
  if (opset < slicedShapeOpset)
    return g.share("Gather", {g.share("Shape", tensor), getInts(axis)});
  llvm::SaveAndRestore unnamed(g.origin, StringRef());
  return g.add("Shape", tensor).set("start", axis).set("end", axis + 1);
}

Name Translator::reshape(const Name &input, const Name &shape) {
  NodeRef node = g.add("Reshape", {input, shape});
  return opset >= allowZeroOpset ? node.set("allowzero", 1) : node;
}

/// Leaves to ONNX the broadcasts that it does itself. The last `spared` axes
/// are not broadcast.
SmallVector<Name> Translator::getBroadcastable(ValueRange operands,
                                               int64_t spared) {
  SmallVector<Value> chosen;
  for (Value operand : operands) {
    // OpenVINO gives a wrong size if it is left to broadcast a product's rows.
    bool keepsBroadcast =
        spared > 0 && chosen.empty() && target.is(OnnxTarget::OpenVINO);
    Value small = keepsBroadcast ? operand : skipBroadcast(operand);
    bool keepsSpared = rankOf(small) >= spared &&
                       typeOf(small).getShape().take_back(spared) ==
                           typeOf(operand).getShape().take_back(spared);
    chosen.push_back(keepsSpared ? small : operand);
  }
  ArrayRef<int64_t> shape = typeOf(operands.back()).getShape();
  for (int64_t fromEnd = spared + 1; fromEnd <= llvm::size(shape); ++fromEnd) {
    if (llvm::none_of(chosen, [&](Value value) {
          return rankOf(value) >= fromEnd &&
                 (typeOf(value).getShape().end()[-fromEnd] != 1 ||
                  shape.end()[-fromEnd] == 1);
        }))
      chosen.back() = operands.back();
  }
  return get(chosen);
}

Name Translator::stackIndices(ValueRange indices) {
  auto columns = llvm::map_to_vector(indices, [&](Value index) {
    return g.share("Unsqueeze", {get(index), getInts(-1)});
  });
  return columns.size() == 1 ? columns.front() : g.share("Concat", columns, -1);
}

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

Name Translator::translateSize(Operation *op) {
  Value result = op->getResult(0);
  if (std::optional<int64_t> constant = getConstantIntValue(result);
      constant && result.getType().isIndex())
    return getInts(*constant);
  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && dim.getConstantIndex())
    return getDim(get(dim.getSource()), *dim.getConstantIndex());
  if (op->getNumOperands() != 2 || !op->getOperand(0).getType().isIndex())
    return "";
  SmallVector<Name> xy = get(op->getOperands());
  return llvm::TypeSwitch<Operation *, Name>(op)
      .Case([&](arith::AddIOp) { return g.share("Add", xy); })
      .Case([&](arith::SubIOp) { return g.share("Sub", xy); })
      .Case([&](arith::MulIOp) { return g.share("Mul", xy); })
      .Case([&](arith::MinSIOp) { return g.share("Min", xy); })
      .Case([&](arith::MaxSIOp) { return g.share("Max", xy); })
      .Case([&](arith::DivSIOp) { return g.share("Div", xy); })
      .Case([&](arith::FloorDivSIOp) {
        return g.share("Div",
                       {g.share("Sub", {xy[0], g.share("Mod", xy)}), xy[1]});
      })
      .Case([&](arith::CmpIOp test) -> Name {
        if (test.getPredicate() > arith::CmpIPredicate::ne)
          return "";
        Name equal = g.share("Equal", xy);
        return test.getPredicate() == arith::CmpIPredicate::eq
                   ? equal
                   : g.share("Not", equal);
      })
      .Default(Name());
}

void Translator::translateBody(Block &block) {
  onnx::GraphProto &graph = g.getGraph();
  SmallVector<Name> results = translate(block);
  for (auto [yielded, name] :
       llvm::zip_equal(block.getTerminator()->getOperands(), results)) {
    // A subgraph's outputs must be distinct, and computed in it.
    if (graph.node().empty() || graph.output_size() > 0 ||
        graph.node().rbegin()->output(0) != name)
      name = g.add("Identity", name);
    describeValue(*graph.add_output(), name, typeOf(yielded));
  }
}

void Translator::translate(scf::IfOp op) {
  if (op.getNumResults() == 0 ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return refuse(op, "a branch must give tensors");
  NodeRef node = g.add("If", get(op.getCondition()), op.getNumResults());
  for (auto [result, name] :
       llvm::zip_equal(op.getResults(), node.proto.output()))
    names[result] = name;
  for (Region &region : op->getRegions()) {
    onnx::GraphProto &branch =
        node.addGraph(region.getRegionNumber() ? "else_branch" : "then_branch");
    g.within(branch, [&] { translateBody(region.front()); });
  }
}

void Translator::translate(scf::ForOp op) {
  if (op.getNumResults() == 0 || !op.getInductionVar().getType().isIndex() ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return refuse(op, "a loop must count with an index, and carry tensors");
  Name first = get(op.getLowerBound()), step = get(op.getStep());
  Name span = g.share("Sub", {get(op.getUpperBound()), first});
  span = g.share("Add", {span, g.share("Sub", {step, getInts(1)})});
  auto flagType = RankedTensorType::get({}, attrs.getI1Type());
  SmallVector<Name> inputs = {
      toScalar(g.share("Div", {span, step})),
      g.getInitializer(DenseElementsAttr::get(flagType, true))};
  inputs.append(get(op.getInits()));
  NodeRef node = g.add("Loop", inputs, op.getNumResults());
  for (auto [result, name] :
       llvm::zip_equal(op.getResults(), node.proto.output()))
    names[result] = name;

  onnx::GraphProto &body = node.addGraph("body");
  auto addInput = [&](StringRef wanted, RankedTensorType type) {
    return describeValue(*body.add_input(), g.tensors.claim(wanted), type);
  };
  Name turn = addInput("turn", flagType.clone(attrs.getI64Type()));
  Name goesOn = addInput("goes_on", flagType);
  for (BlockArgument carried : op.getRegionIterArgs())
    names[carried] = addInput("carried", typeOf(carried));
  g.within(body, [&] {
    describeValue(*body.add_output(), g.add("Identity", goesOn), flagType);
    names[op.getInductionVar()] =
        g.share("Add", {first, g.share("Mul", {turn, step})});
    translateBody(*op.getBody());
  });
}

/// The test is written twice: before the loop, and at the end of its body.
void Translator::translate(scf::WhileOp op) {
  if (op.getNumResults() == 0 ||
      !llvm::equal(op.getConditionOp().getArgs(), op.getBeforeArguments()) ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return refuse(op, "a while loop must pass its tensors on to its body");
  auto test = [&](ArrayRef<Name> state) {
    for (auto [argument, name] :
         llvm::zip_equal(op.getBeforeArguments(), state))
      names[argument] = name;
    return toScalar(translate(*op.getBeforeBody()).front());
  };
  SmallVector<Name> inputs = get(op.getInits());
  inputs.insert(inputs.begin(), {"", test(inputs)});
  NodeRef node = g.add("Loop", inputs, op.getNumResults());
  for (auto [result, name] :
       llvm::zip_equal(op.getResults(), node.proto.output()))
    names[result] = name;

  onnx::GraphProto &body = node.addGraph("body");
  auto addInput = [&](StringRef wanted, RankedTensorType type) {
    return describeValue(*body.add_input(), g.tensors.claim(wanted), type);
  };
  auto flagType = RankedTensorType::get({}, attrs.getI1Type());
  addInput("turn", flagType.clone(attrs.getI64Type()));
  addInput("goes_on", flagType);
  for (BlockArgument carried : op.getAfterArguments())
    names[carried] = addInput("carried", typeOf(carried));
  g.within(body, [&] {
    SmallVector<Name> next = translate(*op.getAfterBody());
    describeValue(*body.add_output(), g.add("Identity", test(next)), flagType);
    for (auto [name, result] : llvm::zip_equal(next, op.getResults()))
      describeValue(*body.add_output(), g.add("Identity", name),
                    typeOf(result));
  });
}

std::optional<onnx::NodeProto> onnx_export::decodePayload(OpaqueOp op) {
  StringRef payload = op.getPayload();
  std::vector<char> bytes;
  onnx::NodeProto node;
  if (llvm::errorToBool(llvm::decodeBase64(payload, bytes)) ||
      !node.ParseFromArray(bytes.data(), bytes.size()))
    return std::nullopt;
  return node;
}

/// Calls `visit` for each use and each definition of a name in a node's graphs.
static void forEachInnerName(onnx::NodeProto &node,
                             function_ref<void(Name &)> visit) {
  for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
    if (!attribute.has_g())
      continue;
    onnx::GraphProto &graph = *attribute.mutable_g();
    for (auto *infos : {graph.mutable_input(), graph.mutable_output()})
      for (onnx::ValueInfoProto &info : *infos)
        visit(*info.mutable_name());
    for (onnx::TensorProto &tensor : *graph.mutable_initializer())
      visit(*tensor.mutable_name());
    for (onnx::NodeProto &inner : *graph.mutable_node()) {
      llvm::for_each(*inner.mutable_input(), visit);
      llvm::for_each(*inner.mutable_output(), visit);
      forEachInnerName(inner, visit);
    }
  }
}

/// Removes from `node` the list of the outer names that its graphs read.
static SmallVector<Name> takeCapturedNames(onnx::NodeProto &node) {
  SmallVector<Name> names;
  for (const onnx::StringStringEntryProto &entry : node.metadata_props())
    if (entry.key() == capturedNameKey)
      names.push_back(entry.value());
  node.clear_metadata_props();
  return names;
}

void Translator::translate(OpaqueOp op) {
  std::optional<onnx::NodeProto> source = decodePayload(op);
  SmallVector<Name> captured =
      source ? takeCapturedNames(*source) : SmallVector<Name>();
  if (!source ||
      llvm::count(source->input(), "_") + captured.size() !=
          op.getNumOperands() ||
      llvm::count(source->output(), "_") != op.getNumResults())
    return refuse(op, op.getPayload().starts_with("\"")
                          ? "ONNX has no operator " + op.getOperatorName()
                          : Twine("its payload is damaged"));

  llvm::StringMap<Name> outer;
  for (auto [name, value] :
       llvm::zip_equal(captured, op.getInputs().take_back(captured.size())))
    outer[name] = get(value);
  forEachInnerName(*source, [&](Name &name) {
    if (auto found = outer.find(name); found != outer.end())
      name = found->second;
  });
  onnx::NodeProto &node = g.add(source->op_type(), {}, 0).proto;
  source->set_name(node.name());
  node = *source;
  auto input = op.getInputs().begin();
  for (Name &name : *node.mutable_input())
    name = name == "_" ? get(*input++) : "";
  auto output = op.getOutputs().begin();
  for (Name &name : *node.mutable_output()) {
    if (name != "_")
      continue;
    Value result = *output++;
    names[result] = name = g.tensors.claim(node.name() + "_output");
    // The next reader may not know the operator either.
    if (auto type = dyn_cast<RankedTensorType>(result.getType()))
      describeValue(*g.getGraph().add_value_info(), name, type);
  }
  // The opset was chosen so that this succeeds.
  convertNode(node, sourceOpset, opset, g.getGraph());
}

void Translator::translate(Operation &op) {
  auto source = op.getLoc()->findInstanceOf<NameLoc>();
  g.origin = source ? source.getName().getValue() : "";
  if (int64_t needed = getNeededOpset(&op); needed > opset)
    refuse(&op, "it needs opset " + Twine(needed) + ", not " + Twine(opset));
  llvm::TypeSwitch<Operation *>(&op)
      .Case<scf::IfOp, scf::ForOp, scf::WhileOp, OpaqueOp>(
          [&](auto each) { translate(each); })
      .Case<ElementwiseOp, ConstantOp, WeightOp, FromSizeOp, ToSizeOp, IotaOp,
            ReshapeOp, BroadcastOp, TransposeOp, SliceOp, ConcatOp, GatherOp,
            ScatterOp, TopKOp, ReduceOp, ScanOp, MatmulOp, LinearOp, NoiseOp,
            SoftmaxOp, ConvOp, NormOp, RopeOp, AttentionOp, KVUpdateOp,
            AllReduceOp, DequantizeOp>([&](auto each) {
        Name name = translate(each);
        names[op.getResult(0)] = name;
      })
      .Default([&](Operation *) {
        Name name = op.getNumResults() == 1 ? translateSize(&op) : "";
        if (name.empty())
          return refuse(&op, "no operator stands for it");
        names[op.getResult(0)] = name;
      });
}

/// Returns `tensor` by way of a node that fails unless the assumptions hold.
/// ONNX has no assertion, but no runtime can reshape one element into several.
/// The elements of `tensor` take no part, so they stay right in any case.
Name Translator::guard(Value tensor, ArrayRef<AssumeOp> assumptions) {
  llvm::SaveAndRestore origin(g.origin, StringRef("input_sizes_must_agree"));
  auto join = [&](unsigned side) {
    return g
        .add("Concat", llvm::map_to_vector(assumptions,
                                           [&](AssumeOp op) {
                                             return get(op->getOperand(side));
                                           }))
        .set("axis", 0);
  };
  Name lhs = join(0), rhs = join(1);
  Name differs = g.add("Not", Name(g.add("Equal", {lhs, rhs})));
  Name faults = g.add("ReduceSum", castTo(differs, attrs.getI64Type()));
  Name zero =
      g.add("Reshape", {getInts(0), g.add("Add", {faults, getInts(1)})});
  Name shape = g.add("Shape", get(tensor));
  Name checked = reshape(get(tensor), g.add("Add", {shape, zero}));
  // A runtime's optimiser still needs to know the fixed sizes.
  return describeValue(*g.getGraph().add_value_info(), checked, typeOf(tensor));
}

/// Returns an operand whose name the nodes for `op` are sure to use.
static Value findGuardable(Operation &op) {
  for (Value operand : op.getOperands()) {
    auto type = dyn_cast<RankedTensorType>(operand.getType());
    if (type && !isa<BroadcastOp, TransposeOp, KVUpdateOp>(op) &&
        !isConstantData(operand) &&
        !isa_and_present<BroadcastOp, TransposeOp, EqOp>(
            operand.getDefiningOp()) &&
        !isStorageType(type.getElementType()))
      return operand;
  }
  return nullptr;
}

SmallVector<Name> Translator::translate(Block &block) {
  // Not every assumption is one that ONNX's operators would check themselves.
  SmallVector<AssumeOp> unchecked;
  SmallVector<Name> results;
  // A check takes ten nodes, so all but the first wait for the last assumption.
  int64_t toCome = llvm::range_size(block.getOps<AssumeOp>());
  bool hasChecked = false;
  for (Operation &op : block) {
    if (auto assume = dyn_cast<AssumeOp>(op)) {
      unchecked.push_back(assume);
      --toCome;
      continue;
    }
    bool isDue = !unchecked.empty() && (!hasChecked || toCome == 0);
    Value guarded = isDue ? findGuardable(op) : Value();
    if (!guarded && !unchecked.empty() && &op == block.getTerminator() &&
        op.getNumOperands() > 0)
      guarded = op.getOperand(0);
    Name plain = get(guarded);
    if (guarded) {
      Name checked = guard(guarded, std::exchange(unchecked, {}));
      names[guarded] = checked;
      hasChecked = true;
    }
    if (&op == block.getTerminator())
      results = get(op.getOperands());
    else
      translate(op);
    if (guarded)
      names[guarded] = plain;
  }
  return results;
}

Name Translator::squeeze(const Name &tensor, RankedTensorType type,
                         ArrayRef<int64_t> axes) {
  if (axes.empty())
    return tensor;
  if (llvm::all_of(llvm::enumerate(type.getShape()), [&](auto size) {
        return size.value() > 1 ||
               llvm::is_contained(axes, static_cast<int64_t>(size.index()));
      }))
    return g.add("Squeeze", tensor);
  Name rest = tensor;
  for (int64_t axis : llvm::reverse(axes)) {
    NodeRef node =
        g.add("If", g.share("Equal", {getDim(tensor, axis), getInts(1)}));
    for (bool drops : {true, false}) {
      onnx::GraphProto &branch =
          node.addGraph(drops ? "then_branch" : "else_branch");
      g.within(branch, [&] {
        onnx::ValueInfoProto &output = *branch.add_output();
        describeValue(output,
                      drops ? g.add("Squeeze", {rest, getInts(axis)})
                            : g.add("Identity", rest),
                      type);
        output.mutable_type()->mutable_tensor_type()->clear_shape();
      });
    }
    rest = node;
  }
  return rest;
}

FailureOr<std::vector<Initializer>> Translator::run() {
  for (BlockArgument argument : function.getArguments()) {
    onnx::ValueInfoProto &input = *main.add_input();
    input.set_name(names[argument] = g.tensors.claim(getInputName(argument)));
    describeType(typeOf(argument), *input.mutable_type(),
                 function.getArgAttrOfType<ArrayAttr>(argument.getArgNumber(),
                                                      labelsAttrName));
  }
  for (unsigned i = 0; i < function.getNumResults(); ++i)
    g.tensors.claim(getOutputName(function, i));
  // An operator that is passed through may know its graphs' tensors by name.
  function.walk([&](OpaqueOp op) {
    std::optional<onnx::NodeProto> source = decodePayload(op);
    if (!source)
      return;
    SmallVector<Name> captured = takeCapturedNames(*source);
    forEachInnerName(*source, [&](Name &name) {
      if (!llvm::is_contained(captured, name))
        g.tensors.reserve(name);
    });
  });
  SmallVector<Name> results = translate(function.front());

  g.origin = "";
  for (auto [index, name] : llvm::enumerate(results))
    name =
        squeeze(name, cast<RankedTensorType>(function.getResultTypes()[index]),
                getSqueezedAxes(function, index));
  llvm::StringMap<Name> renamed;
  llvm::StringSet<> computed, given;
  for (const onnx::NodeProto &node : main.node())
    computed.insert_range(node.output());
  for (auto [index, value] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Name wanted = getOutputName(function, index), name = results[index];
    if (name != wanted && given.insert(wanted).second) {
      if (!computed.contains(name) || renamed.contains(name))
        name = g.add("Identity", name);
      renamed[name] = wanted;
    }
    onnx::ValueInfoProto &output = *main.add_output();
    output.set_name(name);
    describeType(
        typeOf(value), *output.mutable_type(),
        function.getResultAttrOfType<ArrayAttr>(index, labelsAttrName));
  }
  removeUnused(main, g.initializers);
  for (BlockArgument argument : function.getArguments())
    if (ElementsAttr value = getDefault(argument))
      g.initializers.push_back({get(argument), value, value.getShapedType()});
  finishNames(main, renamed, g.nodes);
  for (auto [index, output] : llvm::enumerate(*main.mutable_output()))
    output.set_name(getOutputName(function, index));
  if (hasFailed)
    return failure();
  return std::move(g.initializers);
}
