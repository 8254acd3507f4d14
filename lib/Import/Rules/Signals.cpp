//===- Signals.cpp - Fourier transforms -----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// They are products with a table of angles, which suits the short frames of
// speech models.
//
//===----------------------------------------------------------------------===//

#include "../Axes.h"
#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

/// `signal` ends in [samples, 1 or 2] and the result in [bins, 2]. There may be
/// fewer samples than `length`.
static Value transform(TensorBuilder &b, Value signal, const SizeExpr &length,
                       const SizeExpr &bins, bool isInverse) {
  int64_t last = rankOf(signal) - 1;
  Type f64 = b.getBuilder().getF64Type();
  SizeExpr samples = minOf(b.size(signal, last - 1), length);
  Value x = b.swapAxes(b.cast(b.slice(signal, last - 1, 0, samples), f64),
                       last - 1, last);
  Value turns = b.mul(b.iotaAlong(samples, 0, 2), b.iota(bins));
  Value count = b.cast(b.fromSize(length), f64);
  turns = b.div(
      b.cast(b.map(ScalarKind::Rem, {turns, b.fromSize(length)}), f64), count);
  Value angles = b.scale(turns, (isInverse ? 2 : -2) * llvm::numbers::pi);
  Value cosines = b.matmul(x, b.map(ScalarKind::Cos, angles));
  Value sines = b.matmul(x, b.map(ScalarKind::Sin, angles));
  auto part = [&](Value both, int64_t index) {
    return b.slice(both, last - 1, index, 1);
  };
  Value real = part(cosines, 0), imaginary = part(sines, 0);
  if (b.size(signal, last) == 2) {
    real = b.sub(real, part(sines, 1));
    imaginary = b.add(imaginary, part(cosines, 1));
  }
  Value result =
      b.swapAxes(b.concat({real, imaginary}, last - 1), last - 1, last);
  return b.cast(isInverse ? b.div(result, count) : result, elementOf(signal));
}

static bool checkSignal(Node &node, Value signal) {
  return node.require(
      llvm::is_contained({1, 2}, typeOf(signal).getShape().back()),
      "the last axis of its signal must have size 1 or 2");
}

static SizeExpr readLength(Node &node, unsigned index,
                           const SizeExpr &fallback) {
  Shape given = node.input(index) ? node.toSizes(node.input(index)) : Shape();
  return given.empty() ? fallback : maxOf(given[0], 1);
}

static LogicalResult importDFT(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  int64_t last = rankOf(x) - 1;
  bool isInverse = node.getInt("inverse", 0),
       isHalf = node.getInt("onesided", 0);
  node.require(!isInverse || !isHalf, "a one-sided inverse is not supported");
  Shape shape = b.shape(x);
  AxisCut cut = readAxis(node, x, 2, node.opset < 20 ? 1 : -2);
  if (!checkSignal(node, x) || node.hasFailed())
    return failure();
  SizeExpr length = readLength(node, 1, cut.length);
  SizeExpr bins = isHalf ? floorDiv(length, 2) + 1 : length;
  x = b.reshape(x, {cut.before, cut.length, floorDiv(cut.after, shape[last]),
                    shape[last]});
  x = b.swapAxes(transform(b, b.swapAxes(x, 1, 2), length, bins, isInverse), 1,
                 2);
  for (auto [axis, size] : llvm::enumerate(shape))
    size = choose(isEqual(cut.axis, axis), bins, size);
  shape[last] = 2;
  return node.give(b.reshape(x, shape));
}

static LogicalResult importSTFT(Node &node) {
  TensorBuilder &b = node.b;
  node.widenInputs();
  Value x = node.input(0), window = node.input(2);
  // PyTorch leaves out the last axis of a real signal.
  x = rankOf(x) == 2 ? b.unsqueeze(x, 2) : x;
  if (!checkSignal(node, x) ||
      !node.require(window || node.input(3), "it needs a window or a length"))
    return failure();
  SizeExpr step = readLength(node, 1, 1);
  SizeExpr length = window ? product(b.shape(window)) : readLength(node, 3, 1);
  SizeExpr frames = maxOf(floorDiv(b.size(x, 1) - length, step) + 1, 0);
  Value starts = b.mul(b.iotaAlong(frames, 0, 2), b.fromSize(step));
  x = b.gather(x, b.add(starts, b.iota(length)), 1);
  x = window ? b.mul(x, b.layAlong(window, 0, 2)) : x;
  SizeExpr bins = node.getInt("onesided", 1) ? floorDiv(length, 2) + 1 : length;
  return node.give(node.narrow(transform(b, x, length, bins, false)));
}

void weft::addSignalRules(ImportRules &rules) {
  rules["DFT"] = {1, 2, importDFT};
  rules["STFT"] = {2, 2, importSTFT};
}
