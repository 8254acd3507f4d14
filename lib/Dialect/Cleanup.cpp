//===- Cleanup.cpp - Keeps a function tidy between passes -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Evaluator.h"

using namespace mlir;
using namespace mlir::weft;

/// Larger tensors are computed when the model runs, and keep the IR short.
static constexpr int64_t largestFoldedTensor = 256;

static bool isSizeOp(Operation *op) {
  return isa<AssumeOp, tensor::DimOp>(op) ||
         (isa_and_present<arith::ArithDialect>(op->getDialect()) &&
          op->getResult(0).getType().isIndex());
}

/// Moves each size op of `block` up to the last tensor op that it depends on.
static void hoistSizes(Block &block) {
  struct Move {
    unsigned anchor, rank;
    Operation *op;
  };
  SmallVector<Move> moves;
  SmallVector<Operation *> anchors = {nullptr};
  DenseMap<Operation *, unsigned> place;
  for (Operation &op : block) {
    for (Region &region : op.getRegions())
      llvm::for_each(region, hoistSizes);
    if (!isSizeOp(&op)) {
      place[&op] = anchors.size();
      anchors.push_back(&op);
      continue;
    }
    unsigned anchor = 0;
    for (Value operand : op.getOperands())
      anchor = std::max(anchor, place.lookup(operand.getDefiningOp()));
    place[&op] = anchor;
    unsigned rank = isa<arith::ConstantOp>(op) ? 0 : isa<AssumeOp>(op) ? 2 : 1;
    moves.push_back({anchor, rank, &op});
  }
  llvm::stable_sort(moves, [](const Move &lhs, const Move &rhs) {
    return std::tie(lhs.anchor, lhs.rank) < std::tie(rhs.anchor, rhs.rank);
  });
  for (const Move &move : llvm::reverse(moves)) {
    if (Operation *anchor = anchors[move.anchor])
      move.op->moveAfter(anchor);
    else
      move.op->moveBefore(&block, block.begin());
  }
}

/// Moves the constants and weights that `user` is the first to use down to it.
static void sinkData(Operation *user, DenseSet<Operation *> &placed) {
  for (Value operand : user->getOperands()) {
    Operation *data = operand.getDefiningOp();
    if (isa_and_present<ConstantOp, WeightOp>(data) &&
        placed.insert(data).second)
      data->moveBefore(data->getBlock()->findAncestorOpInBlock(*user));
  }
}

// A deep model does not fit the cache, so this makes as few walks as it can.
void weft::tidyUp(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
  llvm::for_each(function.getBody(), hoistSizes);
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);

  DenseSet<std::tuple<Block *, Value, Value>> assumed;
  DenseSet<Operation *> placed;
  function.walk([&](Operation *op) {
    auto assumption = dyn_cast<AssumeOp>(op);
    if (!assumption)
      return sinkData(op, placed);
    Value lhs = assumption.getLhs(), rhs = assumption.getRhs();
    if (lhs == rhs || !assumed.insert({op->getBlock(), lhs, rhs}).second)
      op->erase();
  });
}

void weft::sinkInputChecks(func::FuncOp function) {
  constexpr int64_t mostInFront = 8;
  Block &body = function.front();
  auto front = llvm::to_vector(llvm::make_pointer_range(llvm::make_range(
      body.begin(),
      llvm::find_if_not(body, [](Operation &op) { return isSizeOp(&op); }))));
  if (llvm::count_if(front, llvm::IsaPred<AssumeOp>) <= mostInFront)
    return;
  // Each size goes to its first user, and so the checks' own go with them.
  Operation *checks = body.getTerminator();
  for (Operation *op : llvm::reverse(front)) {
    Operation *next = checks;
    for (Operation *user : op->getUsers())
      if (user = body.findAncestorOpInBlock(*user); user->isBeforeInBlock(next))
        next = user;
    op->moveBefore(next);
    checks = next == checks ? op : checks;
  }
}

/// Builds a tensor whose elements are sizes.
static Value buildFromSizes(TensorBuilder &b, const KnownTensor &known) {
  auto elements = llvm::map_to_vector(known.elements, [&](const Number &each) {
    Value element = b.fromSize(each.integer);
    return known.elements.size() == 1 ? element : b.unsqueeze(element, 0);
  });
  Value tensor = elements.size() == 1 ? elements[0] : b.concat(elements, 0);
  tensor = b.cast(tensor, known.type.getElementType());
  return b.reshape(tensor, llvm::to_vector_of<SizeExpr>(known.type.getShape()));
}

/// Ops that only repeat or rename data say more than their elements would.
static bool isWorthFolding(Operation *op, const KnownTensor &known) {
  if (isa<ConstantOp, WeightOp, FromSizeOp, IotaOp>(op))
    return false;
  int64_t largestOperand = 1;
  for (Value operand : op->getOperands())
    if (auto type = dyn_cast<RankedTensorType>(operand.getType()))
      largestOperand += type.getNumElements();
  if (!known.isConstant())
    return known.elements.size() == 1 || isa<ElementwiseOp, GatherOp>(op);
  return known.elements.size() <= 16 && !isa<BroadcastOp>(op) &&
         known.type.getNumElements() <= largestOperand;
}

/// Returns the floats that follow from a tensor that may be learned.
static DenseSet<Value> findLearnedValues(func::FuncOp function) {
  DenseSet<Value> learned;
  function.walk([&](SizedOp op) {
    Value result = op->getResult(0);
    if (isa<FloatType>(elementOf(result)) &&
        (mayBeLearned(result) ||
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return learned.contains(operand);
         })))
      learned.insert(result);
  });
  return learned;
}

void weft::foldShapeArithmetic(func::FuncOp function, bool keepsParameters) {
  tidyUp(function);
  DenseSet<Value> learned =
      keepsParameters ? findLearnedValues(function) : DenseSet<Value>();
  SizeAnalysis sizes(function);
  OpBuilder builder(function);
  TensorBuilder b(builder, sizes, function.getLoc());

  // Uses change only at the end, so that the analyses stay valid.
  SmallVector<std::pair<OpOperand *, Value>> updates;
  function.walk([&](Block *block) {
    Evaluator evaluator(b, largestFoldedTensor);
    auto ops = llvm::to_vector(llvm::make_pointer_range(*block));
    for (Operation *op : ops) {
      if (!isa<SizedOp>(op))
        continue;
      builder.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      const KnownTensor *known = learned.contains(op->getResult(0))
                                     ? nullptr
                                     : evaluator.evaluate(op->getResult(0));
      if (known && isWorthFolding(op, *known)) {
        Value folded = known->isConstant() ? b.constant(known->getAttr())
                                           : buildFromSizes(b, *known);
        for (OpOperand &use : op->getUses())
          updates.emplace_back(&use, folded);
        continue;
      }
      b.setLoc(builder.getUnknownLoc());
      for (OpOperand &use : op->getOpOperands())
        if (use.get().getType().isIndex())
          updates.emplace_back(&use, b.materialize(b.size(use.get())));
    }
  });
  for (auto [use, value] : updates)
    use->set(value);
  tidyUp(function);
}

/// Returns a copy of `op` whose type has the static sizes of `shape`.
static Value rebuildWithShape(TensorBuilder &b, Operation *op,
                              ArrayRef<SizeExpr> shape) {
  auto settle = [&](Value operand) {
    return operand.getType().isIndex() ? operand
                                       : b.reshape(operand, b.shape(operand));
  };
  auto operands = llvm::map_to_vector(op->getOperands(), settle);
  if (isa<IotaOp>(op))
    return b.iota(shape[0]);
  if (auto random = dyn_cast<RandomOp>(op))
    return b.random(shape, random.getStream());
  if (isa<ReshapeOp>(op))
    return b.reshape(operands[0], shape);
  if (isa<BroadcastOp>(op))
    return b.broadcast(operands[0], shape);
  if (auto slice = dyn_cast<SliceOp>(op))
    return b.slice(operands[0], slice.getAxis(), b.size(slice.getStart()),
                   shape[slice.getAxis()], slice.getStep());
  if (auto ranking = dyn_cast<TopKOp>(op))
    return b.topK(operands[0], shape.back(), ranking.getSmallest());
  if (auto elementwise = dyn_cast<ElementwiseOp>(op))
    return b.map(elementwise.getScalarKind(), operands,
                 elementOf(op->getResult(0)));
  Operation *copy = b.getBuilder().clone(*op);
  copy->setOperands(operands);
  bool keepsType = op->getOperand(0).getType() == op->getResult(0).getType() &&
                   b.areSameShape(b.shape(operands[0]), shape);
  copy->getResult(0).setType(
      keepsType ? operands[0].getType()
                : typeOf(op->getResult(0)).clone(getStaticShape(shape)));
  return copy->getResult(0);
}

void weft::makeSizesStatic(func::FuncOp function) {
  SizeAnalysis sizes(function);
  OpBuilder builder(function);
  TensorBuilder b(builder, sizes, function.getLoc());
  // Each user meets the old type again, until it is rebuilt itself.
  DenseMap<Value, Value> refined;
  auto refine = [&](OpOperand &use) {
    if (Value better = refined.lookup(use.get()))
      use.set(better);
  };
  for (SizedOp op : llvm::to_vector(function.getOps<SizedOp>())) {
    builder.setInsertionPoint(op);
    b.setLoc(op.getLoc());
    Value old = op->getResult(0);
    Shape shape = b.shape(old);
    bool gainsSize = llvm::any_of(llvm::enumerate(shape), [&](auto size) {
      return size.value().getConstant() &&
             typeOf(old).isDynamicDim(size.index());
    });
    if (!gainsSize && llvm::none_of(op->getOperands(), [&](Value operand) {
          return refined.contains(operand);
        }))
      continue;
    llvm::for_each(op->getOpOperands(), refine);
    Value better = rebuildWithShape(b, op, shape),
          same = b.conform(better, old.getType());
    old.replaceAllUsesWith(same);
    if (isKeptWide(op) && better.getDefiningOp())
      keepWide(better.getDefiningOp());
    if (same != better)
      refined[same] = better;
  }
  llvm::for_each(function.front().getTerminator()->getOpOperands(), refine);
  updateType(function);
  tidyUp(function);
}

static void assumeSizesAreKept(TensorBuilder &b, scf::ForOp loop) {
  if (!loop || !loop->hasAttr(keepsSizesAttrName))
    return;
  for (auto [next, initial] :
       llvm::zip_equal(loop.getYieldedValues(), loop.getInits()))
    if (isa<RankedTensorType>(next.getType()))
      for (auto [size, kept] : llvm::zip_equal(b.shape(next), b.shape(initial)))
        b.assumeEqual(size, kept, "what a loop carries must keep its sizes");
}

LogicalResult weft::stateAssumptions(func::FuncOp function) {
  SizeAnalysis sizes(function);
  OpBuilder builder(function);
  TensorBuilder b(builder, sizes, function.getLoc());
  bool hasAdded = false;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    builder.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    Operation *previous = op->getPrevNode();
    if (hasShapeRule(op))
      (void)b.assumeDemandsOf(op);
    else if (isa<scf::YieldOp>(op))
      assumeSizesAreKept(b, dyn_cast<scf::ForOp>(op->getParentOp()));
    hasAdded |= op->getPrevNode() != previous;
  });
  // `sinkInputChecks` puts them at the end, but they must be checked first.
  if (hasAdded ||
      (!function.isExternal() &&
       isa_and_present<AssumeOp>(function.back().back().getPrevNode())))
    tidyUp(function);
  return failure(b.hasFailed());
}
