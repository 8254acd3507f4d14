//===- Random.cpp - Operators that draw random numbers --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

/// Each call for one node gives other numbers.
static Value draw(Node &node, ArrayRef<SizeExpr> shape, int64_t call) {
  TensorBuilder &b = node.b;
  // Equal seeds give equal numbers, and no other node has those.
  int64_t seed = node.findAttribute("seed")
                     ? (int64_t(1) << 40) +
                           llvm::bit_cast<uint32_t>(
                               static_cast<float>(node.getFloat("seed", 0)))
                     : node.importer.takeNoiseSeed();
  Type f32 = b.getBuilder().getF32Type();
  return b.create<NoiseOp>(f32, b.broadcast(b.scalar(f32, 0), shape),
                           seed * 2 + call);
}

static LogicalResult importRandom(Node &node, bool isNormal) {
  TensorBuilder &b = node.b;
  Value like = node.input(0);
  Shape shape = like ? b.shape(like)
                     : llvm::to_vector_of<SizeExpr, 4>(node.getInts("shape"));
  Type type = node.getElementType("dtype", like ? elementOf(like)
                                                : b.getBuilder().getF32Type());
  for (const SizeExpr &size : shape)
    b.assumeNonNegative(size, "a size must not be negative");
  if (!node.require(isa<FloatType>(type), "it draws only floats") ||
      node.hasFailed())
    return failure();

  Value x = draw(node, shape, 0);
  double first = node.getFloat(isNormal ? "mean" : "low", 0);
  double spread =
      isNormal ? node.getFloat("scale", 1) : node.getFloat("high", 1) - first;
  if (isNormal) {
    // The transform of Box and Muller.
    Value radius =
        b.map(Kind::Sqrt, b.scale(b.map(Kind::Log, b.shift(b.neg(x), 1)), -2));
    x = b.mul(radius, b.map(Kind::Cos, b.scale(draw(node, shape, 1),
                                               2 * llvm::numbers::pi)));
  }
  return node.give(b.cast(b.shift(b.scale(x, spread), first), type));
}

/// The largest of the logits plus Gumbel's noise is a sample of their softmax.
static LogicalResult importMultinomial(Node &node) {
  TensorBuilder &b = node.b;
  Value logits = b.cast(node.input(0), b.getBuilder().getF32Type());
  int64_t samples = node.getInt("sample_size", 1);
  Type type = node.getElementType("dtype", b.getBuilder().getI32Type());
  if (!node.require(rankOf(logits) == 2 && samples > 0 && type.isInteger(),
                    "it draws one or more integers for each row of a matrix") ||
      node.hasFailed())
    return failure();

  Value x = draw(node, {b.size(logits, 0), samples, b.size(logits, 1)}, 0);
  x = b.max(x, b.scalarLike(x, std::numeric_limits<float>::min()));
  Value scores = b.sub(b.unsqueeze(logits, 1),
                       b.map(Kind::Log, b.neg(b.map(Kind::Log, x))));
  return node.give(
      b.cast(b.squeeze(b.topK(scores, 1, /*smallest=*/false), 2), type));
}

/// Each turn of a loop would get the same numbers.
static bool isOutsideLoops(const Node &node) {
  for (Operation *op = node.b.getBuilder().getInsertionBlock()->getParentOp();
       op; op = op->getParentOp())
    if (isa<scf::ForOp, scf::WhileOp>(op))
      return false;
  return true;
}

void weft::addRandomRules(ImportRules &rules) {
  rules["Multinomial"] = {1, 2, importMultinomial, isOutsideLoops};
  for (bool isNormal : {false, true}) {
    auto build = [=](Node &node) { return importRandom(node, isNormal); };
    std::string name = isNormal ? "RandomNormal" : "RandomUniform";
    rules[name] = {0, 0, build, isOutsideLoops};
    rules[name + "Like"] = {1, 0, build, isOutsideLoops};
  }
}
