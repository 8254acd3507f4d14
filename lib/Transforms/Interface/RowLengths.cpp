//===- RowLengths.cpp - A length for each row -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The model computes its masks and positions from one past length. Here each
// tensor that follows from that length gains a first axis for the rows, until
// it meets a tensor that has the batch already. Sizes keep the longest row's.
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/WorkGraph.h"
#include "weft/Dialect/Cleanup.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
class RowLifter {
public:
  RowLifter(func::FuncOp function, Value lengths, Value longest)
      : function(function), rewriter(function), b(rewriter.b),
        lengths(lengths) {
    rewriter.moveBefore(function.front().getTerminator());
    batch = b.size(lengths, 0);
    past = b.getSizes().getRawSize(longest).getAtom();
  }

  LogicalResult run();

private:
  bool varies(const SizeExpr &size) const { return size.contains(*past); }
  bool varies(Value value) {
    return value.getType().isIndex() ? varies(b.size(value))
                                     : lifted.contains(value);
  }
  std::optional<int64_t> findBatchAxis(Value tensor);
  /// Returns each row's value of `size`.
  Value evaluate(const SizeExpr &size);
  Value evaluate(const SizeExpr::Atom &atom);
  /// Returns [rows, shape...] for a tensor that has no batch axis.
  Value lift(Value tensor);
  /// Puts the rows of a lifted tensor on `axis` of `rank`, where it has size 1.
  Value merge(Value tensor, int64_t axis, int64_t rank);
  Value findPlaces(SliceOp op);

  /// These return null or false if they have no rule for `op`.
  Value buildForRows(Operation *op);
  bool joinBatch(Operation *op, int64_t axis);

  func::FuncOp function;
  GraphRewriter rewriter;
  TensorBuilder &b;
  Value lengths;
  SizeExpr batch;
  SizeExpr::AtomRef past;
  DenseMap<Value, Value> lifted;
};
} // namespace

std::optional<int64_t> RowLifter::findBatchAxis(Value tensor) {
  for (auto [axis, size] : llvm::enumerate(b.shape(tensor)))
    if (b.areEqual(size, batch))
      return axis;
  return std::nullopt;
}

Value RowLifter::evaluate(const SizeExpr::Atom &atom) {
  if (atom.kind == SizeExpr::Atom::Symbol)
    return lengths;
  Value lhs = evaluate(atom.lhs), rhs = evaluate(atom.rhs);
  if (atom.kind != SizeExpr::Atom::FloorDiv)
    return atom.kind == SizeExpr::Atom::Min ? b.min(lhs, rhs) : b.max(lhs, rhs);
  rhs = b.max(rhs, b.fromSize(1));
  Value quotient = b.div(lhs, rhs);
  return b.sub(quotient,
               b.cast(b.lt(lhs, b.mul(quotient, rhs)), elementOf(lhs)));
}

Value RowLifter::evaluate(const SizeExpr &size) {
  if (!varies(size))
    return b.broadcast(b.fromSize(size), batch);
  Value sum = evaluate(size.getConstantTerm());
  for (const SizeExpr::Term &term : size.getTerms()) {
    Value part = evaluate(term.coefficient);
    for (const SizeExpr::AtomRef &factor : term.factors)
      part = b.mul(part, varies(SizeExpr(factor)) ? evaluate(*factor)
                                                  : evaluate(SizeExpr(factor)));
    sum = b.add(sum, part);
  }
  return sum;
}

Value RowLifter::lift(Value tensor) {
  if (Value known = lifted.lookup(tensor))
    return known;
  return b.broadcast(tensor, joinShapes(batch, b.shape(tensor)));
}

Value RowLifter::merge(Value tensor, int64_t axis, int64_t rank) {
  Shape shape = b.shape(tensor);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  if (shape[axis] != 1)
    return nullptr;
  shape.erase(shape.begin() + axis);
  return b.moveAxis(b.reshape(lifted.at(tensor), joinShapes(batch, shape)), 0,
                    axis);
}

/// Returns [rows, count] positions. Those beyond the input are never used.
Value RowLifter::findPlaces(SliceOp op) {
  Value starts = b.unsqueeze(evaluate(b.size(op.getStart())), 1);
  Value places =
      b.add(starts, b.scale(b.iota(b.size(op, op.getAxis())), op.getStep()));
  return b.min(places, b.fromSize(b.size(op.getInput(), op.getAxis()) - 1));
}

Value RowLifter::buildForRows(Operation *op) {
  Value result = op->getResult(0), input = op->getOperand(0);
  Shape shape = joinShapes(batch, b.shape(result));
  auto liftAll = [&](ValueRange tensors) {
    return llvm::map_to_vector(tensors, [&](Value each) { return lift(each); });
  };
  auto later = [](ArrayRef<int64_t> axes) {
    return llvm::map_to_vector(axes, [](int64_t axis) { return axis + 1; });
  };
  auto lookUp = [&](ValueRange indices, int64_t axis) -> Value {
    if (!lifted.contains(input))
      return b.moveAxis(b.gather(input, liftAll(indices), axis), axis, 0);
    if (llvm::any_of(indices, [&](Value index) { return varies(index); }))
      return nullptr;
    return b.gather(lift(input), llvm::to_vector(indices), axis + 1);
  };
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](FromSizeOp) { return evaluate(b.size(input)); })
      .Case([&](ElementwiseOp each) {
        return b.map(each.getScalarKind(), liftAll(op->getOperands()),
                     elementOf(result));
      })
      .Case([&](ReshapeOp) { return b.reshape(lift(input), shape); })
      .Case([&](BroadcastOp) {
        Shape ones(rankOf(result) - rankOf(input), 1);
        return b.broadcast(
            b.reshape(lift(input), joinShapes(batch, ones, b.shape(input))),
            shape);
      })
      .Case([&](TransposeOp each) {
        SmallVector<int64_t> order = later(each.getPermutation());
        order.insert(order.begin(), 0);
        return b.transpose(lift(input), order);
      })
      .Case([&](ConcatOp each) {
        return b.concat(liftAll(each.getInputs()), each.getAxis() + 1);
      })
      .Case([&](ReduceOp each) {
        return b.reduce(each.getCombiner(), lift(input), later(each.getAxes()));
      })
      .Case([&](ScanOp each) {
        return b.create<ScanOp>(elementOf(result), each.getCombiner(),
                                lift(input));
      })
      .Case([&](MatmulOp each) {
        return b.matmul(lift(input), lift(each.getRhs()));
      })
      .Case([&](GatherOp each) {
        return lookUp(each.getIndices(), each.getAxis());
      })
      .Case([&](EmbeddingOp each) {
        return lifted.contains(input)
                   ? Value()
                   : b.create<EmbeddingOp>(elementOf(result), input,
                                           lift(each.getIds()));
      })
      .Case([&](SliceOp each) {
        int64_t axis = each.getAxis() + 1;
        if (!varies(each.getStart()))
          return b.slice(lift(input), axis, b.size(each.getStart()),
                         shape[axis], each.getStep());
        Value picked =
            b.gather(b.moveAxis(lift(input), axis, 1),
                     {b.iotaAlong(batch, 0, 2), findPlaces(each)}, 0);
        return b.moveAxis(picked, 1, axis);
      })
      .Default(Value());
}

/// `axis` of the op's result is the batch.
bool RowLifter::joinBatch(Operation *op, int64_t axis) {
  Value result = op->getResult(0), input = op->getOperand(0);
  auto replace = [&](Value value) {
    if (value)
      result.replaceAllUsesWith(b.conform(value, result.getType()));
    return value != nullptr;
  };
  if (isa<BroadcastOp>(op)) {
    Value merged = merge(input, axis, rankOf(result));
    return replace(merged ? b.broadcast(merged, b.shape(result)) : merged);
  }
  if (auto slice = dyn_cast<SliceOp>(op);
      slice && slice.getAxis() > axis && !varies(input)) {
    Value near = b.moveAxis(input, slice.getAxis(), axis + 1);
    Value picked =
        b.gather(near, {b.iotaAlong(batch, 0, 2), findPlaces(slice)}, axis);
    return replace(b.moveAxis(picked, axis + 1, slice.getAxis()));
  }
  // The other operands of these broadcast against the first.
  if (!isa<AttentionOp, KVUpdateOp, RopeOp>(op))
    return false;
  auto update = dyn_cast<KVUpdateOp>(op);
  if (update && axis >= update.getAxis())
    return false;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    if (!varies(value))
      continue;
    if (value.getType().isIndex())
      value = b.layAlong(evaluate(b.size(value)), axis,
                         update ? update.getAxis() : 1);
    else if (value = rankOf(value) > axis ? merge(value, axis, rankOf(value))
                                          : Value();
             !value)
      return false;
    operand.set(value);
  }
  return true;
}

LogicalResult RowLifter::run() {
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(function.front()))) {
    bool isSize =
        isa<AssumeOp>(op) || (op->getNumResults() == 1 &&
                              op->getResult(0).getType().isIntOrIndex() &&
                              !isa<ToSizeOp>(op) && op->getNumRegions() == 0);
    rewriter.moveBefore(op);
    if (isSize || llvm::none_of(getAllOperands(op),
                                [&](Value operand) { return varies(operand); }))
      continue;
    Value result = isa<SizedOp>(op) ? op->getResult(0) : Value();
    if (result && !varies(product(b.shape(result)))) {
      std::optional<int64_t> axis = findBatchAxis(result);
      if (axis && joinBatch(op, *axis))
        continue;
      bool hasRows = llvm::any_of(b.shape(result), [&](const SizeExpr &size) {
        return size.contains(*batch.getAtom());
      });
      if (Value rows = hasRows ? Value() : buildForRows(op)) {
        lifted[result] = rows;
        continue;
      }
    }
    return emitError(op->getLoc(),
                     "--row-lengths cannot give each row its own result of '")
           << op->getName() << "', which depends on the length of the past";
  }
  return success();
}

LogicalResult weft::giveRowsOwnLengths(func::FuncOp function, Value lengths,
                                       Value longest) {
  if (failed(RowLifter(function, lengths, longest).run()))
    return failure();
  tidyUp(function);
  return success();
}
