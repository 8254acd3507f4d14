//===- StageBuilder.cpp - Moving work into weft.stage ops -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StageBuilder.h"

#include "mlir/IR/IRMapping.h"
#include "weft/Dialect/Cleanup.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// Fills the region of one span.
class RegionBuilder {
public:
  RegionBuilder(func::FuncOp function, const WorkGraph &graph,
                SizeAnalysis &sizes, Span span)
      : function(function), graph(graph), sizes(sizes), span(span),
        builder(function.getContext()) {}

  /// `outside` maps earlier spans' work to their results, and gains this one's.
  /// `unchecked` holds the assumptions that no earlier span checks.
  void build(ArrayRef<Value> outputs, IRMapping &outside,
             DenseSet<Operation *> &unchecked);

private:
  bool isGiven(Value value) const;
  void findInputs(Value value, SetVector<Value> &found, DenseSet<Value> &seen,
                  bool countsSizes) const;
  Value getArgument(Value value);
  std::optional<std::pair<Value, int64_t>> findSize(tensor::DimOp dim) const;
  bool hasSizesFor(Value value, DenseSet<Value> &seen) const;
  Value copy(Value value);
  void copyChecks(DenseSet<Operation *> &unchecked);

  func::FuncOp function;
  const WorkGraph &graph;
  SizeAnalysis &sizes;
  Span span;
  OpBuilder builder;
  SetVector<Value> inputs;
  IRMapping copies;
  /// A check must read the very sizes that it is about.
  bool isChecking = false;
};
} // namespace

bool RegionBuilder::isGiven(Value value) const {
  std::optional<size_t> place = graph.findWork(value);
  return isa<BlockArgument>(value) || (place && *place < span.begin);
}

void RegionBuilder::findInputs(Value value, SetVector<Value> &found,
                               DenseSet<Value> &seen, bool countsSizes) const {
  if (isGiven(value))
    found.insert(value);
  else if (!graph.findWork(value) &&
           (countsSizes || !value.getDefiningOp<tensor::DimOp>()) &&
           seen.insert(value).second)
    for (Value operand : value.getDefiningOp()->getOperands())
      findInputs(operand, found, seen, countsSizes);
}

Value RegionBuilder::getArgument(Value value) {
  if (inputs.insert(value))
    copies.map(value, builder.getBlock()->addArgument(value.getType(),
                                                      builder.getUnknownLoc()));
  return copies.lookup(value);
}

/// Finds a size in a tensor that the span gets anyway, if one has it.
std::optional<std::pair<Value, int64_t>>
RegionBuilder::findSize(tensor::DimOp dim) const {
  Block *scope = &function->getRegion(0).front();
  SizeExpr wanted = sizes.getSize(dim, scope);
  // An input would only be checked against itself, or against its like.
  auto ordered = llvm::to_vector(inputs);
  if (isChecking)
    std::stable_partition(ordered.begin(), ordered.end(),
                          llvm::IsaPred<OpResult>);
  for (Value input : ordered)
    if (isa<RankedTensorType>(input.getType()))
      for (auto [axis, size] : llvm::enumerate(sizes.getShape(input, scope)))
        if (size == wanted)
          return std::pair(input, axis);
  return std::nullopt;
}

/// Returns true if the span can compute `value` from what it gets anyway.
bool RegionBuilder::hasSizesFor(Value value, DenseSet<Value> &seen) const {
  if (isGiven(value))
    return inputs.contains(value);
  auto dim = value.getDefiningOp<tensor::DimOp>();
  return !seen.insert(value).second || (dim && findSize(dim)) ||
         llvm::all_of(value.getDefiningOp()->getOperands(), [&](Value operand) {
           return hasSizesFor(operand, seen);
         });
}

Value RegionBuilder::copy(Value value) {
  if (isGiven(value))
    return getArgument(value);
  if (Value known = copies.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  if (auto dim = dyn_cast<tensor::DimOp>(op);
      dim && !(isChecking && inputs.contains(dim.getSource()))) {
    if (auto place = findSize(dim)) {
      copies.map(value, tensor::DimOp::create(builder, dim.getLoc(),
                                              copies.lookup(place->first),
                                              place->second)
                            .getResult());
      return copies.lookup(value);
    }
  }
  for (Value operand : op->getOperands())
    copy(operand);
  builder.clone(*op, copies);
  return copies.lookup(value);
}

/// Repeats the checks of those inputs that the span takes, so that it is safe
/// by itself and its sizes are known to agree.
/// Run as ONNX, the spans have nothing around them, so the last takes the
/// checks that are left.
void RegionBuilder::copyChecks(DenseSet<Operation *> &unchecked) {
  isChecking = true;
  bool isLast = span.end == graph.getWork().size();
  for (AssumeOp op : function.getOps<AssumeOp>()) {
    if (!graph.findInputs(op.getLhs()).empty() ||
        !graph.findInputs(op.getRhs()).empty())
      continue;
    SetVector<Value> needed;
    DenseSet<Value> seen, sized;
    for (Value size : op->getOperands())
      findInputs(size, needed, seen, /*countsSizes=*/true);
    bool isOwn =
        llvm::any_of(needed,
                     [&](Value input) { return inputs.contains(input); }) &&
        hasSizesFor(op.getLhs(), sized) && hasSizesFor(op.getRhs(), sized);
    if (!isOwn && !(isLast && unchecked.contains(op)))
      continue;
    copy(op.getLhs());
    copy(op.getRhs());
    builder.clone(*op, copies);
    unchecked.erase(op);
  }
  isChecking = false;
}

void RegionBuilder::build(ArrayRef<Value> outputs, IRMapping &outside,
                          DenseSet<Operation *> &unchecked) {
  ArrayRef<Work> work =
      graph.getWork().slice(span.begin, span.end - span.begin);
  Region region;
  builder.createBlock(&region);
  SetVector<Value> tensors;
  DenseSet<Value> seen;
  for (const Work &each : work)
    for (Value operand : getAllOperands(each.op))
      findInputs(operand, tensors, seen, /*countsSizes=*/false);
  for (Value output : outputs)
    findInputs(output, tensors, seen, /*countsSizes=*/false);
  for (Value tensor : tensors)
    getArgument(tensor);

  copyChecks(unchecked);
  for (const Work &each : work) {
    for (Value operand : getAllOperands(each.op))
      copy(operand);
    builder.clone(*each.op, copies);
  }
  YieldOp::create(
      builder, function.getLoc(),
      llvm::map_to_vector(outputs, [&](Value output) { return copy(output); }));

  builder.setInsertionPoint(function.front().getTerminator());
  // An input that passes through an earlier span is still taken at its source.
  auto operands = llvm::map_to_vector(inputs, [&](Value input) {
    return isa<BlockArgument>(input) ? input : outside.lookup(input);
  });
  auto stage =
      StageOp::create(builder, function.getLoc(),
                      TypeRange(ValueRange(outputs)), span.stage, operands);
  stage.getRegion().takeBody(region);
  outside.map(outputs, stage.getResults());
}

void weft::buildStages(func::FuncOp function, const WorkGraph &graph,
                       ArrayRef<Span> spans) {
  auto findSpan = [&](Value value) {
    return llvm::partition_point(
               spans,
               [&](Span span) { return span.end <= *graph.findWork(value); }) -
           spans.begin();
  };
  std::vector<SetVector<Value>> outputs(spans.size());
  auto need = [&](Value value, size_t reader) {
    if (size_t writer = findSpan(value); writer != reader)
      outputs[writer].insert(value);
  };
  for (auto [index, span] : llvm::enumerate(spans))
    for (size_t place = span.begin; place < span.end; ++place)
      for (Value input : graph.getWork()[place].inputs)
        need(input, index);
  Operation *end = function.front().getTerminator();
  for (Value result : end->getOperands()) {
    size_t writer = 0;
    for (Value input : graph.findInputs(result))
      writer = std::max<size_t>(writer, findSpan(input));
    for (Value input : graph.findInputs(result))
      need(input, writer);
    outputs[writer].insert(result);
  }

  IRMapping outside;
  SizeAnalysis sizes(function);
  DenseSet<Operation *> unchecked(llvm::from_range,
                                  function.getOps<AssumeOp>());
  for (auto [span, given] : llvm::zip_equal(spans, outputs))
    RegionBuilder(function, graph, sizes, span)
        .build(given.getArrayRef(), outside, unchecked);
  for (OpOperand &result : end->getOpOperands())
    result.set(outside.lookup(result.get()));
  DenseSet<Operation *> moved;
  for (const Work &work : graph.getWork())
    moved.insert(work.op);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (moved.contains(&op) || isOpTriviallyDead(&op))
      op.erase();
  tidyUp(function);
}
