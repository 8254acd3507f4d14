//===- Noise.cpp - Numbers that are hashes of their places ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/ShapeChecks.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;

/// The finaliser of MurmurHash3, by Austin Appleby.
static Value scramble(TensorBuilder &b, Value bits) {
  auto fold = [&](int shift) {
    bits = b.map(ScalarKind::Xor,
                 {bits, b.div(bits, b.scalarLike(bits, 1 << shift))});
  };
  fold(16);
  bits = b.scale(bits, 0x85ebca6b);
  fold(13);
  bits = b.scale(bits, 0xc2b2ae35);
  fold(16);
  return bits;
}

Value weft::drawUniform(TensorBuilder &b, ArrayRef<SizeExpr> shape,
                        ArrayRef<Value> keys) {
  Type word = b.getBuilder().getIntegerType(32, /*isSigned=*/false);
  Value key = b.cast(keys.front(), word);
  for (Value part : keys.drop_front())
    key = b.add(scramble(b, key), b.cast(part, word));
  Value places = scramble(b, b.cast(b.iota(product(shape)), word));
  Value bits = scramble(b, b.add(places, scramble(b, key)));
  bits = b.div(bits, b.scalar(word, 1 << 8));
  return b.reshape(b.scale(b.cast(bits, b.getBuilder().getF32Type()), 0x1p-24),
                   shape);
}

FailureOr<Shape> NoiseOp::inferShape(ShapeQuery &query) {
  return query.getShape(getLike());
}

SmallVector<Value> NoiseOp::decompose(TensorBuilder &b) {
  return {drawUniform(
      b, b.shape(getLike()),
      {b.fromSize(getSeed() >> 32), b.fromSize(getSeed() & UINT32_MAX)})};
}

SmallVector<Value> NoiseOp::simplifyForTraining(TensorBuilder &b) {
  return decompose(b);
}
