//===- GraphBuilder.h - Adds named nodes to ONNX graphs -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_ONNX_GRAPHBUILDER_H
#define WEFT_LIB_TARGET_ONNX_GRAPHBUILDER_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "onnx/onnx_pb.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::weft::onnx_export {

using Name = std::string;

/// Gives out each name once, with a suffix if it has to.
class Namespace {
public:
  Name claim(StringRef wanted);
  void reserve(StringRef name) { suffixes.try_emplace(name, 0); }

private:
  llvm::StringMap<unsigned> suffixes;
};

/// A node that is being filled in.
class NodeRef {
public:
  explicit NodeRef(onnx::NodeProto &proto) : proto(proto) {}
  operator Name() const { return proto.output(0); }

  NodeRef set(StringRef name, int64_t value);
  NodeRef set(StringRef name, ArrayRef<int64_t> values);
  NodeRef setFloat(StringRef name, float value);
  NodeRef setString(StringRef name, StringRef value);
  onnx::GraphProto &addGraph(StringRef name);

  onnx::NodeProto &proto;

private:
  onnx::AttributeProto &add(StringRef name,
                            onnx::AttributeProto::AttributeType type);
};

/// A tensor whose bytes are written later.
struct Initializer {
  Name name;
  ElementsAttr value;
  /// Another type than the value's reads the same bytes.
  ShapedType type;
  /// The subgraph that holds it, or null for the main graph.
  onnx::GraphProto *owner = nullptr;
};

class GraphBuilder {
public:
  explicit GraphBuilder(onnx::GraphProto &main) : main(&main), graph(&main) {}

  /// Adds a node that is named after `origin`, and has the given outputs.
  NodeRef add(StringRef type, ArrayRef<Name> inputs, int outputs = 1);
  /// Adds a helper node, unless an equal one is at hand.
  Name share(StringRef type, ArrayRef<Name> inputs,
             std::optional<int64_t> axis = std::nullopt);
  Name getInitializer(ElementsAttr value, StringRef wanted = "constant",
                      ShapedType type = nullptr);

  onnx::GraphProto &getGraph() { return *graph; }
  /// Makes `fill` add its nodes to `branch`.
  void within(onnx::GraphProto &branch, function_ref<void()> fill);

  StringRef origin;
  bool keepsInitializersLocal = false;
  Namespace tensors, nodes;
  std::vector<Initializer> initializers;

private:
  onnx::GraphProto *main, *graph;
  DenseMap<std::tuple<Attribute, Type, onnx::GraphProto *>, Name>
      initializerNames;
  llvm::StringMap<Name> shared;
};

void describeType(RankedTensorType type, onnx::TypeProto &proto,
                  ArrayAttr labels = nullptr);

/// Returns `name`.
Name describeValue(onnx::ValueInfoProto &info, const Name &name,
                   RankedTensorType type);

/// Renames tensors, and makes the nodes' names unique.
void finishNames(onnx::GraphProto &graph, const llvm::StringMap<Name> &renamed,
                 Namespace &nodes);

/// Removes the nodes and initializers that no output needs.
void removeUnused(onnx::GraphProto &graph,
                  std::vector<Initializer> &initializers);

} // namespace mlir::weft::onnx_export

#endif // WEFT_LIB_TARGET_ONNX_GRAPHBUILDER_H
