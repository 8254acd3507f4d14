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

static LogicalResult importConv(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0), filter = node.input(1);
  if (rankOf(filter) != rankOf(x))
    return node.fail("its filter must have the rank of its input");
  FailureOr<Sliding> sliding =
      readSliding(node, typeOf(filter).getShape().drop_front(2));
  if (failed(sliding))
    return failure();
  x = padSpatially(b, x, *sliding, b.scalarLike(x, 0));
  Value result = b.create<ConvOp>(elementOf(x), x, filter, sliding->strides,
                                  sliding->dilations, node.getInt("group", 1));
  if (Value bias = node.input(2); bias && !node.hasFailed()) {
    Shape channels(rankOf(x) - 1, 1);
    channels[0] = b.size(result, 1);
    result = b.add(result, b.reshape(bias, channels));
  }
  return node.give(result);
}

static LogicalResult importPool(Node &node, Combiner combiner) {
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
      tensor = b.windows(tensor, axis, taps, stride, dilation);
      tensor = b.squeeze(b.reduce(combiner, tensor, axis + 1), axis + 1);
    }
    return tensor;
  };
  if (combiner == Combiner::Max)
    return node.give(pool(x, getIdentity(x)));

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
  rules["Conv"] = {2, 3, importConv};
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
