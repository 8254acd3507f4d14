//===- Loops.cpp - Loops of any form --------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Loops.h"
#include "Axes.h"
#include "GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
class LoopBuilder {
public:
  LoopBuilder(Node &node, const LoopSource &source)
      : node(node), b(node.b), builder(b.getBuilder()), source(source) {}

  /// Returns no tensors if the loop needs the other form.
  FailureOr<SmallVector<Value>> buildCounted();
  FailureOr<SmallVector<Value>> buildGeneral();

private:
  FailureOr<Turn> importTurn(const SizeExpr &turn, ValueRange carried);
  scf::WhileOp startWhile(ArrayRef<Value> state);
  Value getFlag(Value goesOn, Value turn);

  Node &node;
  TensorBuilder &b;
  OpBuilder &builder;
  const LoopSource &source;
};
} // namespace

/// Makes dynamic each size of `type` that `other` does not share.
static RankedTensorType relax(RankedTensorType type, RankedTensorType other) {
  SmallVector<int64_t> dims(type.getShape());
  for (auto [size, next] : llvm::zip_equal(dims, other.getShape()))
    size = size == next ? size : ShapedType::kDynamic;
  return type.clone(dims);
}

FailureOr<Turn> LoopBuilder::importTurn(const SizeExpr &turn,
                                        ValueRange carried) {
  FailureOr<Turn> result = source.body(turn, carried);
  node.importer.forgetEvaluations();
  if (failed(result))
    return failure();
  for (auto [next, before] : llvm::zip_equal(result->carried, carried))
    if (rankOf(next) != rankOf(before) || elementOf(next) != elementOf(before))
      return node.fail("what it carries must keep its rank and element type");
  return result;
}

FailureOr<SmallVector<Value>> LoopBuilder::buildCounted() {
  SmallVector<Value> state = source.initial;
  size_t carried = state.size();
  // The first attempt shows what the body collects.
  while (true) {
    Operation *loop = nullptr;
    bool hasFailed = false, fits = true;
    SmallVector<std::pair<Type, Shape>> missing;
    auto body = [&](const SizeExpr &index, const SizeExpr &, ValueRange now) {
      loop = builder.getInsertionBlock()->getParentOp();
      FailureOr<Turn> turn = importTurn(index, now.take_front(carried));
      if ((hasFailed = failed(turn)))
        return SmallVector<Value>(now);
      fits = !turn->goesOn;
      for (auto [next, before] : llvm::zip(turn->carried, now))
        fits &= b.areSameShape(b.shape(next), b.shape(before));
      auto isLocal = [&](const SizeExpr::Atom &atom) {
        return atom.value &&
               loop->isAncestor(
                   Value(atom.value).getParentBlock()->getParentOp());
      };
      for (auto [i, part] : llvm::enumerate(turn->collected)) {
        Shape shape = b.shape(part);
        for (const SizeExpr &size : shape)
          fits &= !size.anyAtom(isLocal);
        if (now.size() == carried)
          missing.emplace_back(elementOf(part), shape);
        else
          turn->carried.push_back(
              b.insert(now[carried + i], b.unsqueeze(part, 0), 0, index));
      }
      return fits ? turn->carried : SmallVector<Value>(now);
    };
    SmallVector<Value> results = b.forEachSlice(*source.turns, 1, state, body);
    if (hasFailed)
      return failure();
    if (fits && missing.empty())
      return results;
    node.importer.discard(loop);
    if (!fits)
      return SmallVector<Value>();
    for (const auto &[element, shape] : missing)
      state.push_back(b.broadcast(b.scalar(element, 0),
                                  joinShapes(maxOf(*source.turns, 0), shape)));
  }
}

Value LoopBuilder::getFlag(Value goesOn, Value turn) {
  goesOn = b.both(goesOn, source.turns ? b.lt(turn, b.fromSize(*source.turns))
                                       : Value());
  return goesOn ? node.toIndices(goesOn) : b.fromSize(1);
}

/// The loop goes on while the first of `state` is not 0. Its body is empty.
scf::WhileOp LoopBuilder::startWhile(ArrayRef<Value> state) {
  auto loop = scf::WhileOp::create(builder, b.getLoc(), TypeRange(state), state,
                                   nullptr, nullptr);
  builder.setInsertionPointToEnd(loop.getBeforeBody());
  Value flag = b.materialize(b.toSize(loop.getBeforeArguments()[0]));
  scf::ConditionOp::create(builder, b.getLoc(),
                           arith::CmpIOp::create(builder, b.getLoc(),
                                                 arith::CmpIPredicate::ne, flag,
                                                 b.materialize(0)),
                           loop.getBeforeArguments());
  builder.setInsertionPointToEnd(loop.getAfterBody());
  return loop;
}

/// The state is a flag, the turn, what is carried, and for each collected
/// tensor all its elements so far and its sizes.
FailureOr<SmallVector<Value>> LoopBuilder::buildGeneral() {
  constexpr size_t firstCarried = 2;
  SmallVector<Value> state = {getFlag(source.starts, b.fromSize(0)),
                              b.fromSize(0)};
  state.append(source.initial);
  size_t firstCollected = state.size();
  while (true) {
    scf::WhileOp loop = startWhile(state);
    ValueRange now = loop.getAfterArguments();
    FailureOr<Turn> turn =
        importTurn(maxOf(b.toSize(now[1]), 0),
                   now.slice(firstCarried, source.initial.size()));
    if (failed(turn))
      return failure();
    Value count = b.shift(now[1], 1);
    SmallVector<Value> next = {getFlag(turn->goesOn, count), count};
    next.append(turn->carried);
    bool isSettled = now.size() > firstCollected || turn->collected.empty();
    for (size_t i = 0; isSettled && i < turn->collected.size(); ++i) {
      Value part = turn->collected[i];
      next.push_back(b.concat({now[next.size()], b.flatten(part)}, 0));
      next.push_back(listSizes(b, b.shape(part)));
    }
    SmallVector<Type> types;
    for (auto [value, before] : llvm::zip_equal(next, now)) {
      types.push_back(relax(typeOf(before), typeOf(value)));
      isSettled &= types.back() == before.getType();
      value = b.conform(value, types.back());
    }
    scf::YieldOp::create(builder, b.getLoc(), next);
    builder.setInsertionPointAfter(loop);

    if (isSettled) {
      SmallVector<Value> results(
          loop.getResults().slice(firstCarried, source.initial.size()));
      for (auto [i, part] : llvm::enumerate(turn->collected)) {
        Shape shape = node.toSizes(loop.getResult(firstCollected + 2 * i + 1));
        for (auto [size, dim] : llvm::zip(shape, typeOf(part).getShape()))
          size = ShapedType::isStatic(dim) ? dim : maxOf(size, 0);
        results.push_back(b.reshape(
            loop.getResult(firstCollected + 2 * i),
            joinShapes(maxOf(b.toSize(loop.getResult(1)), 0), shape)));
      }
      return results;
    }
    node.importer.discard(loop);
    for (auto [value, type] : llvm::zip_equal(state, types))
      value = b.conform(value, type);
    for (size_t i = 0;
         now.size() == firstCollected && i < turn->collected.size(); ++i) {
      RankedTensorType part = typeOf(turn->collected[i]);
      Value nothing = b.broadcast(b.scalar(part.getElementType(), 0), {0});
      state.push_back(b.conform(nothing, part.clone({ShapedType::kDynamic})));
      state.push_back(b.indices(SmallVector<int64_t>(part.getRank(), 0)));
    }
  }
}

FailureOr<SmallVector<Value>> weft::buildLoop(Node &node,
                                              const LoopSource &source) {
  LoopBuilder builder(node, source);
  if (source.turns && !source.starts)
    if (FailureOr<SmallVector<Value>> results = builder.buildCounted();
        failed(results) || !results->empty())
      return results;
  return builder.buildGeneral();
}
