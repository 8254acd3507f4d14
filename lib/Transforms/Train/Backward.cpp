//===- Backward.cpp - Differentiation in reverse --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Backward.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"

using namespace mlir;
using namespace mlir::weft;

static bool holdsFloats(Value value) {
  return !value.getType().isIndex() &&
         (isa<FloatType>(getElementTypeOrSelf(value)) ||
          isa<NoneType>(value.getType()));
}

Backward::Backward(TensorBuilder &b, ArrayRef<Operation *> ops,
                   ArrayRef<Value> given, bool sumsOverRanks)
    : b(b), ops(ops), leaves(given.begin(), given.end()), active(leaves) {
  for (Operation *op : ops) {
    bool isReached = false, varies = isa<ShardOp>(op);
    op->walk([&](Operation *inner) {
      for (Value value :
           llvm::concat<Value>(inner->getOperands(), inner->getResults())) {
        isReached |= active.contains(value);
        varies |= varying.contains(value) && !isa<tensor::DimOp>(inner);
      }
    });
    for (Value result : op->getResults()) {
      if (isReached && holdsFloats(result))
        active.insert(result);
      if (sumsOverRanks && varies && !isa<AllReduceOp, AllGatherOp>(op))
        varying.insert(result);
    }
  }
}

static Value addUp(TensorBuilder &b, Value sum, Value term) {
  if (!sum)
    return term;
  // The rows that a lookup touched are added to a large table's sum directly.
  auto scatter = term.getDefiningOp<ScatterOp>();
  if (!scatter || scatter.getCombiner() != Combiner::Add ||
      getSplat(scatter.getInput()) != 0.0)
    return b.add(sum, term);
  return b.create<ScatterOp>(elementOf(sum), sum, scatter.getIndices(),
                             scatter.getUpdates(), scatter.getCombinerAttr());
}

void Backward::seed(Value value, Value gradient, bool isPartial) {
  if (!gradient || !isActive(value))
    return;
  Value &sum = (isPartial ? partialSums : wholeSums)[value];
  sum = b.conform(addUp(b, sum, b.reshape(gradient, b.shape(value))),
                  value.getType());
}

Value Backward::take(Value value) {
  Value whole = wholeSums.lookup(value), partial = partialSums.lookup(value);
  if (!partial)
    return whole;
  return addUp(
      b, whole,
      b.create<AllReduceOp>(elementOf(partial), partial, IntegerAttr()));
}

void Backward::recompute(ArrayRef<Operation *> layer) {
  for (Operation *op : layer)
    layerOf[op] = layers.size();
  layers.emplace_back(layer);
}

Operation *weft::cloneWith(TensorBuilder &b, Operation *op,
                           ValueRange operands) {
  Operation *copy = b.getBuilder().clone(*op);
  copy->setOperands(operands);
  return copy;
}

void Backward::computeAgain(ArrayRef<Operation *> layer, Value earlier) {
  DenseMap<Value, Value> fresh;
  for (Operation *op : layer) {
    if (!isa<SizedOp>(op) || leaves.contains(op->getResult(0)))
      continue;
    b.setLoc(op->getLoc());
    SmallVector<Value> operands(op->getOperands());
    bool hasChanged = false;
    for (Value &operand : operands) {
      Value &again = fresh[operand];
      if (!again && holdsFloats(operand) &&
          !isConstantData(skipBroadcast(operand)) &&
          (isActive(operand) || isProduct(op)))
        again = b.create<AfterOp>(elementOf(operand), operand, earlier);
      hasChanged |= again != nullptr;
      operand = again ? again : operand;
    }
    if (hasChanged)
      fresh[op->getResult(0)] =
          (copies[op] = cloneWith(b, op, operands))->getResult(0);
  }
}

LogicalResult Backward::visit(Operation *op, Value gradient) {
  if (auto layer = layerOf.find(op); layer != layerOf.end())
    computeAgain(std::exchange(layers[layer->second], {}), gradient);
  b.setLoc(op->getLoc());
  FailureOr<Gradients> terms = differentiate(
      b, copies.lookup_or(op, op), gradient,
      [&](unsigned operand) { return isActive(op->getOperand(operand)); });
  if (failed(terms))
    return failure();
  for (auto [operand, term] : llvm::zip(op->getOperands(), *terms))
    seed(operand, term,
         differsByRank(op->getResult(0)) && !differsByRank(operand));
  return success();
}

LogicalResult Backward::run(function_ref<void(Value, Value)> onLeaf) {
  for (Operation *op : llvm::reverse(ops)) {
    for (Value result : op->getResults()) {
      bool isLeaf = leaves.contains(result);
      Value gradient = !isLeaf || onLeaf ? take(result) : Value();
      if (gradient && isLeaf)
        onLeaf(result, gradient);
      else if (gradient && failed(visit(op, gradient)))
        return failure();
    }
  }
  return success();
}

FailureOr<Gradients>
weft::differentiateThrough(TensorBuilder &b, ValueRange inputs, Value gradient,
                           IsWanted isWanted,
                           function_ref<Value(ValueRange)> build) {
  OpBuilder &builder = b.getBuilder();
  // Each input gets an op of its own, so that two equal ones stay apart.
  SmallVector<Value> operands(inputs), leaves;
  for (auto [index, operand] : llvm::enumerate(operands))
    if (isWanted(index))
      leaves.push_back(operand = b.create<CastOp>(elementOf(operand), operand));
  if (leaves.empty())
    return Gradients();
  Value result = build(operands);
  auto ops = llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(std::next(leaves.back().getDefiningOp()->getIterator()),
                       builder.getInsertionPoint())));
  Backward backward(b, ops, leaves);
  backward.seed(result, gradient);
  if (failed(backward.run()))
    return failure();
  return llvm::map_to_vector(operands, [&](Value operand) {
    return llvm::is_contained(leaves, operand) ? backward.take(operand)
                                               : Value();
  });
}
