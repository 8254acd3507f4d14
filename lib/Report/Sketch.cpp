//===- Sketch.cpp - What a report shows of a model ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"

#include "weft/Analysis/Layers.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Run/Tensor.h"
#include "weft/Support/Messages.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

namespace json = llvm::json;

static std::string describeType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor
             ? describeTensorType(getElementTypeInfo(tensor.getElementType()),
                                  tensor.getShape())
             : "";
}

static void addTo(json::Object &totals, Type element, int64_t amount) {
  json::Value &total = totals[getElementTypeInfo(element).name];
  total = total.getAsInteger().value_or(0) + amount;
}

/// Each op lists the earlier ops that it reads.
static json::Array sketchLayer(func::FuncOp function) {
  json::Array nodes;
  DenseMap<Operation *, int64_t> places;
  for (Operation *op : findFirstLayer(function)) {
    json::Array inputs;
    for (Value operand : op->getOperands())
      if (isa<RankedTensorType>(operand.getType()))
        if (auto place = places.find(skipBroadcast(operand).getDefiningOp());
            place != places.end())
          inputs.push_back(place->second);
    places[op] = nodes.size();
    nodes.push_back(
        json::Object{{"op", op->getName().stripDialect().str()},
                     {"node", toUTF8(getNodeName(op->getLoc()))},
                     {"type", op->getNumResults() > 0
                                  ? describeType(op->getResult(0).getType())
                                  : ""},
                     {"inputs", std::move(inputs)}});
  }
  return nodes;
}

void weft::addSketch(ModuleOp module, json::Object &description) {
  OwningOpRef<ModuleOp> copy = module.clone();
  ScopedDiagnosticHandler silence(module.getContext(), [](Diagnostic &) {});
  FailureOr<func::FuncOp> function = findEntry(*copy);
  if (failed(function))
    return;
  inlineRegions(*function);
  tidyUp(*function);

  json::Array inputs, outputs;
  for (BlockArgument input : function->getArguments())
    inputs.push_back(
        json::Object{{"name", toUTF8(getInputName(input))},
                     {"type", describeType(input.getType())},
                     {"is_state", getTiedResult(input).has_value()}});
  for (auto [index, type] : llvm::enumerate(function->getResultTypes()))
    outputs.push_back(
        json::Object{{"name", toUTF8(getOutputName(*function, index))},
                     {"type", describeType(type)}});
  json::Object weights, products;
  for (DenseResourceElementsAttr weight : collectWeights(*function))
    addTo(weights, weight.getElementType(),
          weight.getNumElements() * getByteWidth(weight.getElementType()));
  function->walk([&](Operation *op) {
    if (isProduct(op))
      addTo(products, elementOf(skipWidening(op->getOperand(0))), 1);
  });
  description["inputs"] = std::move(inputs);
  description["outputs"] = std::move(outputs);
  description["weight_bytes_by_type"] = std::move(weights);
  description["products_by_type"] = std::move(products);
  description["shards"] = getShardCount(*function);
  description["layer"] = sketchLayer(*function);
}
