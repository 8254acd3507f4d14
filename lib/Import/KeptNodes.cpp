//===- KeptNodes.cpp - Known nodes that stay as they are ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphImporter.h"

#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;
using namespace mlir::weft;

/// A kept loop's own weights are copied several times on their way out.
static constexpr int64_t mostWeightsInLoop = 1 << 25;

/// That of an output which needs none of the later operators.
static constexpr int64_t oldestWrittenOpset = 14;

static bool isStandard(const onnx::NodeProto &node) {
  return node.domain().empty() || node.domain() == "ai.onnx";
}

/// ONNX's checker refuses what ONNX Runtime has added to the standard domain.
static bool isInOnnx(const onnx::NodeProto &node, int64_t opset) {
  return isStandard(node) && getDefiningOpset(node.op_type(), opset) != 0;
}

/// Returns true if the graphs of `node` need no function or other domain.
static bool holdsOnlyOnnx(const onnx::NodeProto &node, int64_t opset) {
  return llvm::all_of(node.attribute(), [&](const onnx::AttributeProto &each) {
    return each.ref_attr_name().empty() &&
           llvm::all_of(each.g().node(), [&](const onnx::NodeProto &inner) {
             return isInOnnx(inner, opset) && holdsOnlyOnnx(inner, opset);
           });
  });
}

/// Returns true if `expansion` would be written as the operator of `node`
/// again, or as one that does no more.
static bool isOneOperator(const onnx::NodeProto &node,
                          iterator_range<Block::iterator> expansion) {
  int64_t work = !isStandard(node), reshapes = 0, moves = 0;
  for (Operation &op : expansion) {
    if (isa<LoopLikeOpInterface, MultiResultOp>(op) || op.getNumRegions() > 0 ||
        (isa<CompositeOp>(op) && !isa<ElementwiseOp, SoftmaxOp>(op)))
      return false;
    // Runtimes fuse a Relu, but not the Max that it expands to.
    if (isa<ElementwiseOp>(op) && !isa<CastOp, SelectOp>(op) &&
        isa<FloatType>(elementOf(op.getResult(0))))
      work += !op.getName().stripDialect().equals_insensitive(node.op_type());
    // Several indices would be stacked.
    if (auto gather = dyn_cast<GatherOp>(op))
      work += gather.getIndices().size() > 1;
    if (auto scatter = dyn_cast<ScatterOp>(op))
      work += scatter.getIndices().size() > 1;
    // ONNX's operators broadcast their inputs themselves.
    if (isa<BroadcastOp>(op))
      work +=
          !op.use_empty() &&
          !llvm::all_of(op.getUsers(),
                        llvm::IsaPred<ElementwiseOp, MatmulOp, BroadcastOp>);
    else if (isa<SizedOp>(op))
      work += !isa<ConstantOp, FromSizeOp, ReshapeOp, WeightOp>(op);
    reshapes += isa<ReshapeOp>(op);
    moves += isa<BroadcastOp, TransposeOp>(op);
  }
  // A copy between reshapes has a high rank, at which runtimes are slow.
  return work == 0 || (work == 1 && (reshapes < 2 || moves == 0));
}

bool GraphImporter::canWrite(Node &node) const {
  onnx::NodeProto proto = node.resolveAttributes();
  auto isLocal = [&](const onnx::FunctionProto &function) {
    return function.name() == proto.op_type() &&
           function.domain() == proto.domain();
  };
  // An element of under 8 bits is no longer stored as the operator wants it.
  bool readsPacked = llvm::any_of(
      node.getInputs(), [&](Value input) { return findPackedBytes(input); });
  // One axis after the other, a cubic Resize is many times faster.
  if (llvm::any_of(file.getModel().functions(), isLocal) || readsPacked ||
      (isStandard(proto) && !isInOnnx(proto, node.opset)) ||
      !holdsOnlyOnnx(proto, node.opset) ||
      (proto.op_type() == "Resize" && node.getString("mode", "") == "cubic"))
    return false;
  int64_t newest =
      options.keepsAllNodes ? oldestWrittenOpset : newestWrittenOpset;
  return canConvertNode(proto, node.opset,
                        options.opset.value_or(
                            std::min(std::max(node.opset, newest),
                                     options.newestOpset.value_or(INT64_MAX))));
}

LogicalResult GraphImporter::keepUnexpanded(Node &node, Scope &scope) {
  if (!canWrite(node))
    return node.fail("it cannot be written as it is");
  SmallVector<Type> types;
  for (StringRef name : node.proto.output()) {
    if (name.empty())
      continue;
    types.push_back(builder.getNoneType());
    if (!llvm::is_contained(scope.readers.lookup(name), nullptr))
      continue;
    Expected<RankedTensorType> declared =
        convertType(*scope.declaredTypes.lookup(name), builder.getContext());
    if (!declared)
      return node.fail(llvm::toString(declared.takeError()));
    types.back() = *declared;
  }
  FailureOr<OpaqueOp> op = createOpaque(node, &scope, types);
  if (failed(op))
    return failure();
  (*op)->setAttr(keptAttrName, builder.getUnitAttr());
  return givePresent(node, op->getResults());
}

bool GraphImporter::mayKeep(Node &node, Scope &scope, Block::iterator first) {
  const onnx::NodeProto &proto = node.proto;
  // A branch is written as an If again, and its nodes are kept one by one.
  if (proto.op_type() == "If")
    return false;

  // A runtime takes a vector there only while it cannot infer the rank.
  if (StringRef(proto.op_type()).ends_with("Gemm") && node.input(0) &&
      !isUntyped(node.input(0)) && rankOf(node.input(0)) == 1)
    return false;

  // Runtimes have few kernels for f64.
  auto isUnfit = [&](Value value) {
    if (isUntyped(value))
      return proto.op_type() != "Loop" || !findSequence(value);
    return findPackedBytes(value) || withLeadingOnes.contains(value) ||
           (value && elementOf(value).isF64());
  };
  bool fits = llvm::none_of(node.getOutputs(), isUnfit);
  forEachNeededName(proto, [&](StringRef name) {
    fits &= !isUnfit(scope.find(name).value_or(nullptr));
  });

  auto expansion = llvm::make_range(first, builder.getInsertionPoint());
  int64_t weights = 0;
  for (Operation &op : expansion) {
    auto opaque = dyn_cast<OpaqueOp>(op);
    fits &= !isa<RandomOp, AllReduceOp>(op) &&
            (!opaque || opaque.getPayload().empty());
    for (Region &body : op.getRegions())
      body.walk([&](WeightOp weight) {
        weights += weight.getType().getNumElements();
      });
  }
  return fits && weights <= mostWeightsInLoop &&
         !isOneOperator(proto, expansion) && canWrite(node);
}

FailureOr<Value> GraphImporter::keepJoin(const onnx::NodeProto &reader,
                                         Value list, Type type) {
  SmallVector<std::pair<StringRef, const onnx::AttributeProto *>> attributes;
  for (const onnx::AttributeProto &attribute : reader.attribute())
    attributes.emplace_back(attribute.name(), &attribute);
  Node node(*this, reader, /*opset=*/0, {list}, attributes);
  FailureOr<OpaqueOp> op = createOpaque(node, nullptr, type);
  return failed(op) ? FailureOr<Value>() : op->getResult(0);
}

LogicalResult GraphImporter::keepNode(Node &node, Scope &scope,
                                      Block::iterator first) {
  SetVector<Operation *> expansion(llvm::from_range,
                                   llvm::make_pointer_range(llvm::make_range(
                                       first, builder.getInsertionPoint())));
  // What only the expansion's own data could tell would keep it alive.
  auto isInner = [&](const SizeExpr &size) {
    return size.anyAtom([&](const SizeExpr::Atom &atom) {
      return atom.value &&
             expansion.contains(Value(atom.value).getDefiningOp());
    });
  };
  auto isInnerValue = [&](Value size) {
    return isInner(sizes.getRawSize(size));
  };
  for (Operation *outer : expansion) {
    outer->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (llvm::is_contained(drafts, op))
        return WalkResult::skip();
      auto assumption = dyn_cast<AssumeOp>(op);
      if (!assumption)
        return WalkResult::advance();
      // A standard operator may broadcast where Weft assumed that it does not.
      assumption.setDelegated(!isStandard(node.proto));
      if (op != outer || llvm::any_of(op->getOperands(), isInnerValue))
        discard(op);
      return WalkResult::advance();
    });
  }

  SmallVector<Value> expanded;
  for (auto [index, value] : llvm::enumerate(node.getOutputs()))
    if (node.wantsOutput(index))
      expanded.push_back(value);
  auto names = llvm::filter_to_vector(
      node.proto.output(), [](StringRef name) { return !name.empty(); });
  if (llvm::is_contained(expanded, nullptr) || expanded.size() != names.size())
    return success();
  FailureOr<OpaqueOp> op = createOpaque(
      node, &scope, llvm::to_vector(ValueRange(expanded).getTypes()));
  if (failed(op))
    return failure();
  (*op)->setAttr(keptAttrName, builder.getUnitAttr());

  for (auto [name, given, value] :
       llvm::zip_equal(names, op->getResults(), expanded)) {
    Value result = given;
    if (const Sequence *list = findSequence(value)) {
      if (scope.readers[name].empty())
        continue;
      value = list->whole;
      FailureOr<Value> joined =
          keepJoin(*scope.readers[name].front(), given, value.getType());
      if (failed(joined))
        return failure();
      (sequences[given.getAsOpaquePointer()] = *list).whole = result = *joined;
    }
    for (auto [size, known] : llvm::zip_equal(b.shape(result), b.shape(value)))
      if (!isInner(known))
        b.assumeEqual(size, known, provedMessage);
  }
  return givePresent(node, op->getResults());
}
