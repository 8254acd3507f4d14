//===- GridSample.cpp - Sampling at given places --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

namespace {
/// A position along one axis, and its share in the sample.
struct Tap {
  Value index, weight;
};
} // namespace

static Value reflect(TensorBuilder &b, Value place, Value lowest, Value span) {
  Value distance = b.map(Kind::Abs, b.sub(place, lowest));
  distance = b.map(Kind::Rem, {distance, b.scale(span, 2)});
  distance = b.sub(span, b.map(Kind::Abs, b.sub(distance, span)));
  // An axis of one position has no span.
  return b.add(lowest, b.select(b.eq(distance, distance), distance, span));
}

/// `place` goes from -1 to 1 over an axis of `length`.
static SmallVector<Tap> findTaps(Node &node, Value place,
                                 const SizeExpr &length) {
  TensorBuilder &b = node.b;
  StringRef mode = node.getString("mode", "linear");
  StringRef padding = node.getString("padding_mode", "zeros");
  node.require(
      llvm::is_contained({"nearest", "linear", "bilinear", "cubic", "bicubic"},
                         mode) &&
          llvm::is_contained({"zeros", "border", "reflection"}, padding),
      "its mode or its padding mode is unknown");
  bool alignsCorners = node.getInt("align_corners", 0);
  Value zero = b.scalarLike(place, 0);
  Value last = b.cast(b.fromSize(length - 1), elementOf(place));
  Value span = alignsCorners ? last : b.shift(last, 1);
  Value lowest = b.scalarLike(place, alignsCorners ? 0 : -0.5);
  place = b.add(b.mul(b.scale(b.shift(place, 1), 0.5), span), lowest);

  bool isCubic = mode.ends_with("cubic"), isNearest = mode == "nearest";
  Value below = b.map(isNearest ? Kind::Round : Kind::Floor, place);
  SmallVector<Tap> taps;
  for (int offset = -isCubic; offset <= isCubic + !isNearest; ++offset) {
    Value whole = b.shift(below, offset);
    Value distance = b.map(Kind::Abs, b.sub(place, whole));
    Value weight =
        isNearest ? b.scalarLike(place, 1)
        : isCubic ? weighCubic(b, distance, -0.75, offset == 0 || offset == 1)
                  : b.shift(b.neg(distance), 1);
    Value inside = b.clamp(
        padding == "reflection" ? reflect(b, whole, lowest, span) : whole, zero,
        last);
    if (padding == "zeros")
      weight = b.select(b.eq(inside, whole), weight, zero);
    taps.push_back(
        {node.toIndices(b.select(b.eq(inside, inside), inside, zero)), weight});
  }
  return taps;
}

/// Sums over the taps of the axes that `indices` does not cover yet.
static Value sample(TensorBuilder &b, Value x, ArrayRef<SmallVector<Tap>> taps,
                    SmallVector<Value> indices) {
  if (taps.empty())
    return b.gather(x, indices, 0);
  Value sum;
  indices.emplace_back();
  for (const Tap &tap : taps.front()) {
    indices.back() = tap.index;
    Value term = b.mul(sample(b, x, taps.drop_front(), indices), tap.weight);
    // A place outside the image gives 0, even beside an infinite pixel.
    Value zero = b.scalarLike(term, 0);
    term = b.select(b.eq(tap.weight, zero), zero, term);
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

static LogicalResult importGridSample(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0), grid = b.widen(node.input(1));
  int64_t rank = rankOf(x), spatial = rank - 2;
  if (rankOf(grid) != rank || spatial > 3 || !isa<FloatType>(elementOf(grid)))
    return node.fail("it needs a grid of floats, of the input's rank, up to 5");
  if (!elementOf(x).isF32() && getByteWidth(elementOf(x)) >= 4)
    grid = b.cast(grid, b.getBuilder().getF64Type());
  b.assumeEqual(b.size(grid, rank - 1), spatial,
                "its grid needs a coordinate for each spatial axis");
  SmallVector<SmallVector<Tap>> taps;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    Value place =
        b.squeeze(b.slice(grid, rank - 1, spatial - 1 - axis, 1), rank - 1);
    taps.push_back(findTaps(node, b.unsqueeze(place, 1), b.size(x, axis + 2)));
  }
  Value result = sample(
      b, b.cast(x, elementOf(grid)), taps,
      {b.iotaAlong(b.size(x, 0), 0, rank), b.iotaAlong(b.size(x, 1), 1, rank)});
  return node.give(b.cast(result, elementOf(x)));
}

void weft::addGridSampleRules(ImportRules &rules) {
  rules["GridSample"] = {2, 3, importGridSample};
}
