//===- Resize.cpp - Interpolation, one axis at a time ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Vision transformers resize their position embeddings with it.
//
//===----------------------------------------------------------------------===//

#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;
using Kind = ScalarKind;

namespace {
class Resizer {
public:
  explicit Resizer(Node &node)
      : node(node), b(node.b), f32(b.getBuilder().getF32Type()) {}

  /// `scale` is an f32 scalar.
  Value resize(Value x, int64_t axis, const SizeExpr &length, Value scale);
  Value real(const SizeExpr &size) { return b.cast(b.fromSize(size), f32); }

  /// Under `tf_crop_and_resize`, the f32 shares of the next axis at which the
  /// region starts and ends.
  Value regionStart, regionEnd;
  /// Where the result lies within the input, or null if it all does.
  Value isInside;

private:
  Value plus(Value x, double amount) { return b.add(x, b.scalar(f32, amount)); }
  Value locate(const SizeExpr &from, const SizeExpr &to, Value scale);
  Value findNearest(Value place, Value scale);
  Value filter(Value x, int64_t axis, Value place, Value scale);

  Node &node;
  TensorBuilder &b;
  Type f32;
};
} // namespace

/// Returns where in the input each position of the output lies.
Value Resizer::locate(const SizeExpr &from, const SizeExpr &to, Value scale) {
  StringRef mode =
      node.getString("coordinate_transformation_mode",
                     node.opset < 11 ? "asymmetric" : "half_pixel");
  Value place = b.cast(b.iota(to), f32);
  if (mode == "asymmetric")
    return b.div(place, scale);
  if (regionStart) {
    Value span = b.mul(b.sub(regionEnd, regionStart), real(from - 1));
    place = b.select(b.lt(b.fromSize(1), b.fromSize(to)),
                     b.div(b.mul(place, span), real(maxOf(to - 1, 1))),
                     b.scale(span, 0.5));
    return b.add(place, b.mul(regionStart, real(from - 1)));
  }
  if (mode == "align_corners") {
    place = b.mul(place, real(from - 1));
    return b.div(place, real(maxOf(to - 1, 1)));
  }
  if (mode == "half_pixel_symmetric") {
    Value cut = b.div(real(to), b.mul(scale, real(from)));
    Value offset = b.mul(b.scale(real(from), 0.5), plus(b.neg(cut), 1));
    return b.add(offset, plus(b.div(plus(place, 0.5), scale), -0.5));
  }
  node.require(mode == "half_pixel" || mode == "pytorch_half_pixel",
               "the coordinate transformation '" + mode + "' is not supported");
  place = plus(b.div(plus(place, 0.5), scale), -0.5);
  return mode == "half_pixel" ? place : b.mul(place, real(isLess(1, to)));
}

Value Resizer::findNearest(Value place, Value scale) {
  // ONNX left this open, and ONNX Runtime rounds up where it shrinks.
  if (node.opset < 11) {
    Value shrinks = b.lt(scale, b.scalar(f32, 1)),
          above = b.neg(b.map(Kind::Floor, b.neg(place)));
    return b.select(shrinks, above, b.map(Kind::Floor, place));
  }
  StringRef mode = node.getString("nearest_mode", "round_prefer_floor");
  if (mode.starts_with("round"))
    place = plus(place, mode == "round_prefer_ceil" ? 0.5 : -0.5);
  if (mode == "floor" || mode == "round_prefer_ceil")
    return b.map(Kind::Floor, place);
  return b.neg(b.map(Kind::Floor, b.neg(place)));
}

Value weft::weighCubic(TensorBuilder &b, Value distance, double a,
                       bool isNear) {
  std::array<double, 4> near = {a + 2, -a - 3, 0, 1};
  std::array<double, 4> far = {a, -5 * a, 8 * a, -4 * a};
  Value weight;
  for (double coefficient : isNear ? near : far)
    weight = weight ? b.shift(b.mul(weight, distance), coefficient)
                    : b.scalarLike(distance, coefficient);
  return weight;
}

/// Interpolates with weights that are normalised: those of a kernel that widens
/// as the axis shrinks, or that leaves out what lies outside it.
Value Resizer::filter(Value x, int64_t axis, Value place, Value scale) {
  bool isCubic = node.getString("mode", "") == "cubic";
  SizeExpr from = b.size(x, axis), to = b.size(place, 0), reach = 1 + isCubic;
  Value one = b.scalar(f32, 1), zero = b.scalar(f32, 0);
  if (node.getInt("antialias", 0))
    reach = reach * (floorDiv(from, maxOf(to, 1)) + 1);
  else
    scale = one;

  place = b.unsqueeze(place, 1);
  Value taps = b.add(b.map(Kind::Floor, place),
                     b.sub(b.cast(b.iota(2 * reach), f32), real(reach - 1)));
  Value distance =
      b.mul(b.map(Kind::Abs, b.sub(taps, place)), b.min(scale, one));
  Value weights = b.max(b.sub(one, distance), zero);
  if (double a = node.getFloat("cubic_coeff_a", -0.75); isCubic)
    weights = b.select(
        b.le(distance, one), weighCubic(b, distance, a, /*isNear=*/true),
        b.select(b.lt(distance, b.scalar(f32, 2)),
                 weighCubic(b, distance, a, /*isNear=*/false), zero));
  Value inside = b.clamp(taps, zero, real(from - 1));
  if (node.getInt("exclude_outside", 0))
    weights = b.select(b.eq(inside, taps), weights, zero);
  weights = b.div(weights, b.reduce(Combiner::Add, weights, 1));

  Shape shape = b.shape(weights);
  shape.append(rankOf(x) - axis - 1, 1);
  Value terms = b.mul(b.gather(x, node.toIndices(inside), axis),
                      b.reshape(b.cast(weights, elementOf(x)), shape));
  return b.squeeze(b.reduce(Combiner::Add, terms, axis + 1), axis + 1);
}

Value Resizer::resize(Value x, int64_t axis, const SizeExpr &length,
                      Value scale) {
  SizeExpr from = b.size(x, axis);
  Value place = locate(from, length, scale);
  if (regionStart)
    isInside = b.both(isInside, b.layAlong(b.both(b.le(real(0), place),
                                                  b.le(place, real(from - 1))),
                                           axis, rankOf(x)));
  auto sample = [&](Value whole) {
    Value index = b.max(node.toIndices(whole), b.fromSize(0));
    return b.gather(x, b.min(index, b.fromSize(from - 1)), axis);
  };
  StringRef mode = node.getString("mode", "nearest");
  if (mode == "nearest")
    return sample(findNearest(place, scale));

  if (node.getInt("antialias", 0) || node.getInt("exclude_outside", 0))
    return filter(x, axis, place, scale);
  bool isCubic = mode == "cubic";
  Shape column(rankOf(x) - axis, 1);
  column[0] = length;
  Value below = b.map(Kind::Floor, place), sum;
  for (int tap = isCubic ? -1 : 0; tap <= (isCubic ? 2 : 1); ++tap) {
    Value neighbour = plus(below, tap);
    Value distance = b.map(Kind::Abs, b.sub(place, neighbour));
    Value weight =
        isCubic ? weighCubic(b, distance, node.getFloat("cubic_coeff_a", -0.75),
                             tap == 0 || tap == 1)
                : plus(b.neg(distance), 1);
    weight = b.reshape(b.cast(weight, elementOf(x)), column);
    Value term = b.mul(sample(neighbour), weight);
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

static LogicalResult importResize(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  Type type = elementOf(x);
  node.ignore({"coordinate_transformation_mode", "cubic_coeff_a",
               "extrapolation_value", "nearest_mode", "antialias",
               "exclude_outside"});
  StringRef policy = node.getString("keep_aspect_ratio_policy", "stretch");
  bool interpolates = node.getString("mode", "nearest") != "nearest";
  node.require(!interpolates || isa<FloatType>(type),
               "only floats can be interpolated");
  SmallVector<int64_t> axes = node.wrapAxes(
      node.getInts("axes", llvm::to_vector(llvm::seq(rankOf(x)))), rankOf(x));
  Value scales = node.input(node.opset < 11 ? 1 : 2);
  Shape lengths = node.input(3) ? node.toSizes(node.input(3)) : Shape();
  node.require(
      lengths.size() == axes.size() ||
          (lengths.empty() && scales &&
           typeOf(scales).getShape() == ArrayRef<int64_t>(llvm::size(axes))),
      "it needs a size or a scale for each axis");
  if (node.hasFailed())
    return failure();

  Resizer resizer(node);
  x = interpolates ? b.widen(x) : x;
  bool crops = node.getString("coordinate_transformation_mode", "") ==
                   "tf_crop_and_resize" &&
               node.input(1) && !lengths.empty();
  Value region =
      crops ? b.reshape(b.cast(node.input(1), b.getBuilder().getF32Type()),
                        {2, llvm::size(axes)})
            : Value();
  Value sharedScale;
  for (auto [axis, length] : llvm::zip(axes, lengths)) {
    if (policy == "stretch")
      break;
    Value own = b.div(resizer.real(length), resizer.real(b.size(x, axis)));
    sharedScale = !sharedScale             ? own
                  : policy == "not_larger" ? b.min(sharedScale, own)
                                           : b.max(sharedScale, own);
  }
  for (auto [i, axis] : llvm::enumerate(axes)) {
    SizeExpr from = b.size(x, axis), to;
    Value scale, source = resizer.real(from);
    if (crops) {
      Value bounds = b.slice(region, 1, i, 1);
      resizer.regionStart = node.toScalar(b.slice(bounds, 0, 0, 1));
      resizer.regionEnd = node.toScalar(b.slice(bounds, 0, 1, 1));
    }
    if (sharedScale) {
      scale = sharedScale;
      to = node.toSizes(node.toIndices(b.shift(b.mul(source, scale), 0.5)))
               .front();
    } else if (lengths.empty()) {
      scale = node.toScalar(b.slice(scales, 0, i, 1));
      const KnownTensor *known = node.evaluate(scale);
      double factor = known ? known->getNumber(0) : 0.5;
      if (!node.require(factor > 0, "its scales must be positive"))
        return failure();
      if (factor == 1)
        continue;
      to = factor == std::floor(factor) && std::abs(factor) < INT32_MAX
               ? from * static_cast<int64_t>(factor)
               : node.toSizes(node.toIndices(b.mul(source, scale))).front();
    } else {
      to = lengths[i];
      if (b.areEqual(from, to) && !crops)
        continue;
      scale = b.div(resizer.real(to), source);
    }
    b.assumeNonNegative(to, "a size must not be negative");
    x = resizer.resize(x, axis, to, scale);
  }
  if (resizer.isInside)
    x = b.select(resizer.isInside, x,
                 b.scalarLike(x, node.getFloat("extrapolation_value", 0)));
  return node.give(b.cast(x, type));
}

void weft::addResizeRules(ImportRules &rules) {
  for (StringRef name : {"Resize", "Upsample"})
    rules[name] = {1, 1, importResize};
}
