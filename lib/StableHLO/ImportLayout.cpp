//===- ImportLayout.cpp - Rules for data and its arrangement --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Source.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;

static Value importConstant(Source &s) {
  TensorBuilder &b = s.b;
  RankedTensorType type = s.getType();
  auto load = [&](DenseResourceElementsAttr weight) -> Value {
    return WeightOp::create(b.getBuilder(), b.getLoc(), type, weight);
  };
  if (auto weight =
          dyn_cast_if_present<DenseResourceElementsAttr>(s.get("value"));
      weight && weight.getType() == type)
    return load(weight);
  auto value = dyn_cast_if_present<DenseIntOrFPElementsAttr>(s.get("value"));
  if (!value || value.getType() != type)
    return nullptr;
  if (value.isSplat() && value.size() > 1)
    return b.broadcast(
        b.constant(value.resizeSplat(type.clone(ArrayRef<int64_t>()))),
        s.getStaticShape());
  if (value.size() <= (isa<FloatType>(type.getElementType())
                           ? largestInlineFloats
                           : largestInlineIntegers))
    return b.constant(value);
  // The context keeps the elements, except that it packs booleans.
  ArrayRef<char> raw = value.getRawData();
  MappedFile bytes =
      type.getElementType().isInteger(1)
          ? llvm::MemoryBuffer::getMemBufferCopy(getDenseBytes(value))
          : llvm::MemoryBuffer::getMemBuffer({raw.data(), raw.size()}, "",
                                             /*RequiresNullTerminator=*/false);
  return load(makeWeightAttr(type, "constant", bytes->getBuffer(), bytes));
}

/// A dynamic op has its result's shape as its last operand.
static Shape getResultShape(Source &s) {
  return s.op->getName().stripDialect().starts_with("dynamic_")
             ? s.getSizes(s.inputs.back(), s.getType().getRank())
             : s.getStaticShape();
}

static Value importIota(Source &s) {
  Shape shape = getResultShape(s);
  int64_t axis = s.getAxis("iota_dimension", shape.size());
  if (s.lacks())
    return nullptr;
  return s.b.broadcast(
      s.b.cast(s.b.iotaAlong(shape[axis], axis, shape.size()), s.getElement()),
      shape);
}

static Value importReshape(Source &s) {
  Shape shape = getResultShape(s);
  return s.lacks() ? nullptr : s.b.reshape(s.inputs[0], shape);
}

static Value importBroadcast(Source &s) {
  TensorBuilder &b = s.b;
  Shape shape = getResultShape(s), sizes = b.shape(s.inputs[0]),
        spread(shape.size(), 1);
  Axes places = s.getAxes("broadcast_dimensions", shape.size());
  if (s.lacks(places.size() == sizes.size()))
    return nullptr;
  for (auto [place, size] : llvm::zip_equal(places, sizes))
    spread[place] = size;
  Axes order = llvm::to_vector(llvm::seq<int64_t>(places.size()));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return places[lhs] < places[rhs];
  });
  // Weft's broadcast adds leading axes itself.
  int64_t first = places.empty() ? shape.size() : places[order.front()];
  return b.broadcast(b.reshape(b.transpose(s.inputs[0], order),
                               ArrayRef(spread).drop_front(first)),
                     shape);
}

static Value importTranspose(Source &s) {
  Axes order = s.getAxes("permutation", rankOf(s.inputs[0]));
  return s.lacks(llvm::size(order) == rankOf(s.inputs[0]))
             ? nullptr
             : s.b.transpose(s.inputs[0], order);
}

static Value importConcatenate(Source &s) {
  int64_t rank = s.getType().getRank(), axis = s.getAxis("dimension", rank);
  bool areAlike = llvm::all_of(s.inputs, [&](Value part) {
    return rankOf(part) == rank && elementOf(part) == s.getElement();
  });
  return s.lacks(areAlike) ? nullptr : s.b.concat(s.inputs, axis);
}

static Value importReverse(Source &s) {
  Value result = s.inputs[0];
  Axes axes = s.getAxes("dimensions", rankOf(result));
  if (s.lacks())
    return nullptr;
  for (int64_t axis : axes) {
    SizeExpr length = s.b.size(result, axis);
    result = s.b.slice(result, axis, length - 1, length, -1);
  }
  return result;
}

/// Returns the operand numbered `operand` if there is one, and else the
/// attribute, with an entry for each axis of the first operand.
static Shape getPerAxis(Source &s, size_t operand, StringRef attribute) {
  size_t rank = rankOf(s.inputs[0]);
  return operand < s.inputs.size() ? s.getSizes(s.inputs[operand], rank)
                                   : llvm::to_vector_of<SizeExpr, 4>(s.getInts(
                                         attribute, rank, std::nullopt));
}

/// Where data gives the starts, the lengths need not depend on it.
static Shape getLimits(Source &s, Shape starts) {
  auto sum = s.inputs.size() > 2 ? s.inputs[2].getDefiningOp<AddOp>() : nullptr;
  if (!sum || sum.getLhs() != s.inputs[1])
    return getPerAxis(s, 2, "limit_indices");
  for (auto [start, length] :
       llvm::zip(starts, s.getSizes(sum.getRhs(), starts.size())))
    start = start + length;
  return starts;
}

static Value importSlice(Source &s) {
  TensorBuilder &b = s.b;
  Shape starts = getPerAxis(s, 1, "start_indices"),
        limits = getLimits(s, starts), steps = getPerAxis(s, 3, "strides");
  if (s.lacks(llvm::all_of(
          steps, [](const SizeExpr &step) { return step.getConstant() > 0; })))
    return nullptr;
  Value result = s.inputs[0];
  for (auto [axis, start, limit, step] :
       llvm::enumerate(starts, limits, steps)) {
    // Weft's slice must lie within its input.
    for (const SizeExpr &gap :
         {start, limit - start, b.size(result, axis) - limit})
      b.assumeNonNegative(gap, "a slice must lie within its input");
    result =
        b.slice(result, axis, start, floorDiv(limit - start + step - 1, step),
                *step.getConstant());
  }
  return result;
}

/// Returns the scalar operands from `first` on, moved so that `sizes` fit.
static Shape getClampedStarts(Source &s, size_t first,
                              ArrayRef<SizeExpr> sizes) {
  Shape whole = s.b.shape(s.inputs[0]), starts;
  if (s.lacks(s.inputs.size() == first + whole.size() &&
              sizes.size() == whole.size()))
    return {};
  for (auto [start, length, size] :
       llvm::zip_equal(llvm::drop_begin(s.inputs, first), whole, sizes)) {
    s.b.assumeNonNegative(length - size, "a slice must fit into its input");
    starts.push_back(
        s.b.areEqual(length, size)
            ? 0
            : maxOf(minOf(s.getSizes(start, 1)[0], length - size), 0));
  }
  return starts;
}

static Value importDynamicSlice(Source &s) {
  Shape sizes = getPerAxis(s, SIZE_MAX, "slice_sizes"),
        starts = getClampedStarts(s, 1, sizes);
  if (s.lacks())
    return nullptr;
  Value result = s.inputs[0];
  for (auto [axis, start, size] : llvm::enumerate(starts, sizes))
    result = s.b.slice(result, axis, start, size);
  return result;
}

static Value insertFrom(TensorBuilder &b, Value whole, Value part,
                        ArrayRef<SizeExpr> starts, int64_t axis) {
  if (axis == rankOf(whole))
    return part;
  SizeExpr size = b.size(part, axis);
  part = insertFrom(b, b.slice(whole, axis, starts[axis], size), part, starts,
                    axis + 1);
  return b.areEqual(size, b.size(whole, axis))
             ? part
             : b.insert(whole, part, axis, starts[axis]);
}

static Value importUpdateSlice(Source &s) {
  Shape starts = getClampedStarts(s, 2, s.b.shape(s.inputs[1]));
  return s.lacks(elementOf(s.inputs[0]) == elementOf(s.inputs[1]))
             ? nullptr
             : insertFrom(s.b, s.inputs[0], s.inputs[1], starts, 0);
}

Value hlo::pad(TensorBuilder &b, Value input, Value fill, int64_t axis,
               const SizeExpr &low, const SizeExpr &high, int64_t interior) {
  auto repeat = [&](Value like, int64_t along, const SizeExpr &count) {
    Shape shape = b.shape(like);
    shape[along] = count;
    return b.broadcast(fill, shape);
  };
  if (interior > 0) {
    Shape shape = b.shape(input);
    shape[axis] = shape[axis] * (interior + 1);
    input = b.unsqueeze(input, axis + 1);
    input = b.reshape(
        b.concat({input, repeat(input, axis + 1, interior)}, axis + 1), shape);
    input = b.slice(input, axis, 0, maxOf(shape[axis] - interior, 0));
  }
  SizeExpr length = b.size(input, axis) + low + high;
  b.assumeNonNegative(length, "padding must not remove more than there is");
  input = b.concat({repeat(input, axis, maxOf(low, 0)), input,
                    repeat(input, axis, maxOf(high, 0))},
                   axis);
  return b.slice(input, axis, maxOf(-low, 0), length);
}

static Value importPad(Source &s) {
  Shape lows = getPerAxis(s, 2, "edge_padding_low"),
        highs = getPerAxis(s, 3, "edge_padding_high"),
        gaps = getPerAxis(s, 4, "interior_padding");
  Value result = s.inputs[0], fill = s.inputs[1];
  if (s.lacks(rankOf(fill) == 0 && elementOf(fill) == elementOf(result) &&
              llvm::all_of(gaps, [](const SizeExpr &gap) {
                return gap.getConstant() >= 0;
              })))
    return nullptr;
  for (auto [axis, low, high, gap] : llvm::enumerate(lows, highs, gaps))
    result = pad(s.b, result, fill, axis, low, high, *gap.getConstant());
  return result;
}

static Value importSize(Source &s) {
  int64_t axis = s.getAxis("dimension", rankOf(s.inputs[0]));
  return s.lacks() ? nullptr
                   : s.b.cast(s.b.fromSize(s.b.size(s.inputs[0], axis)),
                              s.getElement());
}

void hlo::addLayoutRules(Rules &rules) {
  rules["broadcast_in_dim"] = {1, importBroadcast};
  rules["concatenate"] = {1, importConcatenate};
  rules["constant"] = {0, importConstant};
  rules["dynamic_broadcast_in_dim"] = {2, importBroadcast};
  rules["dynamic_iota"] = {1, importIota};
  rules["dynamic_pad"] = {5, importPad};
  rules["dynamic_reshape"] = {2, importReshape};
  rules["dynamic_slice"] = {1, importDynamicSlice};
  rules["dynamic_update_slice"] = {2, importUpdateSlice};
  rules["get_dimension_size"] = {1, importSize};
  rules["iota"] = {0, importIota};
  rules["pad"] = {2, importPad};
  rules["real_dynamic_slice"] = {4, importSlice};
  rules["reshape"] = {1, importReshape};
  rules["reverse"] = {1, importReverse};
  rules["slice"] = {1, importSlice};
  rules["transpose"] = {1, importTranspose};
}
