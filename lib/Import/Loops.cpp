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
  SmallVector<Value> addCollected(scf::ForOp loop, ArrayRef<Value> parts);
  SmallVector<Value> getFirstState(ArrayRef<Type> types);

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

/// Makes `loop` stack the `parts` that its body gives, and returns its results.
SmallVector<Value> LoopBuilder::addCollected(scf::ForOp loop,
                                             ArrayRef<Value> parts) {
  Block *body = loop.getBody();
  builder.setInsertionPoint(body->getTerminator());
  auto shapes =
      llvm::map_to_vector(parts, [&](Value part) { return b.shape(part); });
  builder.setInsertionPointAfter(loop);
  SmallVector<Value> state(loop.getInits());
  for (auto [part, shape] : llvm::zip_equal(parts, shapes))
    state.push_back(b.broadcast(b.scalar(elementOf(part), 0),
                                joinShapes(maxOf(*source.turns, 0), shape)));
  auto grown = scf::ForOp::create(builder, loop.getLoc(), loop.getLowerBound(),
                                  loop.getUpperBound(), loop.getStep(), state);
  grown->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
  grown.getRegion().takeBody(loop.getRegion());
  node.importer.discard(loop);

  OpBuilder::InsertionGuard guard(builder);
  Operation *yield = body->getTerminator();
  builder.setInsertionPoint(yield);
  for (auto [part, blank] :
       llvm::zip_equal(parts, ArrayRef(state).take_back(parts.size()))) {
    Value stack = body->addArgument(blank.getType(), loop.getLoc());
    yield->insertOperands(yield->getNumOperands(),
                          b.insert(stack, b.unsqueeze(part, 0), 0,
                                   b.size(grown.getInductionVar())));
  }
  return grown.getResults();
}

FailureOr<SmallVector<Value>> LoopBuilder::buildCounted() {
  Operation *loop = nullptr;
  FailureOr<Turn> turn = failure();
  bool fits = true;
  auto body = [&](const SizeExpr &index, const SizeExpr &, ValueRange now) {
    loop = builder.getInsertionBlock()->getParentOp();
    if (failed(turn = importTurn(index, now)))
      return SmallVector<Value>(now);
    fits = !turn->goesOn;
    for (auto [next, before] : llvm::zip(turn->carried, now))
      fits &= b.areSameShape(b.shape(next), b.shape(before));
    auto isLocal = [&](const SizeExpr::Atom &atom) {
      return atom.value &&
             loop->isAncestor(
                 Value(atom.value).getParentBlock()->getParentOp());
    };
    for (Value part : turn->collected)
      for (const SizeExpr &size : b.shape(part))
        fits &= !size.anyAtom(isLocal);
    return fits ? turn->carried : SmallVector<Value>(now);
  };
  SmallVector<Value> results =
      b.forEachSlice(*source.turns, 1, source.initial, body);
  if (failed(turn))
    return failure();
  if (!fits) {
    node.importer.discard(loop);
    return SmallVector<Value>();
  }
  if (!turn->collected.empty())
    results = addCollected(cast<scf::ForOp>(loop), turn->collected);
  for (Value &stack : MutableArrayRef(results).take_back(source.joined)) {
    Shape shape = b.shape(stack);
    stack = b.reshape(
        stack, joinShapes(shape[0] * shape[1], ArrayRef(shape).drop_front(2)));
  }
  return results;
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
/// tensor all its elements so far and its sizes. `types` are what an earlier
/// attempt found it to need, if there was one.
SmallVector<Value> LoopBuilder::getFirstState(ArrayRef<Type> types) {
  SmallVector<Value> state = {getFlag(source.starts, b.fromSize(0)),
                              b.fromSize(0)};
  state.append(source.initial);
  for (auto [value, type] : llvm::zip(state, types))
    if (auto needed = cast<RankedTensorType>(type);
        needed.getRank() == rankOf(value))
      value = b.conform(value, relax(typeOf(value), needed));
  while (state.size() < types.size()) {
    Type elements = types[state.size()], sizes = types[state.size() + 1];
    state.push_back(
        b.conform(b.broadcast(b.scalar(getElementTypeOrSelf(elements), 0), {0}),
                  elements));
    state.push_back(b.indices(
        SmallVector<int64_t>(cast<ShapedType>(sizes).getDimSize(0), 0)));
  }
  return state;
}

FailureOr<SmallVector<Value>> LoopBuilder::buildGeneral() {
  constexpr size_t firstCarried = 2;
  size_t firstCollected = firstCarried + source.initial.size();
  SmallVector<Type> &types = node.importer.getLoopState(node);
  while (true) {
    scf::WhileOp loop = startWhile(getFirstState(types));
    ValueRange now = loop.getAfterArguments();
    FailureOr<Turn> turn =
        importTurn(maxOf(b.toSize(now[1]), 0),
                   now.slice(firstCarried, source.initial.size()));
    if (failed(turn))
      return failure();
    Value count = b.shift(now[1], 1);
    SmallVector<Value> next = {getFlag(turn->goesOn, count), count};
    next.append(turn->carried);
    types.clear();
    for (auto [value, before] : llvm::zip(next, now))
      types.push_back(relax(typeOf(before), typeOf(value)));
    for (Value part : turn->collected)
      types.append({typeOf(part).clone({ShapedType::kDynamic}),
                    typeOf(count).clone({rankOf(part)})});

    bool isSettled = llvm::equal(types, now.getTypes());
    for (size_t i = 0; isSettled && i < turn->collected.size(); ++i) {
      Value part = turn->collected[i];
      next.push_back(b.concat({now[next.size()], b.flatten(part)}, 0));
      next.push_back(listSizes(b, b.shape(part)));
    }
    for (auto [value, type] : llvm::zip(next, types))
      value = b.conform(value, type);
    scf::YieldOp::create(builder, b.getLoc(), next);
    builder.setInsertionPointAfter(loop);
    if (isSettled) {
      SmallVector<Value> results(
          loop.getResults().slice(firstCarried, source.initial.size()));
      for (auto [i, part] : llvm::enumerate(turn->collected)) {
        Shape shape = node.toSizes(loop.getResult(firstCollected + 2 * i + 1));
        for (auto [size, dim] : llvm::zip(shape, typeOf(part).getShape()))
          size = ShapedType::isStatic(dim) ? dim : maxOf(size, 0);
        Value elements = loop.getResult(firstCollected + 2 * i);
        if (i + source.joined < turn->collected.size())
          shape.insert(shape.begin(), maxOf(b.toSize(loop.getResult(1)), 0));
        else
          shape[0] = floorDiv(b.size(elements, 0),
                              product(ArrayRef(shape).drop_front()));
        results.push_back(b.reshape(elements, shape));
      }
      return results;
    }
    node.importer.discard(loop);
  }
}

FailureOr<SmallVector<Value>> weft::buildLoop(Node &node,
                                              const LoopSource &source) {
  LoopBuilder builder(node, source);
  if (source.turns && !source.starts &&
      node.importer.getLoopState(node).empty())
    if (FailureOr<SmallVector<Value>> results = builder.buildCounted();
        failed(results) || !results->empty())
      return results;
  return builder.buildGeneral();
}
