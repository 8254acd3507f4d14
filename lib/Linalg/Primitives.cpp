//===- Primitives.cpp - Each primitive, on tensors ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Linalg/Lowering.h"
#include "weft/Transforms/GraphRewriter.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;
using Iterator = utils::IteratorType;

std::string weft::getNodePrefix(Operation *op) {
  auto name = op->getLoc()->findInstanceOf<NameLoc>();
  return name ? "node '" + name.getName().str() + "': " : "";
}

SmallVector<IndexedAxis> weft::getIndexedAxes(Operation *op) {
  SmallVector<IndexedAxis> axes;
  auto add = [&](OperandRange indices, int64_t first) {
    for (unsigned i = 0; i < indices.size(); ++i)
      axes.push_back({indices.getBeginOperandIndex() + i, first + i});
  };
  if (auto gather = dyn_cast<GatherOp>(op))
    add(gather.getIndices(), gather.getAxis());
  if (isa<EmbeddingOp>(op))
    axes.push_back({1, 0});
  if (auto scatter = dyn_cast<ScatterOp>(op))
    add(scatter.getIndices(), 0);
  return axes;
}

void weft::widenSums(func::FuncOp function, bool keepsMatmuls) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<SizedOp>([&](SizedOp op) {
    Value result = op->getResult(0);
    Type narrow = elementOf(result), wide = getAccumulatorType(narrow);
    auto scatter = dyn_cast<ScatterOp>(*op);
    bool sums = scatter ? scatter.getCombiner() == Combiner::Add
                        : isa<ReduceOp, ScanOp, MatmulOp, AllReduceOp>(op);
    if (!sums || wide == narrow || (keepsMatmuls && isa<MatmulOp>(op)))
      return;
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return b.widen(operand); });
    Operation *sum = b.getBuilder().clone(*op);
    sum->setOperands(operands);
    sum->getResult(0).setType(typeOf(result).clone(wide));
    rewriter.replace(result, b.cast(sum->getResult(0), narrow));
  });
}

namespace {
class PrimitiveLowering {
public:
  PrimitiveLowering(ImplicitLocOpBuilder &b, ValueRange operands, Value init)
      : b(b), operands(operands), init(init), rank(rankOf(init)) {}

  Value lower(ElementwiseOp op);
  Value lower(FromSizeOp op);
  Value lower(IotaOp op);
  Value lower(ReshapeOp op);
  Value lower(BroadcastOp op);
  Value lower(TransposeOp op);
  Value lower(SliceOp op);
  Value lower(InsertOp op);
  Value lower(ConcatOp op);
  Value lower(GatherOp op);
  Value lower(ScatterOp op);
  Value lower(TopKOp op);
  Value lower(ReduceOp op);
  Value lower(ScanOp op);
  Value lower(MatmulOp op);

private:
  using Body = function_ref<Value(ValueRange)>;
  using Update = function_ref<Value(SmallVector<Value> position, Value tensor)>;

  /// `maps` has one entry for each input and then one for `output`. The loops
  /// that the latter leaves out are reductions.
  Value generic(ValueRange inputs, Value output, ArrayRef<AffineMap> maps,
                Body body);
  /// Computes each element of the result from its position.
  Value tabulate(function_ref<Value(SmallVector<Value>)> element);
  /// Visits the positions of `domain` in order, updating `tensor`.
  Value loop(Value domain, Value tensor, Update update,
             int64_t lastAxisFrom = 0);
  Value fill(Value scalar) {
    return linalg::FillOp::create(b, scalar, init).getResult(0);
  }
  Value copyInput() {
    return linalg::CopyOp::create(b, operands[0], init).getResult(0);
  }
  Value wrapIndex(Value index, int64_t axis);

  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value dim(Value tensor, int64_t axis) {
    return b.createOrFold<tensor::DimOp>(tensor, axis);
  }
  Value read(Value tensor, ValueRange position) {
    return tensor::ExtractOp::create(b, tensor, position);
  }
  Value toIndex(Value number) {
    return arith::IndexCastOp::create(b, b.getIndexType(), number);
  }
  Value toNumber(Value index) {
    return arith::IndexCastOp::create(b, b.getI64Type(), index);
  }
  Value combine(Combiner combiner, Type element, Value lhs, Value rhs) {
    return emitScalar(b, getScalarKind(combiner), element, element, {lhs, rhs});
  }
  AffineMap identity() { return b.getMultiDimIdentityMap(rank); }

  ImplicitLocOpBuilder &b;
  ValueRange operands;
  Value init;
  int64_t rank;
};
} // namespace

Value PrimitiveLowering::generic(ValueRange inputs, Value output,
                                 ArrayRef<AffineMap> maps, Body body) {
  SmallVector<Iterator> iterators;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    iterators.push_back(maps.back().isFunctionOfDim(loop)
                            ? Iterator::parallel
                            : Iterator::reduction);
  return linalg::GenericOp::create(
             b, output.getType(), inputs, output, maps, iterators,
             [&](OpBuilder &, Location, ValueRange elements) {
               linalg::YieldOp::create(b, body(elements));
             })
      .getResult(0);
}

Value PrimitiveLowering::tabulate(
    function_ref<Value(SmallVector<Value>)> element) {
  return generic({}, init, identity(), [&](ValueRange) {
    return element(
        llvm::map_to_vector(llvm::seq(rank), [&](int64_t axis) -> Value {
          return linalg::IndexOp::create(b, axis);
        }));
  });
}

Value PrimitiveLowering::loop(Value domain, Value tensor, Update update,
                              int64_t lastAxisFrom) {
  SmallVector<Value> lower, upper, steps;
  for (int64_t axis = 0, end = rankOf(domain); axis < end; ++axis) {
    lower.push_back(index(axis == end - 1 ? lastAxisFrom : 0));
    upper.push_back(dim(domain, axis));
    steps.push_back(index(1));
  }
  return scf::buildLoopNest(
             b, b.getLoc(), lower, upper, steps, tensor,
             [&](OpBuilder &, Location, ValueRange position, ValueRange state) {
               return scf::ValueVector{update(position, state[0])};
             })
      .results[0];
}

Value PrimitiveLowering::wrapIndex(Value number, int64_t axis) {
  Value place = toIndex(number);
  Value isNegative =
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, place, index(0));
  Value wrapped = arith::AddIOp::create(b, place, dim(operands[0], axis));
  return arith::SelectOp::create(b, isNegative, wrapped, place);
}

Value PrimitiveLowering::lower(ElementwiseOp op) {
  SmallVector<AffineMap> maps(operands.size() + 1, identity());
  return generic(operands, init, maps, [&](ValueRange elements) {
    return emitScalar(b, op.getScalarKind(),
                      elementOf(op->getOperands().back()),
                      elementOf(op->getResult(0)), elements.drop_back());
  });
}

Value PrimitiveLowering::lower(FromSizeOp) {
  return fill(toNumber(operands[0]));
}

Value PrimitiveLowering::lower(IotaOp) {
  return tabulate(
      [&](SmallVector<Value> position) { return toNumber(position[0]); });
}

/// Goes through a vector, as a reshape need not only split or only merge axes.
Value PrimitiveLowering::lower(ReshapeOp) {
  auto allAxes = [](int64_t count) {
    return SmallVector<ReassociationIndices>(
        count > 0, llvm::to_vector<2>(llvm::seq(count)));
  };
  RankedTensorType type = typeOf(init);
  // Upstream cannot lower an expansion into several dynamic sizes.
  if (type.getNumDynamicDims() > 1) {
    auto sizes = llvm::map_to_vector(
        llvm::seq(rank), [&](int64_t axis) { return dim(init, axis); });
    return tensor::ReshapeOp::create(b, type, operands[0],
                                     tensor::FromElementsOp::create(b, sizes));
  }
  Value flat = operands[0];
  if (rankOf(flat) == 0)
    flat = tensor::ExpandShapeOp::create(b, type.clone({1}), flat, allAxes(0));
  else if (rankOf(flat) > 1)
    flat = tensor::CollapseShapeOp::create(b, flat, allAxes(rankOf(flat)));
  int64_t length =
      type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic;
  flat = b.createOrFold<tensor::CastOp>(type.clone({length}), flat);
  if (rank == 0)
    return tensor::CollapseShapeOp::create(b, type, flat, allAxes(0));
  if (rank == 1)
    return flat;
  return tensor::ExpandShapeOp::create(
      b, type, flat, allAxes(rank), tensor::getMixedSizes(b, b.getLoc(), init));
}

Value PrimitiveLowering::lower(BroadcastOp) {
  ArrayRef<int64_t> source = typeOf(operands[0]).getShape();
  SmallVector<AffineExpr> position;
  for (auto [axis, size] : llvm::enumerate(source))
    position.push_back(size == 1
                           ? b.getAffineConstantExpr(0)
                           : b.getAffineDimExpr(rank - source.size() + axis));
  return generic(
      operands[0], init,
      {AffineMap::get(rank, 0, position, b.getContext()), identity()},
      [](ValueRange elements) { return elements[0]; });
}

Value PrimitiveLowering::lower(TransposeOp op) {
  AffineMap order =
      AffineMap::getPermutationMap(op.getPermutation(), b.getContext());
  return generic(operands[0], init, {inversePermutation(order), identity()},
                 [](ValueRange elements) { return elements[0]; });
}

Value PrimitiveLowering::lower(SliceOp op) {
  int64_t axis = op.getAxis();
  if (op.getStep() < 0)
    return tabulate([&](SmallVector<Value> position) {
      Value moved =
          arith::MulIOp::create(b, position[axis], index(op.getStep()));
      position[axis] = arith::AddIOp::create(b, operands[1], moved);
      return read(operands[0], position);
    });
  SmallVector<OpFoldResult> offsets(rank, b.getIndexAttr(0)),
      steps(rank, b.getIndexAttr(1));
  offsets[axis] = getAsOpFoldResult(operands[1]);
  steps[axis] = b.getIndexAttr(op.getStep());
  return tensor::ExtractSliceOp::create(
      b, typeOf(init), operands[0], offsets,
      tensor::getMixedSizes(b, b.getLoc(), init), steps);
}

Value PrimitiveLowering::lower(InsertOp op) {
  SmallVector<OpFoldResult> offsets(rank, b.getIndexAttr(0)),
      steps(rank, b.getIndexAttr(1));
  offsets[op.getAxis()] = getAsOpFoldResult(operands[2]);
  return tensor::InsertSliceOp::create(
      b, operands[1], operands[0], offsets,
      tensor::getMixedSizes(b, b.getLoc(), operands[1]), steps);
}

Value PrimitiveLowering::lower(ConcatOp op) {
  SmallVector<OpFoldResult> offsets(rank, b.getIndexAttr(0)),
      steps(rank, b.getIndexAttr(1));
  Value result = init, start = index(0);
  for (Value part : operands) {
    offsets[op.getAxis()] = getAsOpFoldResult(start);
    result = tensor::InsertSliceOp::create(
        b, part, result, offsets, tensor::getMixedSizes(b, b.getLoc(), part),
        steps);
    start = b.createOrFold<arith::AddIOp>(start, dim(part, op.getAxis()));
  }
  return result;
}

Value PrimitiveLowering::lower(GatherOp op) {
  int64_t axis = op.getAxis(), indexRank = rankOf(operands[1]);
  return tabulate([&](SmallVector<Value> place) {
    ArrayRef<Value> position = place;
    SmallVector<Value> source(position.take_front(axis));
    for (Value indices : operands.drop_front())
      source.push_back(wrapIndex(read(indices, position.slice(axis, indexRank)),
                                 source.size()));
    llvm::append_range(source, position.drop_front(axis + indexRank));
    return read(operands[0], source);
  });
}

Value PrimitiveLowering::lower(ScatterOp op) {
  Value updates = operands.back();
  int64_t indexRank = rankOf(operands[1]);
  return loop(
      updates, copyInput(),
      [&](SmallVector<Value> place, Value result) -> Value {
        ArrayRef<Value> position = place;
        SmallVector<Value> target;
        for (Value indices : operands.drop_front().drop_back())
          target.push_back(wrapIndex(
              read(indices, position.take_front(indexRank)), target.size()));
        llvm::append_range(target, position.drop_front(indexRank));
        Value element = read(updates, position);
        if (std::optional<Combiner> combiner = op.getCombiner())
          element =
              combine(*combiner, elementOf(op), read(result, target), element);
        return tensor::InsertOp::create(b, element, result, target);
      });
}

/// Finds each element as the best of those that rank after the one before it.
Value PrimitiveLowering::lower(TopKOp op) {
  Type element = elementOf(op.getInput()), i1 = b.getI1Type();
  auto compare = [&](arith::CmpIPredicate predicate, Value lhs,
                     Value rhs) -> Value {
    return arith::CmpIOp::create(b, predicate, lhs, rhs);
  };
  auto isSmaller = [&](Value x, Value y) -> Value {
    Value xIsNumber = emitScalar(b, ScalarKind::Eq, element, i1, {x, x});
    Value isAtLeast = emitScalar(b, ScalarKind::Le, element, i1, {y, x});
    return compare(arith::CmpIPredicate::ugt, xIsNumber, isAtLeast);
  };
  return loop(
      init, init, [&](SmallVector<Value> position, Value result) -> Value {
        auto at = [&](Value tensor, Value column) {
          SmallVector<Value> place = position;
          place.back() = column;
          return read(tensor, place);
        };
        auto ranksBefore = [&](Value i, Value j) -> Value {
          Value x = at(operands[0], i), y = at(operands[0], j);
          if (!op.getSmallest())
            std::swap(x, y);
          Value wins = isSmaller(x, y), loses = isSmaller(y, x);
          Value isEarlier = compare(arith::CmpIPredicate::slt, i, j);
          return arith::OrIOp::create(
              b, wins, compare(arith::CmpIPredicate::ugt, isEarlier, loses));
        };
        Value zero = index(0), one = index(1), none = index(-1);
        Value isFirst =
            compare(arith::CmpIPredicate::eq, position.back(), zero);
        Value before = arith::MaxSIOp::create(
            b, arith::SubIOp::create(b, position.back(), one), zero);
        Value previous = arith::SelectOp::create(b, isFirst, zero,
                                                 toIndex(at(result, before)));
        auto search = scf::ForOp::create(
            b, zero, dim(operands[0], rank - 1), one, none,
            [&](OpBuilder &, Location, Value next, ValueRange best) {
              Value isLeft =
                  arith::OrIOp::create(b, isFirst, ranksBefore(previous, next));
              Value isOnly = compare(arith::CmpIPredicate::eq, best[0], none);
              Value beats =
                  ranksBefore(next, arith::MaxSIOp::create(b, best[0], zero));
              Value takes = arith::AndIOp::create(
                  b, isLeft, arith::OrIOp::create(b, isOnly, beats));
              scf::YieldOp::create(
                  b, Value(arith::SelectOp::create(b, takes, next, best[0])));
            });
        return tensor::InsertOp::create(b, toNumber(search.getResult(0)),
                                        result, position);
      });
}

Value PrimitiveLowering::lower(ReduceOp op) {
  SmallVector<AffineExpr> position(identity().getResults());
  for (int64_t axis : op.getAxes())
    position[axis] = b.getAffineConstantExpr(0);
  Value start =
      fill(emitConstant(b, getIdentityAttr(op.getCombiner(), elementOf(op))));
  return generic(
      operands[0], start,
      {identity(), AffineMap::get(rank, 0, position, b.getContext())},
      [&](ValueRange elements) {
        Value total =
            combine(op.getCombiner(), elementOf(op), elements[1], elements[0]);
        // The order of a sum is free, which lets it be vectorised.
        if (auto add = total.getDefiningOp<arith::AddFOp>())
          add.setFastmath(arith::FastMathFlags::reassoc);
        return total;
      });
}

Value PrimitiveLowering::lower(ScanOp op) {
  auto accumulate = [&](SmallVector<Value> position, Value result) -> Value {
    SmallVector<Value> before = position;
    before.back() = arith::SubIOp::create(b, position.back(), index(1));
    Value sum = read(result, before);
    sum = combine(op.getCombiner(), elementOf(op), sum, read(result, position));
    return tensor::InsertOp::create(b, sum, result, position);
  };
  return loop(init, copyInput(), accumulate, /*lastAxisFrom=*/1);
}

Value PrimitiveLowering::lower(MatmulOp op) {
  // The loops are the batch, the row, the sum and the column.
  AffineMap loops = b.getMultiDimIdentityMap(rank + 1);
  Type element = elementOf(op);
  Value zero = fill(emitConstant(b, getNumberAttr(element, 0)));
  return generic(operands, zero,
                 {loops.dropResult(rank), loops.dropResult(rank - 2),
                  loops.dropResult(rank - 1)},
                 [&](ValueRange elements) {
                   Value term = combine(Combiner::Mul, element, elements[0],
                                        elements[1]);
                   return combine(Combiner::Add, element, elements[2], term);
                 });
}

Value weft::lowerPrimitive(ImplicitLocOpBuilder &b, SizedOp op,
                           ValueRange operands, Value init) {
  if (llvm::is_contained(typeOf(init).getShape(), 0))
    return init;
  PrimitiveLowering lowering(b, operands, init);
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case<ElementwiseOp, FromSizeOp, IotaOp, ReshapeOp, BroadcastOp,
            TransposeOp, SliceOp, InsertOp, ConcatOp, GatherOp, ScatterOp,
            TopKOp, ReduceOp, ScanOp, MatmulOp>(
          [&](auto primitive) { return lowering.lower(primitive); })
      .DefaultUnreachable("not a primitive that computes");
}
