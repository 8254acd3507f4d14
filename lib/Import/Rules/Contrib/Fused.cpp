//===- Fused.cpp - Products with an activation ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ONNX Runtime's optimiser saves these.
//
//===----------------------------------------------------------------------===//

#include "../../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

Value weft::applyNamedActivation(Node &node, StringRef given, Value x,
                                 function_ref<double(unsigned, double)> next) {
  TensorBuilder &b = node.b;
  std::string name = given.lower();
  Value zero = b.scalarLike(x, 0);
  auto softplus = [&](Value y) {
    Value tail = b.map(Kind::Exp, b.neg(b.map(Kind::Abs, y)));
    return b.add(b.max(y, zero), buildLog1p(b, tail));
  };
  auto elu = [&](double alpha) {
    return b.select(b.lt(x, zero),
                    b.scale(b.shift(b.map(Kind::Exp, x), -1), alpha), x);
  };
  auto affine = [&](double alpha, double beta) {
    Value scaled = b.scale(x, next(0, alpha));
    return b.shift(scaled, next(1, beta));
  };

  if (name == "sigmoid" || name == "tanh")
    return b.map(name == "tanh" ? Kind::Tanh : Kind::Sigmoid, x);
  if (name == "relu")
    return b.max(x, zero);
  if (name == "leakyrelu")
    return b.select(b.lt(x, zero), b.scale(x, next(0, 0.01)), x);
  if (name == "thresholdedrelu")
    return b.select(b.lt(b.scalarLike(x, next(0, 1)), x), x, zero);
  if (name == "affine")
    return affine(1, 0);
  if (name == "hardsigmoid")
    return b.clamp(affine(0.2, 0.5), zero, b.scalarLike(x, 1));
  if (name == "hardswish")
    return b.mul(
        x, b.clamp(b.shift(b.scale(x, 1. / 6), 0.5), zero, b.scalarLike(x, 1)));
  if (name == "elu")
    return elu(next(0, 1));
  if (name == "selu") {
    Value bent = elu(next(0, 1.67326319217681884765625));
    return b.scale(bent, next(2, 1.05070102214813232421875));
  }
  if (name == "softsign")
    return b.div(x, b.shift(b.map(Kind::Abs, x), 1));
  if (name == "softplus")
    return softplus(x);
  if (name == "clip") {
    Value lowest = b.scalarLike(x, next(0, -HUGE_VAL));
    return b.clamp(x, lowest, b.scalarLike(x, next(1, HUGE_VAL)));
  }
  if (name == "scaledtanh" || name == "parametricsoftplus") {
    double alpha = next(0, 1);
    Value scaled = b.scale(x, next(1, 1));
    return b.scale(name == "scaledtanh" ? b.map(Kind::Tanh, scaled)
                                        : softplus(scaled),
                   alpha);
  }
  (void)node.fail("the activation '" + given + "' is not supported");
  return x;
}

static LogicalResult importFusedProduct(Node &node, StringRef product) {
  static constexpr llvm::StringLiteral names[] = {
      "activation_alpha", "activation_beta", "activation_gamma"};
  node.ignore({names[0], names[1], names[2], "activation_axis"});
  node.widenInputs();
  Value summand = node.input(3);
  const onnx::AttributeProto *listed = node.findAttribute("activation_params");
  FailureOr<SmallVector<Value>> results =
      importAs(node, product, node.getInputs().take_front(3));
  if (failed(results))
    return failure();

  Value x = results->front();
  x = summand ? node.map(Kind::Add, {x, summand}) : x;
  if (StringRef name = node.getString("activation", ""); !name.empty())
    x = applyNamedActivation(
        node, name, x, [&](unsigned index, double fallback) {
          return listed && static_cast<int>(index) < listed->floats_size()
                     ? listed->floats(index)
                     : node.getFloat(names[index], fallback);
        });
  return node.give(node.narrow(x));
}

void weft::addFusedContribRules(ImportRules &rules) {
  auto add = [&](StringRef name, int64_t rank, const std::string &product) {
    rules[getContribName(name)] = {
        2, rank, [=](Node &node) { return importFusedProduct(node, product); }};
  };
  add("FusedConv", 3, "Conv");
  add("FusedGemm", 2, "Gemm");
  add("FusedMatMulActivation", 1, getContribName("FusedMatMul"));
}
