//===- GraphImporter.cpp - Names, scopes and nodes ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"

#include "Defaults.h"
#include "OnnxLibrary.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Remarks.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr int deepestNesting = 64;

/// Calls and nested loops can multiply the nodes of a small file.
static constexpr int64_t mostNodesFromCopies = 500000;

static StringRef getDomain(StringRef domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// Returns the operator that `value` lacks a type because of.
static OpaqueOp findUnknownOperator(Value value) {
  while (true) {
    auto op = value.getDefiningOp<OpaqueOp>();
    auto earlier = llvm::find_if(op.getInputs(), isUntyped);
    if (earlier == op.getInputs().end())
      return op;
    value = *earlier;
  }
}

std::string weft::getOperatorName(const onnx::NodeProto &node) {
  StringRef domain = getDomain(node.domain());
  return (domain + (domain.empty() ? "" : ".") + node.op_type()).str();
}

static const ImportRules &getRules() {
  static const ImportRules rules = [] {
    ImportRules all;
    for (auto *add : {addAttentionRules,        addAttentionContribRules,
                      addConvolutionRules,      addElementwiseRules,
                      addExpertContribRules,    addGeneratorRules,
                      addGridSampleRules,       addIndexingRules,
                      addLayerContribRules,     addLayoutRules,
                      addLinearAttentionRules,  addNormRules,
                      addProductRules,          addQuantizationRules,
                      addQuantizedContribRules, addRecurrentRules,
                      addReductionRules,        addResizeRules,
                      addSignalRules,           addTranscendentalRules,
                      addFusedContribRules,     addRandomRules,
                      addSequenceRules})
      add(all);
    return all;
  }();
  return rules;
}

FailureOr<SmallVector<Value>> weft::importAs(Node &node, StringRef name,
                                             ArrayRef<Value> inputs) {
  const ImportRule &rule = getRules().at(name);
  if (inputs.size() < rule.inputs ||
      llvm::is_contained(inputs.take_front(rule.inputs), nullptr) ||
      rankOf(inputs[0]) < rule.rank)
    return node.fail("its inputs are too few, or of too low a rank");
  SmallVector<Value> own(node.getInputs());
  node.setInputs(inputs);
  LogicalResult result = rule.build(node);
  node.setInputs(own);
  if (failed(result))
    return failure();
  return llvm::to_vector(node.getOutputs());
}

static bool isProductNode(const onnx::NodeProto &node) {
  StringRef type = node.op_type();
  return llvm::any_of(
             std::array{"MatMul", "Gemm", "Einsum", "Conv", "Attention", "MoE"},
             [&](StringRef kind) { return type.contains(kind); }) ||
         llvm::any_of(node.attribute(), [](const onnx::AttributeProto &each) {
           return llvm::any_of(each.g().node(), isProductNode);
         });
}

GraphImporter::GraphImporter(ModelFile &file, func::FuncOp function,
                             const ImportOptions &options, bool forksAtSqueeze)
    : file(file), function(function), options(options),
      builder(OpBuilder::atBlockEnd(&function.front())), sizes(function),
      b(builder, sizes, function.getLoc()),
      multiplies(llvm::any_of(file.getModel().graph().node(), isProductNode) ||
                 !file.getModel().functions().empty()),
      forksAtSqueeze(forksAtSqueeze), broadcaster(b, /*assumes=*/multiplies) {
  forgetEvaluations();
}

bool GraphImporter::Scope::isOnlyReadBy(
    StringRef name, function_ref<bool(const onnx::NodeProto &)> fits) const {
  auto found = readers.find(name);
  return found != readers.end() &&
         llvm::all_of(found->second, [&](const onnx::NodeProto *reader) {
           return reader && fits(*reader);
         });
}

void GraphImporter::settleLeadingOnes(ArrayRef<Value> operands) {
  for (Value operand : operands)
    if (withLeadingOnes.contains(operand) && rankOf(operand) > 0 &&
        llvm::none_of(operands, [&](Value other) {
          return !withLeadingOnes.contains(other) &&
                 rankOf(other) >= rankOf(operand);
        }))
      b.assumeEqual(isEqual(b.size(operand, 0), 1), 0,
                    b.size(operand, 0).str() +
                        " must not be 1, which would change the rank");
}

Location GraphImporter::locate(const Twine &name) {
  return NameLoc::get(builder.getStringAttr(name));
}

std::optional<Value> GraphImporter::Scope::find(StringRef name) const {
  if (auto found = values.find(name); found != values.end())
    return found->second;
  return parent ? parent->find(name) : std::nullopt;
}

void GraphImporter::define(Scope &scope, StringRef name, Value value) {
  scope.values[name] = value;
  if (&scope == mainScope && options.onTensor)
    options.onTensor(name, value);
}

SizeExpr GraphImporter::name(const SizeExpr &size) {
  for (const auto &[formula, symbol] : namedSizes)
    if (formula == size)
      return symbol;
  SizeExpr symbol = b.toSize(b.fromSize(size));
  return namedSizes.emplace_back(size, maxOf(symbol, 0)).second;
}

Value GraphImporter::shortenSizes(Value tensor) {
  Shape shape = b.shape(tensor);
  if (llvm::none_of(shape, std::mem_fn(&SizeExpr::isLong)))
    return tensor;
  // The builder would leave out a reshape to sizes that are known to be equal.
  SmallVector<Value> dynamicSizes;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    SizeExpr shorter = shorten(size);
    b.assumeEqual(size, shorter, provedMessage);
    if (typeOf(tensor).isDynamicDim(axis))
      dynamicSizes.push_back(b.materialize(shorter));
  }
  return ReshapeOp::create(builder, b.getLoc(), tensor.getType(), tensor,
                           dynamicSizes);
}

Value GraphImporter::rename(Value tensor, StringRef name) {
  if (!mayBeLearned(tensor))
    return tensor;
  Operation *copy = builder.clone(*tensor.getDefiningOp());
  copy->setAttr("parameter", builder.getStringAttr(name));
  return copy->getResult(0);
}

Value GraphImporter::keepFixed(Value tensor) {
  if (!mayBeLearned(tensor))
    return tensor;
  if (auto weight = tensor.getDefiningOp<WeightOp>())
    return WeightOp::create(builder, weight.getLoc(), weight.getType(),
                            weight.getValue(), StringAttr(), /*fixed=*/true);
  return b.constant(tensor.getDefiningOp<ConstantOp>().getValue());
}

Value GraphImporter::importTensor(const onnx::TensorProto &tensor,
                                  StringRef name, bool isInitializer) {
  Expected<ElementsAttr> data =
      file.readTensor(tensor, name, builder.getContext());
  if (!data) {
    emitError(function.getLoc(), "cannot read the tensor '")
        << name << "': " << llvm::toString(data.takeError());
    return nullptr;
  }
  auto weight = dyn_cast<DenseResourceElementsAttr>(*data);
  Value stored = weight ? WeightOp::create(builder, builder.getUnknownLoc(),
                                           weight.getType(), weight)
                        : b.constant(cast<DenseElementsAttr>(*data));
  if (!isInitializer)
    stored = keepFixed(stored);
  else if (!weight && mayBeLearned(name, data->getShapedType()))
    stored.getDefiningOp<ConstantOp>().setParameter(name);
  const ElementTypeInfo &info = *findElementType(tensor.data_type());
  if (!weight || !info.packedBits)
    return stored;

  Shape shape(tensor.dims().begin(), tensor.dims().end());
  Type element = info.getType(builder.getContext());
  Value fields =
      b.reshape(unpackBits(b, stored, info.packedBits, product(shape)), shape);
  if (!element.isInteger()) {
    auto values = llvm::map_to_vector(
        llvm::seq<char>(1 << info.packedBits), [&](char code) {
          return static_cast<float>(readNumber(&code, element).real);
        });
    Value all = b.constant(DenseElementsAttr::get(
        RankedTensorType::get({llvm::size(values)}, builder.getF32Type()),
        ArrayRef(values)));
    fields = b.gather(all, b.cast(fields, builder.getI64Type()), 0);
  }
  fields = b.cast(fields, element);
  packedBytes[fields] = stored;
  return fields;
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

void weft::forEachNeededName(const onnx::NodeProto &node,
                             function_ref<void(StringRef)> visit) {
  for (StringRef name : node.input())
    if (!name.empty())
      visit(name);
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    if (!attribute.has_g())
      continue;
    const onnx::GraphProto &graph = attribute.g();
    llvm::StringSet<> own;
    for (const onnx::ValueInfoProto &input : graph.input())
      own.insert(input.name());
    for (const onnx::TensorProto &tensor : graph.initializer())
      own.insert(tensor.name());
    for (const onnx::NodeProto &inner : graph.node())
      own.insert(inner.output().begin(), inner.output().end());
    auto visitOuter = [&](StringRef name) {
      if (!own.contains(name))
        visit(name);
    };
    for (const onnx::NodeProto &inner : graph.node())
      forEachNeededName(inner, visitOuter);
    for (const onnx::ValueInfoProto &output : graph.output())
      visitOuter(output.name());
  }
}

LogicalResult GraphImporter::readOpsets(const Opsets &opsets, Frame &frame) {
  for (const onnx::OperatorSetIdProto &opset : opsets) {
    StringRef domain = getDomain(opset.domain());
    frame.opsets[domain] = opset.version();
    if (domain.empty() &&
        (opset.version() < 1 || opset.version() > newestOnnxOpset))
      return emitError(function.getLoc(), "the model uses opset ")
             << opset.version() << ", and Weft reads " << oldestOnnxOpset
             << " to " << newestOnnxOpset;
  }
  return success();
}

FailureOr<SmallVector<Value>> GraphImporter::importMainGraph() {
  Frame frame;
  if (failed(readOpsets(file.getModel().opset_import(), frame)))
    return failure();
  Scope scope{frame, nullptr};
  llvm::SaveAndRestore isMain(mainScope, &scope);
  for (BlockArgument argument : function.getArguments())
    define(scope, getInputName(argument), argument);
  FailureOr<SmallVector<Value>> outputs =
      importGraph(file.getModel().graph(), scope);
  // A draft within another was finished first.
  for (Operation *draft : drafts)
    draft->erase();
  return outputs;
}

FailureOr<SmallVector<Value>>
GraphImporter::importGraph(const onnx::GraphProto &graph, Scope &scope) {
  Location loc = b.getLoc();
  if (!graph.sparse_initializer().empty())
    return emitError(loc, "sparse initializers are not supported");
  for (const onnx::TensorProto &tensor : graph.initializer()) {
    // It is the default of an input.
    if (&scope == mainScope &&
        isa_and_present<BlockArgument>(scope.values.lookup(tensor.name())))
      continue;
    b.setLoc(locate(tensor.name()));
    Value value = importTensor(tensor, tensor.name(), /*isInitializer=*/true);
    if (!value)
      return failure();
    define(scope, tensor.name(), value);
  }
  for (const auto *infos : {&graph.value_info(), &graph.output()})
    for (const onnx::ValueInfoProto &info : *infos)
      scope.declaredTypes[info.name()] = &info.type();
  for (const onnx::NodeProto &node : graph.node())
    forEachNeededName(
        node, [&](StringRef name) { scope.readers[name].push_back(&node); });
  for (const onnx::ValueInfoProto &output : graph.output())
    scope.readers[output.name()].push_back(nullptr);
  if (failed(importNodes(graph.node(), scope)))
    return failure();
  b.setLoc(loc);

  SmallVector<Value> outputs;
  for (const onnx::ValueInfoProto &output : graph.output()) {
    outputs.push_back(scope.find(output.name()).value_or(nullptr));
    if (!outputs.back())
      return emitError(loc, "nothing computes the output '")
             << output.name() << "'";
    if (&scope == mainScope && forks.count(outputs.back().getDefiningOp())) {
      FailureOr<Value> settled = settleFork(outputs.back(), output, scope);
      if (failed(settled))
        return failure();
      outputs.back() = *settled;
    }
    if (isUntyped(outputs.back())) {
      OpaqueOp cause = findUnknownOperator(outputs.back());
      return emitError(cause.getLoc(), "the output '")
             << output.name() << "' follows the unknown operator "
             << cause.getOperatorName()
             << ", so it must be declared as a tensor with a rank";
    }
  }
  return outputs;
}

static std::string findNodeName(const onnx::NodeProto &node) {
  if (!node.name().empty())
    return node.name();
  auto output = llvm::find_if(node.output(),
                              [](StringRef name) { return !name.empty(); });
  return output == node.output().end() ? node.op_type() : *output;
}

LogicalResult GraphImporter::importNodes(const Nodes &nodes, Scope &scope) {
  llvm::SaveAndRestore nested(depth, depth + 1);
  if (depth > deepestNesting)
    return emitError(b.getLoc(), "functions and branches nest more than ")
           << deepestNesting << " deep";

  // Some tools leave nodes out of order, so a node waits for its inputs.
  llvm::StringMap<SmallVector<const onnx::NodeProto *>> waiting;
  auto findMissing = [&](const onnx::NodeProto &node) {
    StringRef missing;
    forEachNeededName(node, [&](StringRef name) {
      if (!scope.find(name))
        missing = name;
    });
    return missing;
  };
  for (const onnx::NodeProto &next : nodes) {
    SmallVector<const onnx::NodeProto *> ready = {&next};
    while (!ready.empty()) {
      const onnx::NodeProto *node = ready.pop_back_val();
      if (StringRef missing = findMissing(*node); !missing.empty()) {
        waiting[missing].push_back(node);
        continue;
      }
      if (failed(importNode(*node, scope)))
        return failure();
      for (StringRef output : node->output()) {
        ready.append(waiting.lookup(output));
        waiting.erase(output);
      }
    }
  }
  if (waiting.empty())
    return success();
  const onnx::NodeProto &stuck = *llvm::find_if(
      nodes, [&](const auto &node) { return !findMissing(node).empty(); });
  return emitError(locate(scope.frame.prefix + findNodeName(stuck)))
         << "its input '" << findMissing(stuck)
         << "' is never computed, or is part of a cycle";
}

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

/// PyTorch lists the modules around a node, and then the node itself, as in
/// `['', 'model', 'model.norm', 'mul_3']`.
static std::string getModulePath(const onnx::NodeProto &node) {
  for (const onnx::StringStringEntryProto &entry : node.metadata_props())
    if (entry.key() == "pkg.torch.onnx.name_scopes")
      return StringRef(entry.value())
          .rsplit("', ")
          .first.rsplit('\'')
          .second.str();
  return "";
}

static bool castsToFloat(const onnx::NodeProto &node) {
  return node.op_type() == "Cast" &&
         llvm::any_of(node.attribute(), [](const onnx::AttributeProto &each) {
           return each.name() == "to" && each.i() == onnx::TensorProto::FLOAT;
         });
}

static bool broadcasts(const onnx::NodeProto &node) {
  return llvm::is_contained({"Add", "Div", "Mul", "Sub"},
                            getOperatorName(node));
}

bool GraphImporter::isData(Value tensor) const {
  return isa<BlockArgument>(tensor) || data.contains(tensor) ||
         isa<WeightOp>(tensor.getDefiningOp());
}

LogicalResult GraphImporter::importNode(const onnx::NodeProto &proto,
                                        Scope &scope) {
  const Frame &frame = scope.frame;
  if (frame.namesNodes) {
    StringAttr name = builder.getStringAttr(frame.prefix + findNodeName(proto));
    std::string module = getModulePath(proto);
    b.setLoc(module.empty() ? NameLoc::get(name)
                            : NameLoc::get(name, locate(module)));
  }
  auto inputs = llvm::map_to_vector(proto.input(), [&](StringRef name) {
    return name.empty() ? nullptr : *scope.find(name);
  });
  SmallVector<std::pair<StringRef, const onnx::AttributeProto *>> attributes;
  for (const onnx::AttributeProto &attribute : proto.attribute()) {
    StringRef reference = attribute.ref_attr_name();
    if (const auto *value =
            reference.empty() ? &attribute : frame.attributes.lookup(reference))
      attributes.emplace_back(attribute.name(), value);
  }

  Node node(*this, proto, frame.opsets.lookup(getDomain(proto.domain())),
            std::move(inputs), std::move(attributes));
  if (!node.require(proto.output_size() > 0, "it has no outputs"))
    return failure();
  if (&scope != mainScope && ++importedNodes > mostNodesFromCopies)
    return node.fail("functions, branches and loops expand to more than " +
                     Twine(mostNodesFromCopies) + " nodes");
  StringRef ownName = cast<NameLoc>(b.getLoc()).getName();
  bool isKept = frame.namesNodes && options.keptNodes.contains(ownName);
  node.isOnlyCastToFloat =
      !isKept && scope.isOnlyReadBy(proto.output(0), castsToFloat);
  node.endsAsFloat =
      scope.isOnlyReadBy(proto.output(0), [&](const onnx::NodeProto &reader) {
        return castsToFloat(reader) ||
               (reader.op_type() == "Add" && reader.output_size() == 1 &&
                scope.isOnlyReadBy(reader.output(0), castsToFloat));
      });
  node.isOnlyBroadcast = scope.isOnlyReadBy(proto.output(0), broadcasts);
  bool readsData = StringRef(proto.op_type()).starts_with("Random");
  forEachNeededName(proto, [&](StringRef name) {
    Value input = scope.find(name).value_or(nullptr);
    readsData |= input && isData(input);
  });

  Block *block = builder.getInsertionBlock();
  Operation *before = builder.getInsertionPoint() == block->begin()
                          ? nullptr
                          : &*std::prev(builder.getInsertionPoint());
  // A rule may replace the inputs that it sees.
  SmallVector<Value> given(node.getInputs());
  if (failed(expandNode(node, scope)))
    return failure();
  node.setInputs(given);
  Block::iterator first =
      before ? std::next(before->getIterator()) : block->begin();
  if (frame.namesNodes && (isKept || options.onKeepableNode) && readsData &&
      !isInGuard && mayKeep(node, scope, first)) {
    if (options.onKeepableNode)
      options.onKeepableNode(ownName, proto);
    if (isKept && failed(keepNode(node, scope, first)))
      return failure();
  }
  for (StringRef name : proto.input())
    if (&scope == mainScope && squeezedAxes.contains(name))
      squeezedAxes[proto.output(0)] = getSqueezedAxes(name);
  // Sizes say nothing of the elements.
  readsData &= proto.op_type() != "Shape" && proto.op_type() != "Size";
  for (auto [index, name] : llvm::enumerate(proto.output())) {
    if (name.empty())
      continue;
    Value value =
        index < node.getOutputs().size() ? node.getOutputs()[index] : nullptr;
    if (!value)
      return node.fail("its output '" + name + "' is not supported");
    if (!isUntyped(value) && rankOf(value) > highestRank)
      return node.fail("ranks above " + Twine(highestRank) +
                       " are not supported");
    if (scope.values.contains(name))
      return node.fail("its output '" + name + "' is computed twice");
    value = isUntyped(value) ? value : shortenSizes(value);
    if (readsData)
      data.insert(value);
    define(scope, name, value);
  }
  return success();
}

std::vector<onnx::TypeProto> weft::describeInputs(const Node &node) {
  std::vector<onnx::TypeProto> types(node.getInputs().size());
  for (auto [value, type] : llvm::zip_equal(node.getInputs(), types)) {
    if (!value || isUntyped(value))
      continue;
    onnx::TypeProto::Tensor &tensor = *type.mutable_tensor_type();
    tensor.set_elem_type(getElementTypeInfo(elementOf(value)).code);
    onnx::TensorShapeProto &shape = *tensor.mutable_shape();
    for (int64_t size : typeOf(value).getShape()) {
      onnx::TensorShapeProto::Dimension &dim = *shape.add_dim();
      if (ShapedType::isStatic(size))
        dim.set_dim_value(size);
    }
  }
  return types;
}

LogicalResult GraphImporter::expandNode(Node &node, Scope &scope) {
  if (options.keepsAllNodes && getOperatorName(node.proto) != "Constant")
    return keepUnexpanded(node, scope);
  if (const Fork *fork = findFork(node, scope))
    return sinkIntoFork(node, scope, *fork);
  if (forksAtSqueeze && llvm::any_of(node.getInputs(), [&](Value input) {
        return input && forks.count(input.getDefiningOp());
      }))
    return node.fail("the ranks that its input may have never agree");
  const onnx::NodeProto &proto = node.proto;
  for (const onnx::FunctionProto &local : file.getModel().functions())
    if (local.name() == proto.op_type() && local.domain() == proto.domain() &&
        local.overload() == proto.overload())
      return importCall(node, local, scope.frame, /*isLocal=*/true);

  // No rule can work without types, so such a node is passed through too.
  auto lacksType = [&](Value input) {
    return isUntyped(input) && !sequences.count(input.getAsOpaquePointer());
  };
  bool hasTypes = llvm::none_of(node.getInputs(), isUntyped),
       isKnown = llvm::none_of(node.getInputs(), lacksType);
  if (findUnknownCapture(proto, scope))
    return importCapturing(node, scope);
  if (!hasTypes && isKnown && getOperatorName(proto) == "Loop")
    return importLoop(node, scope);
  if (hasTypes && getDomain(proto.domain()).empty()) {
    if (node.opset == 0)
      return node.fail("the model imports no opset for it");
    if (node.opset < oldestOnnxOpset &&
        getDefiningOpset(proto.op_type(), node.opset) !=
            getDefiningOpset(proto.op_type(), oldestOnnxOpset))
      return node.fail("the model uses opset " + Twine(node.opset) +
                       ", and Weft reads " + Twine(oldestOnnxOpset) + " to " +
                       Twine(newestOnnxOpset));
    if (isSqueezeWithoutAxes(proto) && node.input(0))
      if (std::optional<LogicalResult> done =
              importSqueezeWithoutAxes(node, scope))
        return *done;
    if (proto.op_type() == "Scan")
      return importScan(node, scope);
    if (proto.op_type() == "If")
      return importIf(node, scope);
    if (proto.op_type() == "Loop")
      return importLoop(node, scope);
  }
  if (auto found = getRules().find(getOperatorName(proto));
      found != getRules().end() &&
      (hasTypes || (found->second.takesSequences &&
                    llvm::none_of(node.getInputs().drop_front(), isUntyped))) &&
      (!found->second.applies || found->second.applies(node))) {
    const ImportRule &rule = found->second;
    for (unsigned i = 0; i < rule.inputs; ++i)
      if (!node.input(i))
        return node.fail("it lacks input " + Twine(i));
    if (rule.rank > 0 && rule.inputs > 0 && rankOf(node.input(0)) < rule.rank)
      return node.fail("its first input needs rank " + Twine(rule.rank) +
                       " or more");
    if (failed(rule.build(node)))
      return failure();
    node.checkAllAttributesRead();
    return failure(node.hasFailed());
  }

  onnx::NodeProto resolved = node.resolveAttributes();
  Node plain(*this, resolved, node.opset, llvm::to_vector(node.getInputs()),
             llvm::to_vector(node.getAttributes()));
  bool hasBody = hasTypes && getStandardFunction(resolved, node.opset,
                                                 describeInputs(node));
  if (failed(hasBody ? importStandardFunction(plain, scope)
                     : importOpaque(plain, scope)))
    return failure();
  return node.give(plain.getOutputs());
}
