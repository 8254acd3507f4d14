//===- Calls.cpp - Inlining local and standard functions ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"
#include "OnnxLibrary.h"
#include "weft/Support/ElementTypes.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;
using namespace mlir::weft;

/// ONNX's definitions compute in their inputs' type, where runtimes use f32.
LogicalResult GraphImporter::importStandardFunction(Node &node, Scope &scope) {
  auto declared =
      inferOutputTypes(node.proto, node.opset, describeInputs(node));
  auto getDeclared = [&](const std::string &name) {
    return findElementType(declared[name].tensor_type().elem_type());
  };
  if (llvm::all_of(node.proto.output(), [&](const std::string &name) {
        return name.empty() || getDeclared(name);
      }))
    node.widenInputs();
  std::optional<onnx::FunctionProto> body =
      getStandardFunction(node.proto, node.opset, describeInputs(node));
  if (!body)
    return node.fail("its definition does not fit its inputs");
  if (failed(importCall(node, *body, scope.frame, /*isLocal=*/false)))
    return failure();
  SmallVector<Value> outputs(node.getOutputs());
  for (auto [name, value] : llvm::zip(node.proto.output(), outputs))
    if (value && !isUntyped(value) && getDeclared(name) &&
        isa<FloatType>(elementOf(value)))
      value = b.cast(value, getDeclared(name)->getType(builder.getContext()));
  return node.give(outputs);
}

LogicalResult GraphImporter::importCall(Node &node,
                                        const onnx::FunctionProto &callee,
                                        const Frame &caller, bool isLocal) {
  Location loc = b.getLoc();
  Frame frame;
  frame.opsets = caller.opsets;
  frame.prefix = cast<NameLoc>(loc).getName().str() + "/";
  frame.namesNodes = isLocal;
  if (llvm::is_contained(callees, &callee))
    return node.fail("the function '" + callee.name() + "' calls itself");
  callees.push_back(&callee);
  llvm::scope_exit leave([&] { callees.pop_back(); });
  if (failed(readOpsets(callee.opset_import(), frame)))
    return failure();
  for (const onnx::AttributeProto &fallback : callee.attribute_proto())
    frame.attributes[fallback.name()] = &fallback;
  for (auto [name, attribute] : node.getAttributes())
    frame.attributes[name] = attribute;

  Scope scope{frame, nullptr};
  for (auto [index, name] : llvm::enumerate(callee.input()))
    scope.values[name] = node.input(index);
  if (failed(importNodes(callee.node(), scope)))
    return failure();
  b.setLoc(loc);
  return node.give(llvm::map_to_vector(callee.output(), [&](StringRef name) {
    return scope.values.lookup(name);
  }));
}
