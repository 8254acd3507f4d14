//===- PassThrough.cpp - Nodes that come out as they went in --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"
#include "OnnxLibrary.h"

#include "mlir/IR/Remarks.h"
#include "llvm/Support/Base64.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// The op
//===----------------------------------------------------------------------===//

/// Gives a node the data of all its tensors, which may lie in files.
static Error inlineTensors(ModelFile &file, onnx::NodeProto &node) {
  for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
    if (attribute.graphs_size() > 0)
      return makeError("lists of graphs are not supported");
    if (attribute.has_t())
      if (Error error = file.inlineData(*attribute.mutable_t()))
        return error;
    if (!attribute.has_g())
      continue;
    for (onnx::TensorProto &tensor :
         *attribute.mutable_g()->mutable_initializer())
      if (Error error = file.inlineData(tensor))
        return error;
    for (onnx::NodeProto &inner : *attribute.mutable_g()->mutable_node())
      if (Error error = inlineTensors(file, inner))
        return error;
  }
  return Error::success();
}

FailureOr<OpaqueOp> GraphImporter::createOpaque(Node &node, Scope *scope,
                                                ArrayRef<Type> types) {
  onnx::NodeProto payload = node.resolveAttributes();
  payload.clear_name();
  payload.clear_metadata_props();
  if (Error error = inlineTensors(file, payload))
    return node.fail(llvm::toString(std::move(error)));

  auto operands = llvm::filter_to_vector(
      node.getInputs(), [](Value input) { return input != nullptr; });
  // What its graphs read from outside follows the inputs.
  payload.clear_input();
  SetVector<StringRef> captured;
  forEachNeededName(payload, [&](StringRef name) { captured.insert(name); });
  for (StringRef name : captured) {
    operands.push_back(scope->find(name).value_or(nullptr));
    if (!operands.back())
      return node.fail("its graph reads the absent '" + name + "'");
  }
  for (StringRef name : captured) {
    onnx::StringStringEntryProto &entry = *payload.add_metadata_props();
    entry.set_key(capturedNameKey.str());
    entry.set_value(name.str());
  }

  // The payload's names only mark which inputs and outputs are present.
  for (Value input : node.getInputs())
    payload.add_input(input ? "_" : "");
  for (std::string &name : *payload.mutable_output())
    name = name.empty() ? "" : "_";
  if (payload.ByteSizeLong() > INT32_MAX / 2)
    return node.fail("its graphs hold over 1 GB, and cannot be passed through");
  return OpaqueOp::create(builder, b.getLoc(), types,
                          getOperatorName(node.proto), operands,
                          llvm::encodeBase64(payload.SerializeAsString()));
}

/// Gives the outputs that are present.
static LogicalResult givePresent(Node &node, ValueRange results) {
  auto next = results.begin();
  return node.give(
      llvm::map_to_vector(node.proto.output(), [&](StringRef name) {
        return name.empty() ? Value() : *next++;
      }));
}

LogicalResult GraphImporter::giveSequence(Node &node,
                                          const Sequence &sequence) {
  if (!node.require(node.proto.output_size() == 1 && node.wantsOutput(0),
                    "it has one output"))
    return failure();
  FailureOr<OpaqueOp> op = createOpaque(node, nullptr, builder.getNoneType());
  if (failed(op))
    return failure();
  sequences[op->getResult(0).getAsOpaquePointer()] = sequence;
  return givePresent(node, op->getResults());
}

//===----------------------------------------------------------------------===//
// Unknown operators
//===----------------------------------------------------------------------===//

/// Shapes that a file declares are often those of the one run that it was
/// traced or simplified with. Returns the sizes to count on.
static RankedTensorType dropStaleSizes(RankedTensorType declared,
                                       const onnx::TypeProto &inferred,
                                       const Node &node) {
  const auto &known = inferred.tensor_type().shape().dim();
  auto inputs = llvm::make_filter_range(
      node.getInputs(), [](Value input) { return input && !isUntyped(input); });
  bool mayVary =
      declared.hasStaticShape() && llvm::any_of(inputs, [](Value input) {
        return !typeOf(input).hasStaticShape();
      });
  SmallVector<int64_t> dims(declared.getShape());
  for (auto [axis, size] : llvm::enumerate(dims)) {
    auto isStaticThere = [axis = axis, size = size](Value input) {
      return static_cast<int64_t>(axis) < rankOf(input) &&
             typeOf(input).getDimSize(axis) == size;
    };
    if (known.size() == declared.getRank())
      size = known[axis].has_dim_value() ? known[axis].dim_value()
                                         : ShapedType::kDynamic;
    else if (mayVary && (axis == 0 || axis + 1 < dims.size()) &&
             !isStaticThere(*inputs.begin()))
      size = ShapedType::kDynamic;
  }
  return declared.clone(dims);
}

LogicalResult GraphImporter::importOpaque(Node &node, Scope &scope) {
  const onnx::NodeProto &proto = node.proto;
  auto inferred = inferOutputTypes(proto, node.opset, describeInputs(node));
  SmallVector<Type> types;
  // Sizes that only the declaration gives are checked when the model runs.
  SmallVector<Type> trusted;
  bool hasDynamicInput = llvm::any_of(node.getInputs(), [](Value input) {
    return input && (isUntyped(input) || !typeOf(input).hasStaticShape());
  });
  for (const std::string &name : proto.output()) {
    if (name.empty())
      continue;
    const onnx::TypeProto *declared = scope.declaredTypes.lookup(name);
    if (!declared || !declared->tensor_type().has_shape())
      declared = &inferred[name];
    Expected<RankedTensorType> type =
        convertType(*declared, builder.getContext());
    trusted.push_back(type ? Type(dropStaleSizes(*type, inferred[name], node))
                           : builder.getNoneType());
    bool isChecked =
        type && hasDynamicInput && !inferred[name].tensor_type().has_shape();
    types.push_back(isChecked ? type->clone(SmallVector<int64_t>(
                                    type->getRank(), ShapedType::kDynamic))
                              : trusted.back());
    llvm::consumeError(type.takeError());
  }
  if (llvm::all_of(node.getInputs(), [&](Value input) {
        return !isUntyped(input) || findSequence(input);
      }))
    remark::missed(b.getLoc(),
                   remark::RemarkOpts::name("operator").category("weft"))
        << StringRef(getOperatorName(proto) +
                     " is unknown, and is passed through" +
                     (llvm::any_of(types, llvm::IsaPred<NoneType>)
                          ? ", as is all that follows it until value_info "
                            "declares a type"
                          : ""));

  FailureOr<OpaqueOp> op = createOpaque(node, &scope, types);
  if (failed(op))
    return failure();
  SmallVector<Value> outputs(op->getOutputs());
  for (auto [output, type] : llvm::zip_equal(outputs, trusted)) {
    if (output.getType() == type)
      continue;
    Shape shape = b.shape(output);
    for (auto [size, declared] :
         llvm::zip_equal(shape, cast<ShapedType>(type).getShape()))
      if (ShapedType::isStatic(declared))
        b.assumeEqual(
            size, declared,
            "its result must have the sizes that value_info declares");
    output = b.conform(output, type);
  }
  return givePresent(node, outputs);
}

//===----------------------------------------------------------------------===//
// Known operators
//===----------------------------------------------------------------------===//

bool GraphImporter::isWorthKeeping(Node &node, Block::iterator first) {
  const onnx::NodeProto &proto = node.proto;
  auto isLocal = [&](const onnx::FunctionProto &function) {
    return function.name() == proto.op_type() &&
           function.domain() == proto.domain();
  };
  // An element of under 8 bits is no longer stored as the operator wants it,
  // and runtimes have few kernels for f64.
  auto isUnfit = [&](Value value) {
    return isUntyped(value) || findPackedBytes(value) ||
           withLeadingOnes.contains(value) ||
           (value && elementOf(value).isF64());
  };
  if (llvm::any_of(proto.attribute(),
                   std::mem_fn(&onnx::AttributeProto::has_g)) ||
      llvm::any_of(file.getModel().functions(), isLocal) ||
      llvm::any_of(node.getInputs(), isUnfit) ||
      llvm::any_of(node.getOutputs(), isUnfit))
    return false;

  // ONNX's checker refuses what ONNX Runtime has added to the standard domain.
  bool isStandard = proto.domain().empty() || proto.domain() == "ai.onnx";
  if (isStandard && getDefiningOpset(proto.op_type(), node.opset) == 0)
    return false;

  // One axis after the other, this is many times faster than ONNX Runtime's.
  if (proto.op_type() == "Resize" && node.getString("mode", "") == "cubic")
    return false;

  // A single op is written as the same operator again.
  int64_t work = !isStandard;
  for (Operation &op : llvm::make_range(first, builder.getInsertionPoint())) {
    if (isa<OpaqueOp, RandomOp, AllReduceOp>(op))
      return false;
    // Runtimes fuse a Relu, but not the Max that it expands to.
    auto each = dyn_cast<ElementwiseOp>(op);
    if (each && !isa<CastOp, SelectOp>(op) &&
        isa<FloatType>(elementOf(op.getResult(0))))
      work += !op.getName().stripDialect().equals_insensitive(proto.op_type());
    // Several indices would be stacked for a GatherND.
    if (auto gather = dyn_cast<GatherOp>(op))
      work += gather.getIndices().size() > 1;
    if (op.getNumRegions() > 0 || isa<MultiResultOp>(op) ||
        (isa<CompositeOp>(op) && !isa<ElementwiseOp, SoftmaxOp>(op)))
      work += 2;
    else if (isa<SizedOp>(op) && !isa<BroadcastOp, ConstantOp, FromSizeOp,
                                      IotaOp, ReshapeOp, WeightOp>(op))
      ++work;
  }
  onnx::NodeProto resolved = node.resolveAttributes();
  return work > 1 &&
         convertAttributes(resolved, node.opset,
                           options.opset.value_or(std::min(
                               std::max(node.opset, newestWrittenOpset),
                               options.newestOpset.value_or(INT64_MAX))));
}

LogicalResult GraphImporter::keepNode(Node &node, Block::iterator first) {
  DenseSet<Operation *> expansion;
  for (Operation &op : llvm::make_range(first, builder.getInsertionPoint()))
    expansion.insert(&op);
  // What only the expansion's own data could tell would keep it alive.
  auto isInner = [&](const SizeExpr &size) {
    return size.anyAtom([&](const SizeExpr::Atom &atom) {
      return atom.value &&
             expansion.contains(Value(atom.value).getDefiningOp());
    });
  };
  for (Operation *op : expansion) {
    auto assumption = dyn_cast<AssumeOp>(op);
    if (!assumption)
      continue;
    // A standard operator may broadcast where Weft assumed that it does not.
    assumption.setDelegated(getOperatorName(node.proto).find('.') !=
                            std::string::npos);
    if (llvm::any_of(op->getOperands(), [&](Value size) {
          return isInner(sizes.getRawSize(size));
        }))
      discard(op);
  }

  SmallVector<Value> expanded;
  for (auto [index, value] : llvm::enumerate(node.getOutputs()))
    if (node.wantsOutput(index))
      expanded.push_back(value);
  if (llvm::is_contained(expanded, nullptr) ||
      llvm::size(expanded) !=
          llvm::count_if(node.proto.output(),
                         [](StringRef name) { return !name.empty(); }))
    return success();
  FailureOr<OpaqueOp> op = createOpaque(
      node, nullptr, llvm::to_vector(ValueRange(expanded).getTypes()));
  if (failed(op))
    return failure();
  (*op)->setAttr(keptAttrName, builder.getUnitAttr());
  for (auto [result, value] : llvm::zip_equal(op->getResults(), expanded))
    for (auto [size, known] : llvm::zip_equal(b.shape(result), b.shape(value)))
      if (!isInner(known))
        b.assumeEqual(size, known, provedMessage);
  return givePresent(node, op->getResults());
}
