//===- Indexing.cpp - Gathers and scatters --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;

static LogicalResult importGather(Node &node) {
  int64_t axis = node.getAxis(0);
  return node.give(
      node.b.gather(node.input(0), node.toIndices(node.input(1)), axis));
}

/// Returns an index for every axis: `along` on `axis`, and elsewhere the
/// element's own position.
static SmallVector<Value> indexAllAxes(Node &node, Value along, int64_t axis) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(along);
  SmallVector<Value> indices;
  for (int64_t i = 0, rank = shape.size(); i < rank; ++i)
    indices.push_back(i == axis
                          ? node.toIndices(along)
                          : b.broadcast(b.iotaAlong(shape[i], i, rank), shape));
  return indices;
}

static bool checkElementIndices(Node &node) {
  return node.require(rankOf(node.input(1)) == rankOf(node.input(0)),
                      "its indices must have the rank of its data");
}

static LogicalResult importGatherElements(Node &node) {
  int64_t axis = node.getAxis(0);
  if (!checkElementIndices(node))
    return failure();
  return node.give(
      node.b.gather(node.input(0), indexAllAxes(node, node.input(1), axis), 0));
}

/// Takes apart a tensor whose last axis holds coordinates, after `batch` axes
/// that the data shares.
static SmallVector<Value> splitCoordinates(Node &node, int64_t batch) {
  TensorBuilder &b = node.b;
  Value coordinates = node.toIndices(node.input(1));
  int64_t last = rankOf(coordinates) - 1;
  int64_t depth = last < 0 ? -1 : typeOf(coordinates).getDimSize(last);
  if (!node.require(batch >= 0 && batch <= last && depth >= 1 &&
                        batch + depth <= rankOf(node.input(0)),
                    "the last axis of its indices must have a fixed size, from "
                    "1 to the rank of its data"))
    return {};
  SmallVector<Value> indices;
  for (int64_t i = 0; i < batch; ++i)
    indices.push_back(b.iotaAlong(b.size(coordinates, i), i, last));
  for (int64_t i = 0; i < depth; ++i)
    indices.push_back(b.squeeze(b.slice(coordinates, last, i, 1), last));
  return indices;
}

static LogicalResult importGatherND(Node &node) {
  SmallVector<Value> indices =
      splitCoordinates(node, node.getInt("batch_dims", 0));
  if (node.hasFailed())
    return failure();
  return node.give(node.b.gather(node.input(0), indices, 0));
}

static LogicalResult giveScatter(Node &node, ArrayRef<Value> indices) {
  StringRef reduction = node.getString("reduction", "none");
  if (elementOf(node.input(0)).isInteger(1) && reduction == "add")
    reduction = "max";
  CombinerAttr combiner;
  if (std::optional<Combiner> known =
          symbolizeCombiner(reduction == "mean" ? "add" : reduction))
    combiner = CombinerAttr::get(node.b.getLoc().getContext(), *known);
  node.require(combiner || reduction == "none",
               "the reduction '" + reduction + "' is unknown");
  if (node.hasFailed())
    return failure();
  TensorBuilder &b = node.b;
  auto scatter = [&](Value input, Value updates) {
    return b.create<ScatterOp>(elementOf(input), input, indices, updates,
                               combiner);
  };
  if (reduction == "mul")
    node.widenInputs();
  if (reduction != "mean")
    return node.give(node.narrow(scatter(node.input(0), node.input(2))));
  Type f64 = b.getBuilder().getF64Type(), element = elementOf(node.input(0));
  Value x = b.cast(node.input(0), f64), one = b.scalarLike(x, 1);
  Value sums = scatter(x, b.cast(node.input(2), f64));
  Value ones = b.broadcast(one, b.shape(x));
  Value counts = scatter(ones, b.broadcast(one, b.shape(node.input(2))));
  Value means = b.div(sums, counts);
  return node.give(b.cast(
      element.isInteger() ? b.map(ScalarKind::Floor, means) : means, element));
}

static LogicalResult importReverseSequence(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  int64_t batch = node.getInt("batch_axis", 1),
          time = node.getInt("time_axis", 0);
  if (!llvm::isUInt<1>(batch) || time != 1 - batch)
    return node.fail("its batch and time must be the first two axes");
  Value indices[] = {b.iotaAlong(b.size(x, 0), 0, 2),
                     b.iotaAlong(b.size(x, 1), 1, 2)};
  Value lengths = b.layAlong(node.toIndices(node.input(1)), batch, 2);
  Value mirrored = b.shift(b.sub(lengths, indices[time]), -1);
  indices[time] =
      b.select(b.lt(indices[time], lengths), mirrored, indices[time]);
  return node.give(b.gather(x, indices, 0));
}

static LogicalResult importScatterElements(Node &node) {
  int64_t axis = node.getAxis(0);
  if (!checkElementIndices(node))
    return failure();
  return giveScatter(node, indexAllAxes(node, node.input(1), axis));
}

static LogicalResult importTensorScatter(Node &node) {
  TensorBuilder &b = node.b;
  Value cache = node.input(0), update = node.input(1);
  int64_t axis = node.getAxis(-2), rank = rankOf(cache);
  StringRef mode = node.getString("mode", "linear");
  node.require(mode == "linear" || mode == "circular",
               "the mode '" + mode + "' is unknown");
  node.require(
      axis > 0 && rankOf(update) == rank,
      "it needs an update of the cache's rank, along an axis after the batch");
  if (node.hasFailed())
    return failure();
  Shape shape = b.shape(update);
  shape.truncate(axis + 1);
  SmallVector<Value> indices;
  for (auto [i, size] : llvm::enumerate(shape))
    indices.push_back(b.iotaAlong(size, i, axis + 1));
  if (node.input(2))
    indices.back() =
        b.add(indices.back(), b.reshape(node.toIndices(node.input(2)),
                                        joinShapes(shape[0], Shape(axis, 1))));
  if (mode == "circular")
    indices.back() = b.map(ScalarKind::Rem,
                           {indices.back(), b.fromSize(b.size(cache, axis))});
  for (Value &index : indices)
    index = b.broadcast(index, shape);
  return node.give(b.create<ScatterOp>(elementOf(cache), cache, indices, update,
                                       CombinerAttr()));
}

/// Returns the flat positions of the elements of `flags` that are 1, in order.
/// `--weft-fuse-moe` knows this form.
static Value findTrue(Node &node, Value flags) {
  TensorBuilder &b = node.b;
  Type i64 = b.getBuilder().getI64Type();
  SizeExpr length = product(b.shape(flags));
  flags = b.reshape(flags, length);
  Value ones = b.cast(flags, i64);
  SizeExpr count =
      maxOf(node.toSizes(b.reduce(Combiner::Add, ones, 0)).front(), 0);
  // Each true element goes to its rank among them, and the others to place 0.
  Value ranks = b.mul(b.create<ScanOp>(i64, Combiner::Add, ones), ones);
  Value blank = b.broadcast(b.fromSize(0), count + 1);
  Value places =
      b.create<ScatterOp>(i64, blank, ranks, b.iota(length), CombinerAttr());
  return b.slice(places, 0, 1, count);
}

static LogicalResult importNonZero(Node &node) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(node.input(0));
  Value flags = b.cast(node.input(0), b.getBuilder().getI1Type());
  Value rest = b.unsqueeze(findTrue(node, flags), 0);
  SmallVector<Value> coordinates(shape.size());
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    Value size = b.fromSize(maxOf(shape[axis], 1));
    coordinates[axis] = b.map(ScalarKind::Rem, {rest, size});
    rest = b.div(rest, size);
  }
  coordinates[0] = rest;
  return node.give(b.concat(coordinates, 0));
}

static LogicalResult importCompress(Node &node) {
  TensorBuilder &b = node.b;
  Value input = node.input(0);
  int64_t axis = node.getAxis(0);
  if (!node.findAttribute("axis"))
    input = b.reshape(input, product(b.shape(input)));
  return node.give(b.gather(input, findTrue(node, node.input(1)), axis));
}

void weft::addIndexingRules(ImportRules &rules) {
  rules["Compress"] = {2, 1, importCompress};
  rules["Gather"] = {2, 1, importGather};
  rules["GatherElements"] = {2, 1, importGatherElements};
  rules["GatherND"] = {2, 1, importGatherND};
  rules["NonZero"] = {1, 1, importNonZero};
  rules["ReverseSequence"] = {2, 2, importReverseSequence};
  rules["Scatter"] = {3, 1, importScatterElements};
  rules["ScatterElements"] = {3, 1, importScatterElements};
  rules["TensorScatter"] = {2, 2, importTensorScatter};
  rules["ScatterND"] = {3, 1, [](Node &node) {
                          return giveScatter(node, splitCoordinates(node, 0));
                        }};
}
