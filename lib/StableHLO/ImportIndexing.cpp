//===- ImportIndexing.cpp - Rules for gather and scatter ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Source.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;

namespace {
/// What the dimension numbers of both ops say. Each entry of a batch addresses
/// a window of the operand.
struct Addressing {
  /// `fields` name the window's axes, the dropped axes, the operand's and the
  /// indices' batching axes, and the map of the indices.
  Addressing(Source &s, StringRef attribute, std::array<StringRef, 5> fields,
             int64_t windowedRank);

  /// Returns where the windows start along an axis of the operand, in the shape
  /// of the batch, or null if all start at 0.
  Value getStarts(TensorBuilder &b, int64_t axis) const;

  Value indices;
  int64_t vectorAxis;
  Shape batch;
  /// The axes of the result or the updates that run through a window.
  Axes windowAxes;
  /// Axes of the operand. Those that are `kept` are the window's.
  Axes dropped, batching, indexed, kept;
  Axes batchingOfIndices;
};
} // namespace

Addressing::Addressing(Source &s, StringRef attribute,
                       std::array<StringRef, 5> fields, int64_t windowedRank)
    : indices(s.inputs[1]) {
  auto read = [&](StringRef field, int64_t rank) {
    return s.getAxes((attribute + "." + field).str(), rank);
  };
  int64_t rank = rankOf(s.inputs[0]);
  windowAxes = read(fields[0], windowedRank);
  dropped = read(fields[1], rank);
  batching = read(fields[2], rank);
  batchingOfIndices = read(fields[3], rankOf(indices));
  indexed = read(fields[4], rank);
  // The printer leaves out a 0.
  Axes vector = read("index_vector_dim", rankOf(indices) + 1);
  vectorAxis = vector.empty() ? 0 : vector.front();
  kept = getOtherAxes(rank, dropped, batching);
  if (s.lacks(elementOf(indices).isInteger() &&
              kept.size() == windowAxes.size() && llvm::is_sorted(windowAxes) &&
              batching.size() == batchingOfIndices.size() &&
              !llvm::is_contained(batchingOfIndices, vectorAxis)))
    return;
  if (vectorAxis == rankOf(indices))
    indices = s.b.unsqueeze(indices, vectorAxis);
  batch = s.b.shape(indices);
  s.lacks(batch[vectorAxis] == llvm::size(indexed));
  batch.erase(batch.begin() + vectorAxis);
  s.lacks(llvm::size(batch) + llvm::size(kept) == windowedRank);
}

Value Addressing::getStarts(TensorBuilder &b, int64_t axis) const {
  if (const int64_t *found = llvm::find(indexed, axis); found != indexed.end())
    return b.cast(
        b.squeeze(b.slice(indices, vectorAxis, found - indexed.begin(), 1),
                  vectorAxis),
        b.getBuilder().getI64Type());
  const int64_t *found = llvm::find(batching, axis);
  if (found == batching.end())
    return nullptr;
  int64_t own = batchingOfIndices[found - batching.begin()];
  own -= own > vectorAxis;
  return b.broadcast(b.iotaAlong(batch[own], own, batch.size()), batch);
}

/// Returns the batch's axes of the result or the updates, and then the
/// window's.
static Axes getBatchFirst(const Addressing &a) {
  Axes order = getOtherAxes(a.batch.size() + a.kept.size(), a.windowAxes);
  order.append(a.windowAxes);
  return order;
}

static Value importGather(Source &s) {
  TensorBuilder &b = s.b;
  Value input = s.inputs[0];
  int64_t rank = rankOf(input);
  Addressing a(s, "dimension_numbers",
               {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                "start_indices_batching_dims", "start_index_map"},
               s.getType().getRank());
  Shape sizes = s.inputs.size() > 2 ? s.getSizes(s.inputs[2], rank)
                                    : llvm::to_vector_of<SizeExpr, 4>(s.getInts(
                                          "slice_sizes", rank, std::nullopt));
  if (s.lacks())
    return nullptr;

  // An axis that has starts gets an index. Its part of a window joins the
  // batch.
  Axes addressed, wide, plain;
  SmallVector<Value> indices;
  for (int64_t axis : llvm::seq(rank)) {
    SizeExpr room = b.size(input, axis) - sizes[axis];
    b.assumeNonNegative(room, "a slice must fit into its input");
    bool isKept = llvm::is_contained(a.kept, axis);
    Value starts =
        isKept && b.areEqual(room, 0) ? Value() : a.getStarts(b, axis);
    if (!starts) {
      input = b.slice(input, axis, 0, sizes[axis]);
      plain.push_back(axis);
      continue;
    }
    addressed.push_back(axis);
    indices.push_back(llvm::is_contained(a.indexed, axis)
                          ? b.clamp(starts, b.fromSize(0), b.fromSize(room))
                          : starts);
    if (isKept)
      wide.push_back(axis);
  }
  Shape ones(wide.size(), 1), shape = a.batch;
  for (auto [axis, index] : llvm::zip_equal(addressed, indices)) {
    index = b.reshape(index, joinShapes(a.batch, ones));
    if (const int64_t *found = llvm::find(wide, axis); found != wide.end())
      index = b.add(
          index, b.iotaAlong(sizes[axis], found - wide.begin(), wide.size()));
  }
  input = b.transpose(input,
                      llvm::to_vector(llvm::concat<int64_t>(addressed, plain)));
  Value result = indices.empty()
                     ? b.broadcast(input, joinShapes(a.batch, b.shape(input)))
                     : b.gather(input, indices, 0);

  Axes present = wide;
  llvm::copy_if(plain, std::back_inserter(present),
                [&](int64_t axis) { return llvm::is_contained(a.kept, axis); });
  Axes order = llvm::to_vector(llvm::seq<int64_t>(a.batch.size()));
  for (auto [axis, other] : llvm::zip_equal(a.kept, present)) {
    shape.push_back(sizes[other]);
    order.push_back(a.batch.size() +
                    (llvm::find(present, axis) - present.begin()));
  }
  return b.transpose(
      b.reshape(result, shape),
      applyPermutation(order, invertPermutationVector(getBatchFirst(a))));
}

/// Each update goes to its own element of the flat operand. Those of a window
/// that does not fit go to a spare one.
static Value importScatter(Source &s) {
  TensorBuilder &b = s.b;
  if (s.inputs.size() != 3 || s.op->getNumRegions() != 1 ||
      !s.op->getRegion(0).hasOneBlock())
    return nullptr;
  Value input = s.inputs[0], updates = s.inputs[2];
  Addressing a(s, "scatter_dimension_numbers",
               {"update_window_dims", "inserted_window_dims",
                "input_batching_dims", "scatter_indices_batching_dims",
                "scatter_dims_to_operand_dims"},
               rankOf(updates));
  Block &body = s.op->getRegion(0).front();
  std::optional<Combiner> combiner = matchCombiner(s.op->getRegion(0));
  bool replaces =
      body.getNumArguments() == 2 && llvm::hasSingleElement(body) &&
      llvm::equal(body.back().getOperands(), body.getArguments().drop_front());
  if (s.lacks((combiner || replaces) && elementOf(input) == elementOf(updates)))
    return nullptr;

  updates = b.transpose(updates, getBatchFirst(a));
  Shape whole = b.shape(input), ones(a.kept.size(), 1);
  Value place = b.fromSize(0), fits;
  for (auto [axis, length] : llvm::enumerate(whole)) {
    int64_t own =
        llvm::find(a.kept, static_cast<int64_t>(axis)) - a.kept.begin();
    SizeExpr size =
        own < llvm::size(a.kept) ? b.size(updates, a.batch.size() + own) : 1;
    place = b.mul(place, b.fromSize(length));
    if (Value starts = a.getStarts(b, axis)) {
      starts = b.reshape(starts, joinShapes(a.batch, ones));
      fits = b.both(fits, b.both(b.le(b.fromSize(0), starts),
                                 b.le(starts, b.fromSize(length - size))));
      place = b.add(place, starts);
    }
    if (own < llvm::size(a.kept))
      place = b.add(place, b.iotaAlong(size, own, a.kept.size()));
  }
  SizeExpr count = product(whole);
  place = b.broadcast(fits ? b.select(fits, place, b.fromSize(count)) : place,
                      b.shape(updates));
  Value flat = pad(b, b.flatten(input), b.scalarLike(input, 0), 0, 0, 1);
  flat = b.create<ScatterOp>(
      elementOf(input), flat, ValueRange(place), updates,
      combiner ? CombinerAttr::get(input.getContext(), *combiner)
               : CombinerAttr());
  return b.reshape(b.slice(flat, 0, 0, count), whole);
}

SmallVector<Value> hlo::importTopK(Source &s, const SizeExpr &count) {
  TensorBuilder &b = s.b;
  if (s.lacks(!s.inputs.empty() && s.op->getNumResults() == 2 &&
              rankOf(s.inputs[0]) > 0))
    return {};
  Value input = s.inputs[0];
  int64_t last = rankOf(input) - 1;
  b.assumeNonNegative(b.size(input, last) - count,
                      "top_k needs at least k elements");
  SmallVector<Value> indices;
  for (int64_t axis : llvm::seq(last))
    indices.push_back(b.iotaAlong(b.size(input, axis), axis, last + 1));
  indices.push_back(b.topK(input, count, /*smallest=*/false));
  return {b.gather(input, indices, 0),
          b.cast(indices.back(), elementOf(s.op->getResult(1)))};
}

void hlo::addIndexingRules(Rules &rules) {
  rules["dynamic_gather"] = {3, importGather};
  rules["gather"] = {2, importGather};
  rules["scatter"] = {3, importScatter};
}
