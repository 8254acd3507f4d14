//===- Squeezes.cpp - Squeeze without axes --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"

#include "onnx/defs/attr_proto_util.h"

using namespace mlir;
using namespace mlir::weft;

bool weft::isSqueezeWithoutAxes(const onnx::NodeProto &node) {
  return getOperatorName(node) == "Squeeze" && node.attribute().empty() &&
         (node.input_size() < 2 || node.input(1).empty());
}

static bool isScalarConstant(const onnx::GraphProto &graph, StringRef name) {
  return llvm::any_of(graph.initializer(),
                      [&](const onnx::TensorProto &tensor) {
                        return tensor.name() == name && tensor.dims().empty();
                      }) ||
         llvm::any_of(graph.node(), [&](const onnx::NodeProto &node) {
           return getOperatorName(node) == "Constant" &&
                  llvm::is_contained(node.output(), name) &&
                  node.attribute_size() == 1 && node.attribute(0).has_t() &&
                  node.attribute(0).t().dims().empty();
         });
}

bool GraphImporter::endsElementwise(StringRef name, const Scope &scope,
                                    int depth) const {
  auto passesOn = [&](const onnx::NodeProto &reader) {
    auto isScalar = [&](StringRef input) {
      return input.empty() || isScalarConstant(file.getModel().graph(), input);
    };
    return depth < mostSunkNodes && reader.output_size() == 1 &&
           llvm::is_contained(
               {"Abs",  "Add",     "Cast",        "Ceil",     "Clip",
                "Div",  "Elu",     "Erf",         "Exp",      "Floor",
                "Gelu", "Greater", "HardSigmoid", "Identity", "LeakyRelu",
                "Less", "Log",     "Mul",         "Neg",      "Pow",
                "Relu", "Round",   "Sigmoid",     "Softplus", "Sqrt",
                "Sub",  "Tanh"},
               getOperatorName(reader)) &&
           llvm::count_if(reader.input(), isScalar) + 1 ==
               reader.input_size() &&
           endsElementwise(reader.output(0), scope, depth + 1);
  };
  // The nodes of an inlined branch have no known readers.
  return scope.readers.contains(name) &&
         llvm::all_of(scope.readers.lookup(name),
                      [&](const onnx::NodeProto *reader) {
                        return !reader || passesOn(*reader);
                      });
}

LogicalResult GraphImporter::forkAtSqueeze(Node &node, Scope &scope,
                                           int64_t axis) {
  auto makeName = [&](StringRef part) {
    return node.proto.output(0) + "/" + part.str();
  };
  scope.values[makeName("zero")] = b.fromSize(0);
  scope.values[makeName("is_one")] =
      b.eq(b.fromSize(b.size(node.input(0), axis)), b.fromSize(1));

  onnx::NodeProto fork;
  fork.set_op_type("If");
  fork.set_doc_string(squeezeNote.str());
  fork.add_input(makeName("is_one"));
  fork.add_output(node.proto.output(0));
  for (StringRef side : {"then_branch", "else_branch"}) {
    onnx::AttributeProto &attribute = *fork.add_attribute();
    attribute.set_name(side.str());
    attribute.set_type(onnx::AttributeProto::GRAPH);
    onnx::GraphProto &branch = *attribute.mutable_g();
    branch.set_name(side.str());
    branch.add_output()->set_name(makeName(side));
    onnx::NodeProto squeeze = node.proto;
    squeeze.set_output(0, makeName(side));
    if (side == "then_branch") {
      // Unlike a Squeeze of this axis, a Gather is spelt alike in all opsets.
      onnx::NodeProto &gather = *branch.add_node();
      gather.set_op_type("Gather");
      gather.add_input(node.proto.input(0));
      gather.add_input(makeName("zero"));
      gather.add_output(makeName("only"));
      *gather.add_attribute() = onnx::MakeAttribute("axis", axis);
      squeeze.set_input(0, makeName("only"));
    }
    *branch.add_node() = squeeze;
  }
  return importMadeIf(node, scope, fork);
}

std::optional<LogicalResult>
GraphImporter::importSqueezeWithoutAxes(Node &node, Scope &scope) {
  StringRef name = node.proto.output(0);
  // A tensor that is asked for by name must have one rank.
  if (&scope == mainScope && !options.onTensor &&
      endsElementwise(name, scope)) {
    Shape shape = b.shape(node.input(0));
    llvm::erase(shape, 1);
    for (auto [axis, size] : llvm::enumerate(shape))
      if (!size.getConstant())
        squeezedAxes[name].push_back(axis);
    return node.give(b.reshape(node.input(0), shape));
  }
  RankedTensorType type = typeOf(node.input(0));
  squeezesSeveral |= type.getNumDynamicDims() > 1;
  if (!forksAtSqueeze || &scope != mainScope || node.isOnlyBroadcast ||
      type.hasStaticShape())
    return std::nullopt;
  ArrayRef<int64_t> shape = type.getShape();
  return forkAtSqueeze(
      node, scope, llvm::find_if(shape, ShapedType::isDynamic) - shape.begin());
}
