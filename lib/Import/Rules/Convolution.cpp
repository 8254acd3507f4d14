//===- Convolution.cpp - Convolution and pooling --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// How windows slide over the axes after the batch and the channels.
struct Sliding {
  SmallVector<int64_t> taps, strides, dilations;
  Shape before, after;
};
} // namespace

static FailureOr<Sliding> readSliding(Node &node, ArrayRef<int64_t> taps) {
  Shape shape = node.b.shape(node.input(0));
  size_t spatial = shape.size() - 2;
  SmallVector<int64_t> ones(spatial, 1);
  Sliding sliding{node.getInts("kernel_shape", taps),
                  node.getInts("strides", ones),
                  node.getInts("dilations", ones),
                  {},
                  {}};
  SmallVector<int64_t> pads =
      node.getInts("pads", SmallVector<int64_t>(2 * spatial, 0));
  StringRef automatic = node.getString("auto_pad", "NOTSET");
  for (const auto *list : {&sliding.taps, &sliding.strides, &sliding.dilations})
    node.require(list->size() == spatial &&
                     llvm::all_of(*list,
                                  [](int64_t number) {
                                    return number > 0 && number <= INT32_MAX;
                                  }),
                 "it needs a positive kernel size, stride and dilation for "
                 "each spatial axis");
  node.require(pads.size() == 2 * spatial, "it needs two pads for each axis");
  if (node.hasFailed())
    return failure();

  for (size_t i = 0; i < spatial; ++i) {
    SizeExpr before = pads[i], after = pads[i + spatial];
    if (automatic.starts_with("SAME")) {
      int64_t stride = sliding.strides[i];
      int64_t span = (sliding.taps[i] - 1) * sliding.dilations[i] + 1;
      const SizeExpr &length = shape[i + 2];
      SizeExpr total =
          maxOf(floorDiv(length - 1, stride) * stride + span - length, 0);
      before = floorDiv(total, 2);
      after = total - before;
      if (automatic == "SAME_LOWER")
        std::swap(before, after);
    }
    sliding.before.push_back(before);
    sliding.after.push_back(after);
  }
  return sliding;
}

static Value padSpatially(TensorBuilder &b, Value x, const Sliding &sliding,
                          Value fill) {
  for (size_t i = 0; i < sliding.taps.size(); ++i)
    x = padWith(b, x, i + 2, sliding.before[i], sliding.after[i], fill);
  return x;
}

static Value addBias(Node &node, Value x, Value bias) {
  return bias && !node.hasFailed()
             ? node.b.add(x, node.b.layAlong(bias, 0, rankOf(x) - 1))
             : x;
}

static FailureOr<Sliding> readFilterSliding(Node &node, Value filter) {
  if (rankOf(filter) != rankOf(node.input(0)))
    return node.fail("its filter must have the rank of its input");
  ArrayRef<int64_t> taps = typeOf(filter).getShape().drop_front(2);
  if (ShapedType::isStaticShape(taps) &&
      ArrayRef<int64_t>(node.getInts("kernel_shape", taps)) != taps)
    return node.fail("its kernel_shape differs from its filter's");
  return readSliding(node, taps);
}

Value weft::convolve(Node &node, Value x, Value filter, Value bias) {
  TensorBuilder &b = node.b;
  FailureOr<Sliding> sliding = readFilterSliding(node, filter);
  if (failed(sliding))
    return x;
  x = padSpatially(b, x, *sliding, b.scalarLike(x, 0));
  return addBias(node,
                 b.create<ConvOp>(elementOf(x), x, filter, sliding->strides,
                                  sliding->dilations, node.getInt("group", 1)),
                 bias);
}

/// Returns `x` with `gap` zeros after each position along `axis`.
static Value spreadOut(TensorBuilder &b, Value x, int64_t axis, int64_t gap) {
  Shape shape = b.shape(x);
  shape[axis] = shape[axis] * (gap + 1);
  return b.reshape(padWith(b, b.unsqueeze(x, axis + 1), axis + 1, 0, gap,
                           b.scalarLike(x, 0)),
                   shape);
}

/// The positions of the result that are a stride apart are a convolution of the
/// input with some of the taps. Each such phase is a channel at first.
static LogicalResult importConvTranspose(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0), filter = node.input(1), zero = b.scalarLike(x, 0);
  FailureOr<Sliding> sliding = readFilterSliding(node, filter);
  size_t spatial = rankOf(x) - 2;
  int64_t groups = node.getInt("group", 1);
  SmallVector<int64_t> extra =
      node.getInts("output_padding", SmallVector<int64_t>(spatial, 0));
  SmallVector<int64_t> wanted = node.getInts("output_shape");
  StringRef automatic = node.getString("auto_pad", "NOTSET");
  if (failed(sliding) ||
      !node.require(
          groups > 0 && extra.size() == spatial &&
              (wanted.empty() || wanted.size() >= spatial),
          "it needs groups, and a padding or a size for each spatial axis"))
    return failure();
  Shape given = b.shape(x), matrix = b.shape(filter),
        phased = {groups, floorDiv(matrix[0], groups), matrix[1]}, rounds;
  SmallVector<int64_t> dilations = sliding->dilations;
  for (size_t i = 0; i < spatial; ++i) {
    int64_t axis = i + 2, stride = sliding->strides[i], taps = sliding->taps[i];
    if (stride > 1) {
      filter = spreadOut(b, filter, axis, dilations[i] - 1);
      taps = (taps - 1) * std::exchange(dilations[i], 1) + 1;
    }
    int64_t count = llvm::divideCeilSigned(taps, stride),
            reach = (count - 1) * dilations[i];
    filter = padWith(b, filter, axis, 0, count * stride - b.size(filter, axis),
                     zero);
    x = padWith(b, x, axis, reach, reach, zero);
    phased.append({count, stride});
    rounds.push_back(count);
  }
  if (node.hasFailed())
    return failure();

  // [groups, inputs, outputs, (taps, phases)...] becomes a filter.
  filter = b.reshape(filter, phased);
  SmallVector<int64_t> order = {0, 2}, interleaved = {0, 1};
  for (size_t i = 0; i < spatial; ++i) {
    filter = b.slice(filter, 3 + 2 * i, rounds[i] - 1, rounds[i], -1);
    order.push_back(4 + 2 * i);
    interleaved.append(
        {static_cast<int64_t>(2 + spatial + i), static_cast<int64_t>(2 + i)});
  }
  order.push_back(1);
  for (size_t i = 0; i < spatial; ++i)
    order.push_back(3 + 2 * i);
  Shape phases = llvm::to_vector_of<SizeExpr, 4>(sliding->strides);
  SizeExpr outputs = matrix[1] * groups;
  filter =
      b.reshape(b.transpose(filter, order),
                joinShapes({outputs * product(phases), phased[1]}, rounds));
  x = b.create<ConvOp>(elementOf(x), x, filter,
                       SmallVector<int64_t>(spatial, 1), dilations, groups);
  if (node.hasFailed())
    return failure();

  Shape shape = b.shape(x);
  x = b.transpose(b.reshape(x, joinShapes({shape[0], outputs}, phases,
                                          ArrayRef(shape).drop_front(2))),
                  interleaved);
  shape[1] = outputs;
  for (size_t i = 0; i < spatial; ++i)
    shape[i + 2] = shape[i + 2] * phases[i];
  x = b.reshape(x, shape);
  for (size_t i = 0; i < spatial; ++i) {
    int64_t axis = i + 2, stride = sliding->strides[i];
    SizeExpr before = sliding->before[i], after = sliding->after[i];
    SizeExpr full = (given[axis] - 1) * stride +
                    (sliding->taps[i] - 1) * sliding->dilations[i] + 1 +
                    extra[i];
    if (!wanted.empty() || automatic.starts_with("SAME")) {
      SizeExpr total =
          full - (wanted.empty() ? given[axis] * stride
                                 : wanted[wanted.size() - spatial + i]);
      before = floorDiv(maxOf(total, 0) + (automatic != "SAME_UPPER"), 2);
      after = total - before;
    }
    x = padWith(b, x, axis, -before, full - after - shape[axis], zero);
  }
  return node.give(addBias(node, x, node.input(2)));
}

/// Returns the Lp norm of what `sum` adds up.
static Value getLpNorm(Node &node, function_ref<Value(Value)> sum) {
  TensorBuilder &b = node.b;
  double order = node.getInt("p", 2);
  auto raise = [&](Value x, double power) {
    return b.map(ScalarKind::Pow, {x, b.scalarLike(x, power)});
  };
  Value sizes = b.map(ScalarKind::Abs,
                      b.cast(node.input(0), b.getBuilder().getF64Type()));
  return b.cast(raise(sum(raise(sizes, order)), 1 / order),
                elementOf(node.input(0)));
}

/// A few taps are slices, which fuse into one loop and need no indices.
static Value reduceWindows(TensorBuilder &b, Combiner combiner, Value x,
                           int64_t axis, int64_t taps, int64_t stride,
                           int64_t dilation) {
  constexpr int64_t mostSlices = 4;
  SizeExpr count = countWindows(b.size(x, axis), taps, stride, dilation);
  if (taps > mostSlices || count == 0)
    return b.squeeze(b.reduce(combiner,
                              b.windows(x, axis, taps, stride, dilation),
                              axis + 1),
                     axis + 1);
  Value result = b.slice(x, axis, 0, count, stride);
  // In a tie the second operand gets the gradient, so the first tap does.
  for (int64_t tap : llvm::seq<int64_t>(1, taps))
    result = b.map(getScalarKind(combiner),
                   {b.slice(x, axis, tap * dilation, count, stride), result});
  return result;
}

static LogicalResult importPool(Node &node, Combiner combiner,
                                bool isLp = false) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  node.ignore({"storage_order"});
  bool roundsUp = node.getInt("ceil_mode", 0);
  bool countsPadding = node.getInt("count_include_pad", 0);
  FailureOr<Sliding> sliding = readSliding(node, {});
  if (failed(sliding))
    return failure();

  auto getIdentity = [&](Value like) {
    return b.constant(
        DenseElementsAttr::get(typeOf(like).clone(ArrayRef<int64_t>()),
                               getIdentityAttr(combiner, elementOf(like))));
  };
  Shape shape = b.shape(x);
  auto pool = [&](Value tensor, Value padding) {
    tensor = padSpatially(b, tensor, *sliding, padding);
    for (auto [i, taps, stride, dilation] :
         llvm::enumerate(sliding->taps, sliding->strides, sliding->dilations)) {
      int64_t axis = i + 2;
      if (roundsUp) {
        // A last window may hang over the end, but must start in the input.
        SizeExpr padded = b.size(tensor, axis);
        SizeExpr count =
            minOf(countWindows(padded + (stride - 1), taps, stride, dilation),
                  floorDiv(shape[axis] + sliding->before[i] - 1, stride) + 1);
        SizeExpr needed = (count - 1) * stride + (taps - 1) * dilation + 1;
        tensor =
            padWith(b, tensor, axis, 0, needed - padded, getIdentity(tensor));
      }
      tensor = reduceWindows(b, combiner, tensor, axis, taps, stride, dilation);
    }
    return tensor;
  };
  if (combiner == Combiner::Max)
    return node.give(pool(x, getIdentity(x)));

  if (isLp)
    return node.give(getLpNorm(
        node, [&](Value terms) { return pool(terms, getIdentity(terms)); }));
  Value wide = b.widen(x);
  Value sums = pool(wide, getIdentity(wide));
  Value ones = b.broadcast(b.scalarLike(wide, 1),
                           joinShapes({1, 1}, ArrayRef(shape).drop_front(2)));
  Value counts = pool(ones, b.scalarLike(wide, countsPadding));
  return node.give(b.cast(b.div(sums, counts), elementOf(x)));
}

static SmallVector<int64_t> getSpatialAxes(Value x) {
  return llvm::to_vector(llvm::seq<int64_t>(2, rankOf(x)));
}

void weft::addConvolutionRules(ImportRules &rules) {
  rules["AveragePool"] = {
      1, 3, [](Node &node) { return importPool(node, Combiner::Add); }};
  rules["Conv"] = {2, 3, [](Node &node) {
                     return node.give(convolve(node, node.input(0),
                                               node.input(1), node.input(2)));
                   }};
  rules["ConvTranspose"] = {2, 3, importConvTranspose};
  rules["GlobalLpPool"] = {1, 2, [](Node &node) {
                             return node.give(getLpNorm(node, [&](Value terms) {
                               return node.b.reduce(Combiner::Add, terms,
                                                    getSpatialAxes(terms));
                             }));
                           }};
  rules["LpPool"] = {1, 3, [](Node &node) {
                       return importPool(node, Combiner::Add, /*isLp=*/true);
                     }};
  rules["GlobalAveragePool"] = {1, 2, [](Node &node) {
                                  Value x = node.input(0);
                                  return node.give(
                                      node.b.mean(x, getSpatialAxes(x)));
                                }};
  rules["GlobalMaxPool"] = {
      1, 2, [](Node &node) {
        Value x = node.input(0);
        return node.give(node.b.reduce(Combiner::Max, x, getSpatialAxes(x)));
      }};
  rules["MaxPool"] = {
      1, 3, [](Node &node) { return importPool(node, Combiner::Max); }};
}
