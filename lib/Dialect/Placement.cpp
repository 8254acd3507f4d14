//===- Placement.cpp - Ranks, stages and regions --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Placement.h"

using namespace mlir;
using namespace mlir::weft;

static int64_t getCount(func::FuncOp function, StringRef name,
                        int64_t fallback) {
  auto count = function->getAttrOfType<IntegerAttr>(name);
  return count ? count.getValue().getLimitedValue(mostRanks + 1) : fallback;
}

int64_t weft::getShardCount(func::FuncOp function) {
  WalkResult search = function.walk([](Operation *op) {
    auto linear = dyn_cast<LinearOp>(op);
    return isa<AllReduceOp>(op) || (linear && linear.getReduces())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return getCount(function, ranksAttrName, search.wasInterrupted() ? 0 : 1);
}

int64_t weft::getStageCount(func::FuncOp function) {
  return std::max<int64_t>(getCount(function, stagesAttrName, 1), 1);
}

//===----------------------------------------------------------------------===//
// Partitions
//===----------------------------------------------------------------------===//

std::optional<Partition> Partition::decode(ArrayAttr parts, int64_t count,
                                           int64_t size) {
  Partition partition;
  for (Attribute part : parts) {
    auto runs = dyn_cast<DenseI64ArrayAttr>(part);
    if (!runs || runs.size() % 2 != 0)
      return std::nullopt;
    SmallVector<int64_t> &positions = partition.positions.emplace_back();
    for (int64_t i = 0; i < runs.size(); i += 2) {
      int64_t start = runs[i], length = runs[i + 1];
      if (start < zero || length < 0 ||
          length > count - llvm::size(positions) ||
          (start != zero && start > size - length))
        return std::nullopt;
      for (int64_t j = 0; j < length; ++j)
        positions.push_back(start == zero ? zero : start + j);
    }
    if (llvm::size(positions) != count)
      return std::nullopt;
  }
  return parts.empty() ? std::nullopt : std::optional(partition);
}

ArrayAttr Partition::encode(MLIRContext *context) const {
  SmallVector<Attribute> parts;
  for (ArrayRef<int64_t> held : positions) {
    SmallVector<int64_t> runs;
    for (auto [i, position] : llvm::enumerate(held)) {
      if (i > 0 && position == (held[i - 1] == zero ? zero : held[i - 1] + 1))
        ++runs.back();
      else
        runs.append({position, 1});
    }
    parts.push_back(DenseI64ArrayAttr::get(context, runs));
  }
  return ArrayAttr::get(context, parts);
}

static std::optional<Partition> decodeBetween(ArrayAttr parts, int64_t axis,
                                              Value part, Value whole) {
  if (axis < 0 || axis >= rankOf(part) || rankOf(part) != rankOf(whole) ||
      typeOf(whole).isDynamicDim(axis))
    return std::nullopt;
  return Partition::decode(parts, typeOf(part).getDimSize(axis),
                           typeOf(whole).getDimSize(axis));
}

Partition weft::getPartition(ShardOp op) {
  return *decodeBetween(op.getParts(), op.getAxis(), op, op.getInput());
}

Partition weft::getPartition(AllGatherOp op) {
  return *decodeBetween(op.getParts(), op.getAxis(), op.getInput(), op);
}

DictionaryAttr ShardedState::encode(MLIRContext *context) const {
  Builder builder(context);
  return builder.getDictionaryAttr({{"axis", builder.getI64IntegerAttr(axis)},
                                    {"size", builder.getI64IntegerAttr(size)},
                                    {"parts", partition.encode(context)}});
}

std::optional<ShardedState> weft::getShardedState(BlockArgument input) {
  auto function = cast<func::FuncOp>(input.getOwner()->getParentOp());
  auto fields = function.getArgAttrOfType<DictionaryAttr>(input.getArgNumber(),
                                                          shardedAttrName);
  if (!fields)
    return std::nullopt;
  auto axis = fields.getAs<IntegerAttr>("axis"),
       size = fields.getAs<IntegerAttr>("size");
  auto parts = fields.getAs<ArrayAttr>("parts");
  if (!axis || !size || !parts || axis.getValue().uge(rankOf(input)) ||
      llvm::size(parts) != getCount(function, ranksAttrName, 1))
    return std::nullopt;
  std::optional<Partition> partition = Partition::decode(
      parts, typeOf(input).getDimSize(axis.getInt()), size.getInt());
  if (!partition)
    return std::nullopt;
  return ShardedState{axis.getInt(), size.getInt(), *partition};
}

template <typename PartitionOp>
static FailureOr<Shape> getPartitionedShape(PartitionOp op, ShapeQuery &query) {
  Shape shape = query.getShape(op.getInput());
  if (op.getAxis() < 0 || op.getAxis() >= llvm::size(shape) ||
      rankOf(op) != llvm::size(shape))
    return op.emitOpError("needs an axis that its input and result have");
  shape[op.getAxis()] = op.getType().getDimSize(op.getAxis());
  return shape;
}

FailureOr<Shape> ShardOp::inferShape(ShapeQuery &query) {
  return getPartitionedShape(*this, query);
}

FailureOr<Shape> AllGatherOp::inferShape(ShapeQuery &query) {
  return getPartitionedShape(*this, query);
}

FailureOr<Shape> AllReduceOp::inferShape(ShapeQuery &query) {
  return query.getShape(getInput());
}

template <typename PartitionOp>
static LogicalResult verifyParts(PartitionOp op, Value part, Value whole) {
  if (!decodeBetween(op.getParts(), op.getAxis(), part, whole))
    return op.emitOpError("needs for each rank runs that lie in the whole axis "
                          "and fill the part's");
  auto function = op->template getParentOfType<func::FuncOp>();
  if (function &&
      getCount(function, ranksAttrName, 1) != llvm::size(op.getParts()))
    return op.emitOpError("needs as many parts as its function's '")
           << ranksAttrName << "' says";
  return success();
}

LogicalResult ShardOp::verify() {
  return verifyParts(*this, *this, getInput());
}

LogicalResult AllGatherOp::verify() {
  if (failed(verifyParts(*this, getInput(), *this)))
    return failure();
  llvm::BitVector isHeld(getType().getDimSize(getAxis()));
  for (ArrayRef<int64_t> held : getPartition(*this).positions)
    for (int64_t position : held)
      if (position != Partition::zero)
        isHeld.set(position);
  if (!isHeld.all())
    return emitOpError("has no rank that holds position ")
           << isHeld.find_first_unset();
  return success();
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

static LogicalResult verifyYield(Operation *op) {
  Block &body = op->getRegion(0).front();
  if (body.empty() || !isa<YieldOp>(body.back()) ||
      body.back().getOperandTypes() != op->getResultTypes())
    return op->emitOpError("must end in a 'weft.yield' of its results");
  return success();
}

LogicalResult AutocastOp::verifyRegions() { return verifyYield(*this); }

LogicalResult StageOp::verifyRegions() {
  if (getBody()->getArgumentTypes() != getInputs().getTypes())
    return emitOpError("needs an argument for each of its inputs");
  auto function = dyn_cast<func::FuncOp>((*this)->getParentOp());
  if (!function || static_cast<int64_t>(getStage()) >= getStageCount(function))
    return emitOpError("must be directly in a function whose '")
           << stagesAttrName << "' is above " << getStage();
  return verifyYield(*this);
}

LogicalResult weft::checkNotStaged(func::FuncOp function) {
  if (function.getOps<StageOp>().empty())
    return success();
  return emitError(function.getLoc(),
                   "the model is staged already; give all flags at once, to "
                   "the model without stages");
}

void weft::inlineRegion(Operation *op) {
  Block &body = op->getRegion(0).front();
  Operation *yield = body.getTerminator();
  IRRewriter rewriter(op);
  rewriter.inlineBlockBefore(&body, op, op->getOperands());
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

void weft::inlineRegions(func::FuncOp function) {
  function.walk([](Operation *op) {
    if (isa<AutocastOp, StageOp>(op))
      inlineRegion(op);
  });
  function->removeAttr(stagesAttrName);
}
