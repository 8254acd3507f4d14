//===- Axes.cpp - Axes that are given as tensors --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Axes.h"

using namespace mlir;
using namespace mlir::weft;

bool weft::isComputed(Node &node, unsigned index) {
  Value list = node.input(index);
  if (!list || !typeOf(list).hasStaticShape() ||
      typeOf(list).getNumElements() == 0)
    return false;
  const KnownTensor *known = node.evaluate(list);
  return !known || !known->isConstant();
}

Value weft::listSizes(TensorBuilder &b, ArrayRef<SizeExpr> sizes) {
  SmallVector<Value> parts = {b.indices({})};
  for (const SizeExpr &size : sizes)
    parts.push_back(size.getConstant() ? b.indices(*size.getConstant())
                                       : b.unsqueeze(b.fromSize(size), 0));
  return b.concat(parts, 0);
}

static Shape readSizes(Node &node, Value list) {
  return llvm::map_to_vector<4>(
      node.toSizes(list), [](const SizeExpr &size) { return maxOf(size, 0); });
}

ComputedAxes::ComputedAxes(Node &node, Value given, int64_t rank)
    : node(node), b(node.b), rank(rank), count(typeOf(given).getNumElements()) {
  node.require(count >= 0 && count <= rank,
               "it names more axes than there are");
  axes = b.gather(b.iota(rank), node.toIndices(b.flatten(given)), 0);
  Value hits = node.toIndices(b.eq(b.unsqueeze(axes, 1), b.iota(rank)));
  hits = b.flatten(b.reduce(Combiner::Max, hits, 0));
  b.assumeEqual(b.toSize(node.toScalar(b.reduce(Combiner::Add, hits, 0))),
                count, "no axis may be given twice");
  isNamed = b.cast(hits, b.getBuilder().getI1Type());
}

Value ComputedAxes::spread(Value values, Value defaults) {
  return b.create<ScatterOp>(elementOf(defaults), b.broadcast(defaults, {rank}),
                             axes, node.toIndices(b.flatten(values)),
                             CombinerAttr());
}

Shape ComputedAxes::drop(ArrayRef<SizeExpr> shape) {
  if (count >= rank)
    return {};
  Value kept = b.topK(node.toIndices(isNamed), rank - count, /*smallest=*/true);
  return readSizes(node, b.gather(listSizes(b, shape), kept, 0));
}

Shape ComputedAxes::insert(ArrayRef<SizeExpr> shape) {
  Value isKept = node.toIndices(b.negate(isNamed));
  Value places = b.create<ScanOp>(elementOf(isKept), Combiner::Add, isKept);
  return readSizes(node, b.gather(listSizes(b, joinShapes({1}, shape)),
                                  b.mul(places, isKept), 0));
}

Shape ComputedAxes::separate(ArrayRef<SizeExpr> shape) {
  Value sizes = b.unsqueeze(listSizes(b, shape), 1), one = b.fromSize(1);
  Value flags = b.unsqueeze(isNamed, 1);
  return readSizes(
      node,
      b.concat({b.select(flags, one, sizes), b.select(flags, sizes, one)}, 1));
}

AxisCut weft::readAxis(Node &node, Value x, unsigned index, int64_t fallback) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(x);
  int64_t rank = shape.size();
  if (!isComputed(node, index)) {
    Shape given = node.input(index) ? node.toSizes(node.input(index))
                                    : Shape{node.getInt("axis", fallback)};
    node.require(given.size() == 1, "it needs one axis");
    int64_t axis =
        node.wrapAxis(given.empty() ? 0 : given[0].getConstantTerm(), rank);
    return {axis, product(ArrayRef(shape).take_front(axis)), shape[axis],
            product(ArrayRef(shape).drop_front(axis + 1))};
  }
  Shape choices;
  for (int64_t axis = 0; axis < rank; ++axis)
    choices.append({axis, product(ArrayRef(shape).take_front(axis)),
                    shape[axis],
                    product(ArrayRef(shape).drop_front(axis + 1))});
  Shape chosen = readSizes(
      node, b.gather(b.reshape(listSizes(b, choices), {rank, 4}),
                     node.toIndices(node.toScalar(node.input(index))), 0));
  return {chosen[0], chosen[1], chosen[2], chosen[3]};
}
