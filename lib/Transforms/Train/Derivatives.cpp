//===- Derivatives.cpp - The derivative of each op ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A composite op without a rule has the derivative of its decomposition.
//
//===----------------------------------------------------------------------===//

#include "../Place/Parts.h"
#include "Backward.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

/// Returns the derivative of `y`, a function of `x` alone.
static Value getSlope(TensorBuilder &b, Kind kind, Value x, Value y) {
  auto number = [&](double value) { return b.scalarLike(x, value); };
  auto oneLess = [&](Value value) { return b.sub(number(1), value); };
  auto bell = [&](double width) {
    return b.map(Kind::Exp, b.scale(b.mul(x, x), -width));
  };
  // The derivative of x * sigmoid(logit), where `rate` is that of the logit.
  auto gated = [&](Value logit, Value rate) {
    Value gate = b.map(Kind::Sigmoid, logit);
    return b.mul(gate, b.shift(b.mul(b.mul(x, rate), oneLess(gate)), 1));
  };
  using namespace llvm::numbers;
  switch (kind) {
  case Kind::Abs: {
    Value isPositive = b.cast(b.lt(number(0), x), elementOf(x));
    return b.sub(isPositive, b.cast(b.lt(x, number(0)), elementOf(x)));
  }
  case Kind::Exp:
    return y;
  case Kind::Log:
    return b.div(number(1), x);
  case Kind::Sqrt:
    return b.div(number(0.5), y);
  case Kind::Sin:
    return b.map(Kind::Cos, x);
  case Kind::Cos:
    return b.neg(b.map(Kind::Sin, x));
  case Kind::Atan:
    return b.div(number(1), b.shift(b.mul(x, x), 1));
  case Kind::Tanh:
    return oneLess(b.mul(y, y));
  case Kind::Erf:
    return b.scale(bell(1), 2 * inv_sqrtpi);
  case Kind::Sigmoid:
    return b.mul(y, oneLess(y));
  case Kind::Silu:
    return gated(x, number(1));
  case Kind::Gelu: {
    Value share =
        b.scale(b.shift(b.map(Kind::Erf, b.scale(x, inv_sqrt2)), 1), 0.5);
    return b.add(share, b.scale(b.mul(x, bell(0.5)), inv_sqrt2 * inv_sqrtpi));
  }
  case Kind::GeluTanh: {
    double line = 2 * sqrt2 * inv_sqrtpi;
    Value bend = b.scale(b.mul(x, x), 0.044715 * line);
    Value logit = b.mul(x, b.shift(bend, line));
    return gated(logit, b.shift(b.scale(bend, 3), line));
  }
  default:
    llvm_unreachable("not a smooth function of one float");
  }
}

static Value differentiateOperand(TensorBuilder &b, ElementwiseOp op, Value g,
                                  unsigned index) {
  Value x = op->getOperand(index), y = op->getResult(0);
  Value other = op->getNumOperands() == 2 ? op->getOperand(1 - index) : Value();
  auto onlyWhere = [&](Value condition, Value term) {
    return b.select(condition, term, b.scalarLike(term, 0));
  };
  switch (Kind kind = op.getScalarKind()) {
  case Kind::Cast:
    return b.cast(g, elementOf(x));
  case Kind::Floor:
  case Kind::Round:
    return nullptr;
  case Kind::Neg:
    return b.neg(g);
  case Kind::Add:
    return g;
  case Kind::Sub:
    return index == 0 ? g : b.neg(g);
  case Kind::Mul:
    return b.mul(g, other);
  case Kind::Div:
    return index == 0 ? b.div(g, other) : b.neg(b.div(b.mul(g, y), x));
  case Kind::Rem:
    return index == 0 ? g : b.mul(g, b.div(b.sub(y, other), x));
  case Kind::Pow: {
    // Where the other operand is 0, the formulas would multiply 0 by infinity.
    Value slope = index == 0
                      ? b.mul(other, b.map(kind, {x, b.shift(other, -1)}))
                      : b.mul(y, b.map(Kind::Log, other));
    return onlyWhere(b.negate(b.eq(other, b.scalarLike(x, 0))),
                     b.mul(g, slope));
  }
  case Kind::Min:
  case Kind::Max:
    // A tie goes to the second operand, so that ReLU is flat at 0.
    return onlyWhere(index == 0 ? b.negate(b.eq(y, other)) : b.eq(y, x), g);
  case Kind::Select:
    return onlyWhere(
        index == 1 ? op->getOperand(0) : b.negate(op->getOperand(0)), g);
  default:
    return b.cast(b.mul(b.widen(g), getSlope(b, kind, b.widen(x), b.widen(y))),
                  elementOf(x));
  }
}

//===----------------------------------------------------------------------===//
// Other ops
//===----------------------------------------------------------------------===//

Value weft::zeroPadding(TensorBuilder &b, Value part,
                        const ShardedState &sharding) {
  if (llvm::none_of(sharding.partition.positions, [](ArrayRef<int64_t> held) {
        return llvm::is_contained(held, Partition::zero);
      }))
    return part;
  // The places count from 1, so that only padding has place 0.
  Value places =
      buildShard(b, b.shift(b.iota(sharding.size), 1), {0, sharding.partition});
  return b.select(
      b.layAlong(b.lt(b.fromSize(0), places), sharding.axis, rankOf(part)),
      part, b.scalarLike(part, 0));
}

namespace {
/// Each rule gives the gradient of one operand.
struct Rules {
  Value derive(ElementwiseOp op) {
    return differentiateOperand(b, op, g, index);
  }
  Value derive(ReshapeOp) { return g; }
  Value derive(AllReduceOp) { return g; }
  Value derive(TransposeOp op) {
    return b.transpose(g, invertPermutationVector(op.getPermutation()));
  }
  Value derive(BroadcastOp op);
  Value derive(SliceOp op);
  Value derive(ConcatOp op);
  Value derive(InsertOp op);
  Value derive(GatherOp op) {
    return scatterAdd(op.getIndices(), op.getAxis());
  }
  Value derive(ScatterOp op);
  Value derive(ReduceOp op);
  Value derive(ScanOp op);
  Value derive(MatmulOp op);

  Value derive(ShardOp op);
  Value derive(AllGatherOp op);

  Value zerosLike(Value like) {
    return b.broadcast(b.scalarLike(like, 0), b.shape(like));
  }
  Value scatterAdd(ValueRange indices, int64_t axis);

  TensorBuilder &b;
  /// The gradient of the result, and the operand that is asked for.
  Value g, x;
  unsigned index;
};
} // namespace

Value Rules::derive(BroadcastOp op) {
  SmallVector<int64_t> axes;
  for (int64_t axis = 0, added = rankOf(g) - rankOf(x); axis < rankOf(g);
       ++axis)
    if ((axis < added || typeOf(x).getDimSize(axis - added) == 1) &&
        b.size(g, axis) != 1)
      axes.push_back(axis);
  return b.reduce(Combiner::Add, g, axes);
}

Value Rules::scatterAdd(ValueRange indices, int64_t axis) {
  auto rotate = [&](Value tensor, int64_t middle, int64_t end) {
    auto order = llvm::to_vector(llvm::seq(rankOf(tensor)));
    std::rotate(order.begin(), order.begin() + middle, order.begin() + end);
    return b.transpose(tensor, order);
  };
  int64_t count = indices.size();
  Value zeros = zerosLike(rotate(x, axis, axis + count));
  Value sums = b.create<ScatterOp>(
      elementOf(x), zeros, indices, rotate(g, axis, axis + rankOf(indices[0])),
      CombinerAttr::get(x.getContext(), Combiner::Add));
  return rotate(sums, count, axis + count);
}

Value Rules::derive(SliceOp op) {
  int64_t axis = op.getAxis();
  SizeExpr start = b.size(op.getStart()), count = b.size(g, axis);
  if (op.getStep() == 1)
    return b.insert(zerosLike(x), g, axis, start);
  return scatterAdd(
      b.add(b.scale(b.iota(count), op.getStep()), b.fromSize(start)), axis);
}

Value Rules::derive(ConcatOp op) {
  SizeExpr start = 0;
  for (Value earlier : op.getInputs().take_front(index))
    start = start + b.size(earlier, op.getAxis());
  return b.slice(g, op.getAxis(), start, b.size(x, op.getAxis()));
}

Value Rules::derive(InsertOp op) {
  SizeExpr start = b.size(op.getStart());
  return index == 0 ? b.insert(g, zerosLike(op.getPart()), op.getAxis(), start)
                    : b.slice(g, op.getAxis(), start, b.size(x, op.getAxis()));
}

Value Rules::derive(ScatterOp op) {
  auto indices = llvm::to_vector_of<Value>(op.getIndices());
  if (op.getCombiner())
    return index == 0 ? g : b.gather(g, indices, 0);
  auto replace = [&](Value whole, Value updates) {
    return b.create<ScatterOp>(elementOf(whole), whole, indices, updates,
                               CombinerAttr());
  };
  if (index == 0)
    return replace(g, zerosLike(op.getUpdates()));

  // Of the updates to one place, only the last shows in the result.
  Shape updates = b.shape(indices[0]), places = b.shape(g);
  places.truncate(indices.size());
  Value numbers = b.reshape(b.iota(product(updates)), updates);
  Value last = replace(b.broadcast(b.fromSize(0), places), numbers);
  Value shows = b.eq(b.gather(last, indices, 0), numbers);
  updates.resize(rankOf(x), 1);
  return b.select(b.reshape(shows, updates), b.gather(g, indices, 0),
                  b.scalarLike(g, 0));
}

Value Rules::derive(ReduceOp op) {
  if (op.getCombiner() == Combiner::Add)
    return b.broadcast(g, b.shape(x));
  // Equal extremes share the gradient.
  Value hits = b.cast(b.eq(x, op), elementOf(x));
  return b.mul(hits, b.div(g, b.reduce(Combiner::Add, hits, op.getAxes())));
}

Value Rules::derive(ScanOp op) {
  int64_t last = rankOf(g) - 1;
  auto reverse = [&](Value row) {
    return b.slice(row, last, b.size(g, last) - 1, b.size(g, last), -1);
  };
  return reverse(b.create<ScanOp>(elementOf(g), Combiner::Add, reverse(g)));
}

Value Rules::derive(MatmulOp op) {
  int64_t last = rankOf(g) - 1;
  auto flip = [&](Value matrix) { return b.swapAxes(matrix, last - 1, last); };
  if (index == 0)
    return b.matmul(g, flip(op.getRhs()));
  // Reading columns is slow, so the matrix with short rows goes on the left.
  if (op.getLhs().getType().isDynamicDim(last) && !typeOf(g).isDynamicDim(last))
    return flip(b.matmul(flip(g), op.getLhs()));
  return b.matmul(flip(op.getLhs()), g);
}

Value Rules::derive(ShardOp op) {
  ShardedState sharding{op.getAxis(),
                        op.getInput().getType().getDimSize(op.getAxis()),
                        getPartition(op)};
  g = zeroPadding(b, g, sharding);
  return scatterAdd(
      buildShard(b, b.iota(sharding.size), {0, sharding.partition}),
      sharding.axis);
}

Value Rules::derive(AllGatherOp op) {
  return buildShard(b, g, {op.getAxis(), zeroRepeats(getPartition(op))});
}

static bool hasRule(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([](ReduceOp op) { return op.getCombiner() != Combiner::Mul; })
      .Case([](ScanOp op) { return op.getCombiner() == Combiner::Add; })
      .Case([](ScatterOp op) {
        return op.getCombiner().value_or(Combiner::Add) == Combiner::Add;
      })
      .Case([](CastOp op) { return !isStorageType(elementOf(op)); })
      .Case<ElementwiseOp, ReshapeOp, AllReduceOp, TransposeOp, BroadcastOp,
            SliceOp, ConcatOp, InsertOp, GatherOp, MatmulOp, ShardOp,
            AllGatherOp>([](auto) { return true; })
      .Default(false);
}

namespace {
class Query : public GradientQuery {
public:
  Query(TensorBuilder &b, Operation *op, Value gradient, IsWanted wanted)
      : b(b), op(op), gradient(gradient), wanted(wanted) {}

  bool isWanted(unsigned operand) const override { return wanted(operand); }

  Gradients byOperand(function_ref<Value(unsigned)> derive) override {
    return llvm::map_to_vector(
        llvm::seq(op->getNumOperands()), [&](unsigned operand) {
          return wanted(operand) ? derive(operand) : Value();
        });
  }

  FailureOr<Gradients> through(ValueRange inputs, Value seed,
                               function_ref<Value(ValueRange)> build) override {
    return differentiateThrough(b, inputs, seed, wanted, build);
  }

  FailureOr<Gradients> throughDecomposition() override {
    if (!isa<CompositeOp>(op))
      return refuse();
    return through(op->getOperands(), gradient, [&](ValueRange operands) {
      return cast<CompositeOp>(cloneWith(b, op, operands)).decompose(b).front();
    });
  }

  LogicalResult refuse() override {
    auto opaque = dyn_cast<OpaqueOp>(op);
    return emitError(op->getLoc(), "cannot train through '")
           << (opaque ? opaque.getOperatorName() : op->getName().getStringRef())
           << "', which has no derivative; --trainable can leave out the "
              "weights before it";
  }

private:
  TensorBuilder &b;
  Operation *op;
  Value gradient;
  IsWanted wanted;
};
} // namespace

FailureOr<Gradients> weft::differentiate(TensorBuilder &b, Operation *op,
                                         Value gradient, IsWanted isWanted) {
  Query query(b, op, gradient, isWanted);
  if (auto own = dyn_cast<DifferentiableOp>(op))
    return own.differentiate(b, gradient, query);
  if (!hasRule(op))
    return query.throughDecomposition();
  return query.byOperand([&](unsigned index) -> Value {
    Rules rules{b, gradient, op->getOperand(index), index};
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case<ElementwiseOp, ReshapeOp, AllReduceOp, TransposeOp, BroadcastOp,
              SliceOp, ConcatOp, InsertOp, GatherOp, ScatterOp, ReduceOp,
              ScanOp, MatmulOp, ShardOp, AllGatherOp>(
            [&](auto each) { return rules.derive(each); });
  });
}
