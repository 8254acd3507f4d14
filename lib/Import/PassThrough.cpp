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

LogicalResult weft::givePresent(Node &node, ValueRange results) {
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
