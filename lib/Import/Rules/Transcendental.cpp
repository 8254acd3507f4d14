//===- Transcendental.cpp - Functions too rare for an op ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;
using Kind = ScalarKind;

static Value plus(TensorBuilder &b, Value x, double amount) {
  return b.add(x, b.scalarLike(x, amount));
}

Value weft::buildLog1p(TensorBuilder &b, Value x) {
  // The second term restores what the sum has rounded off.
  Value rounded = plus(b, x, 1);
  Value logarithm = b.map(Kind::Log, rounded);
  return b.add(logarithm, b.div(b.sub(x, plus(b, rounded, -1)), rounded));
}

/// Returns x where it is so small that a function of slope 1 at 0 equals it,
/// and `general` elsewhere, whose formula would cancel there.
static Value unlessTiny(TensorBuilder &b, Value x, Value general) {
  Value isTiny = b.lt(b.map(Kind::Abs, x), b.scalarLike(x, 1e-5));
  return b.select(isTiny, x, general);
}

/// Returns (1 + x) / (1 - x).
static Value getOdds(TensorBuilder &b, Value x) {
  Value above = plus(b, x, 1);
  return b.div(above, plus(b, b.neg(x), 1));
}

/// Returns the square root of x² + `amount`.
static Value getHypotenuse(TensorBuilder &b, Value x, double amount) {
  return b.map(Kind::Sqrt, plus(b, b.mul(x, x), amount));
}

/// Returns log(x + sqrt(x² + `amount`)), where x² may overflow.
static Value getLogOfSum(TensorBuilder &b, Value x, double amount) {
  Value limit = b.scalarLike(x, 1e100);
  Value root =
      b.select(b.lt(limit, x), x, getHypotenuse(b, b.min(x, limit), amount));
  return plus(b, b.map(Kind::Log, b.add(b.scale(x, 0.5), b.scale(root, 0.5))),
              llvm::numbers::ln2);
}

static Value cosh(TensorBuilder &b, Value x) {
  // The exponential overflows a little before half of it would.
  auto getHalf = [&](double sign) {
    Value root = b.map(Kind::Exp, b.scale(x, sign / 2));
    return b.mul(b.scale(root, 0.5), root);
  };
  Value growth = getHalf(1);
  return b.add(growth, getHalf(-1));
}

void weft::addTranscendentalRules(ImportRules &rules) {
  // Computing in f64 makes up for what these formulas cancel.
  auto add = [&](StringRef name, Value (*formula)(TensorBuilder &, Value)) {
    rules[name] = {
        1, 0, [formula](Node &node) {
          TensorBuilder &b = node.b;
          Value wide = b.cast(node.input(0), b.getBuilder().getF64Type());
          return node.give(b.cast(formula(b, wide), elementOf(node.input(0))));
        }};
  };
  add("Acos", [](TensorBuilder &b, Value x) {
    Value tangent = b.map(Kind::Sqrt, getOdds(b, b.neg(x)));
    return b.scale(b.map(Kind::Atan, tangent), 2);
  });
  add("Acosh", [](TensorBuilder &b, Value x) { return getLogOfSum(b, x, -1); });
  add("Asin", [](TensorBuilder &b, Value x) {
    Value cosine = b.map(Kind::Sqrt, plus(b, b.neg(b.mul(x, x)), 1));
    return b.map(Kind::Atan, b.div(x, cosine));
  });
  add("Asinh", [](TensorBuilder &b, Value x) {
    Value size = getLogOfSum(b, b.map(Kind::Abs, x), 1);
    Value isNegative = b.lt(x, b.scalarLike(x, 0));
    return unlessTiny(b, x, b.select(isNegative, b.neg(size), size));
  });
  add("Atan", [](TensorBuilder &b, Value x) { return b.map(Kind::Atan, x); });
  add("Atanh", [](TensorBuilder &b, Value x) {
    return unlessTiny(b, x, b.scale(b.map(Kind::Log, getOdds(b, x)), 0.5));
  });
  add("Cosh", cosh);
  add("Expm1", [](TensorBuilder &b, Value x) {
    Value ratio = b.map(Kind::Tanh, b.scale(x, 0.5));
    return b.mul(ratio, plus(b, b.map(Kind::Exp, x), 1));
  });
  add("Log1p", [](TensorBuilder &b, Value x) {
    Value isTiny = b.lt(b.map(Kind::Abs, x), b.scalarLike(x, 1e-8));
    return b.select(isTiny, x, b.map(Kind::Log, plus(b, x, 1)));
  });
  add("Sinh", [](TensorBuilder &b, Value x) {
    Value ratio = b.map(Kind::Tanh, x);
    return b.mul(ratio, cosh(b, x));
  });
  add("Tan", [](TensorBuilder &b, Value x) {
    Value sine = b.map(Kind::Sin, x);
    return b.div(sine, b.map(Kind::Cos, x));
  });
}
