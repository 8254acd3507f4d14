//===- Elementwise.cpp - Arithmetic, logic and activations ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"
#include "weft/Dialect/Quantization.h"

using namespace mlir;
using namespace mlir::weft;
using Kind = ScalarKind;

static bool holdsFloats(Value tensor) {
  return isa<FloatType>(elementOf(tensor));
}

static Value isNegative(TensorBuilder &b, Value x) {
  return b.lt(x, b.scalarLike(x, 0));
}

static LogicalResult importVariadic(Node &node, Kind kind) {
  if (kind == Kind::Add && node.getInputs().size() > 2)
    node.widenInputs();
  Value result = node.input(0);
  for (Value input : node.getInputs().drop_front())
    if (node.require(input != nullptr, "an input is absent"))
      result = node.map(kind, {result, input});
  return node.give(node.narrow(result));
}

static LogicalResult importPow(Node &node) {
  TensorBuilder &b = node.b;
  Value base = node.input(0);
  std::optional<double> exponent = getSplat(node.input(1));
  if (exponent && (*exponent == 1 || *exponent == 2 || *exponent == 3) &&
      typeOf(node.input(1)).hasStaticShape() &&
      typeOf(node.input(1)).getNumElements() == 1 &&
      !mayBeLearned(node.input(1)) && rankOf(node.input(1)) <= rankOf(base)) {
    Value power = base;
    for (int i = 1; i < *exponent; ++i)
      power = b.mul(power, base);
    return node.give(power);
  }
  // The exponent must keep its digits, and above all its parity.
  Type type = elementOf(base), given = elementOf(node.input(1));
  auto holdsExponent = [&] {
    return isa<FloatType>(type) &&
           (given == type ||
            (exponent && cast<FloatAttr>(getNumberAttr(type, *exponent))
                                 .getValueAsDouble() == *exponent) ||
            given.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth());
  };
  if (!holdsExponent())
    type = getAccumulatorType(type);
  if (!holdsExponent())
    type = b.getBuilder().getF64Type();
  Value power =
      node.map(Kind::Pow, {b.cast(base, type), b.cast(node.input(1), type)});
  return node.give(b.cast(power, elementOf(base)));
}

static LogicalResult importMod(Node &node) {
  TensorBuilder &b = node.b;
  SmallVector<Value> xy =
      node.importer.getBroadcaster().align(node.getInputs().take_front(2));
  Value rest = b.map(Kind::Rem, xy);
  if (node.getInt("fmod", 0) || elementOf(rest).isUnsignedInteger())
    return node.give(rest);
  // The result takes the divisor's sign.
  Value signsDiffer =
      b.map(Kind::Xor, {isNegative(b, rest), isNegative(b, xy[1])});
  Value isInexact = b.negate(b.eq(rest, b.scalarLike(rest, 0)));
  return node.give(
      b.select(b.both(signsDiffer, isInexact), b.add(rest, xy[1]), rest));
}

static LogicalResult importBitShift(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  if (!elementOf(x).isInteger())
    return node.fail("it needs integers");
  // A shift by the width or more meets a factor of 0, and gives 0.
  unsigned width = elementOf(x).getIntOrFloatBitWidth();
  Type bits = b.getBuilder().getIntegerType(width, /*isSigned=*/false);
  SmallVector<APInt> powers;
  for (unsigned i = 0; i <= width; ++i)
    powers.push_back(APInt(width, 1).shl(i));
  Value table = b.constant(
      DenseElementsAttr::get(RankedTensorType::get({width + 1}, bits), powers));
  Value amount = b.min(b.cast(node.input(1), bits), b.scalar(bits, width));
  Value factor = b.gather(table, node.toIndices(amount), 0);
  bool isLeft = node.getString("direction", "") == "LEFT";
  // The complement of a negative number takes zeros in from the left.
  Value signs = isLeft || elementOf(x) == bits
                    ? Value()
                    : b.neg(b.cast(isNegative(b, x), elementOf(x)));
  auto flip = [&](Value value) {
    return signs ? node.map(Kind::Xor, {value, signs}) : value;
  };
  return node.give(flip(b.cast(
      node.map(isLeft ? Kind::Mul : Kind::Div, {b.cast(flip(x), bits), factor}),
      elementOf(x))));
}

static Value convert(Node &node, Value x, Type element) {
  bool saturates = node.getInt("saturate", 1);
  StringRef rounding = node.getString("round_mode", "up");
  node.require(rounding == "up" || !isa<Float8E8M0FNUType>(element),
               "the rounding mode '" + rounding + "' is not supported");
  return saturates && isa<FloatType>(element) && isStorageType(element) &&
                 elementOf(x) != element
             ? castSaturating(node.b, x, element)
             : node.b.cast(x, element);
}

static LogicalResult importDropout(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  node.ignore({"ratio", "seed"});
  std::optional<double> trains = node.input(2) ? getSplat(node.input(2)) : 0;
  if (!node.require(trains.has_value(), "its training mode must be constant"))
    return failure();
  if (*trains == 0 || (node.input(1) && getSplat(node.input(1)) == 0.0))
    return node.give(
        {x, b.broadcast(b.scalar(b.getBuilder().getI1Type(), 1), b.shape(x))});
  Value draws = b.random(b.shape(x), node.importer.takeRandomStream());
  Value ratio = node.input(1)
                    ? b.cast(node.toScalar(node.input(1)), elementOf(draws))
                    : b.scalarLike(draws, 0.5);
  Value isKept = b.le(ratio, draws);
  // The scale comes last, so that nothing can fold it into a constant.
  Value wide = b.widen(x), kept = b.select(isKept, wide, b.scalarLike(wide, 0));
  kept = b.div(kept, b.cast(b.shift(b.neg(ratio), 1), elementOf(wide)));
  return node.give({b.cast(kept, elementOf(x)), isKept});
}

static LogicalResult importClip(Node &node) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  // An absent bound is the largest finite number. It comes first, so that it
  // never overrules the other.
  if (auto type = dyn_cast<FloatType>(elementOf(x))) {
    double largest =
        APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
    if (!node.input(1) && !node.findAttribute("min"))
      x = b.max(x, b.scalar(type, -largest));
    if (!node.input(2) && !node.findAttribute("max"))
      x = b.min(x, b.scalar(type, largest));
  }
  for (auto [index, name, kind] :
       {std::tuple(1, "min", Kind::Max), std::tuple(2, "max", Kind::Min)}) {
    if (Value bound = node.input(index))
      x = b.map(kind, {x, node.toScalar(bound)});
    else if (node.findAttribute(name))
      x = b.map(kind, {x, b.scalarLike(x, node.getFloat(name, 0))});
  }
  return node.give(x);
}

static LogicalResult importIsInf(Node &node) {
  TensorBuilder &b = node.b;
  Value x = b.widen(node.input(0));
  // Nothing equals NaN.
  auto detect = [&](StringRef name, double infinity) {
    return b.eq(x, b.scalarLike(x, node.getInt(name, 1) ? infinity : NAN));
  };
  if (!holdsFloats(x))
    return node.fail("it needs floats");
  Value positive = detect("detect_positive", HUGE_VAL);
  return node.give(
      b.map(Kind::Or, {positive, detect("detect_negative", -HUGE_VAL)}));
}

static LogicalResult importGelu(Node &node) {
  StringRef approximation = node.getString("approximate", "none");
  node.require(approximation == "none" || approximation == "tanh",
               "the approximation '" + approximation + "' is unknown");
  return node.give(node.b.map(
      approximation == "tanh" ? Kind::GeluTanh : Kind::Gelu, node.input(0)));
}

void weft::addElementwiseRules(ImportRules &rules) {
  using Named = std::pair<StringRef, Kind>;
  for (Named op : std::initializer_list<Named>{{"Abs", Kind::Abs},
                                               {"BitwiseNot", Kind::Not},
                                               {"Cos", Kind::Cos},
                                               {"Erf", Kind::Erf},
                                               {"Exp", Kind::Exp},
                                               {"Floor", Kind::Floor},
                                               {"Log", Kind::Log},
                                               {"Neg", Kind::Neg},
                                               {"Not", Kind::Not},
                                               {"Round", Kind::Round},
                                               {"Sigmoid", Kind::Sigmoid},
                                               {"Sin", Kind::Sin},
                                               {"Sqrt", Kind::Sqrt},
                                               {"Tanh", Kind::Tanh}})
    rules[op.first] = {1, 0, [op](Node &node) {
                         return node.give(node.b.map(op.second, node.input(0)));
                       }};

  auto addBinary = [&](StringRef name, Kind kind, bool swapped = false) {
    rules[name] = {2, 0, [=](Node &node) {
                     return node.give(node.map(
                         kind, {node.input(swapped), node.input(!swapped)}));
                   }};
  };
  for (Named op : std::initializer_list<Named>{{"Add", Kind::Add},
                                               {"And", Kind::And},
                                               {"BitwiseAnd", Kind::And},
                                               {"BitwiseOr", Kind::Or},
                                               {"BitwiseXor", Kind::Xor},
                                               {"Div", Kind::Div},
                                               {"Equal", Kind::Eq},
                                               {"Less", Kind::Lt},
                                               {"LessOrEqual", Kind::Le},
                                               {"Mul", Kind::Mul},
                                               {"Or", Kind::Or},
                                               {"Sub", Kind::Sub},
                                               {"Xor", Kind::Xor}})
    addBinary(op.first, op.second);
  addBinary("Greater", Kind::Lt, /*swapped=*/true);
  addBinary("GreaterOrEqual", Kind::Le, /*swapped=*/true);

  for (Named op : std::initializer_list<Named>{
           {"Max", Kind::Max}, {"Min", Kind::Min}, {"Sum", Kind::Add}})
    rules[op.first] = {
        1, 0, [op](Node &node) { return importVariadic(node, op.second); }};

  using Formula = Value (*)(Node &, TensorBuilder &, Value);
  auto addFormula = [&](StringRef name, Formula formula) {
    rules[name] = {1, 0, [formula](Node &node) {
                     return node.give(formula(node, node.b, node.input(0)));
                   }};
  };
  // PyTorch stores parameters that happen to be equal once, and so links them.
  addFormula("Identity", [](Node &node, TensorBuilder &, Value x) {
    return node.wantsOutput(0) ? node.importer.rename(x, node.proto.output(0))
                               : x;
  });
  addFormula("Cast", [](Node &node, TensorBuilder &, Value x) {
    node.require(node.findAttribute("to"), "it lacks the attribute 'to'");
    return convert(node, x, node.getElementType("to", elementOf(x)));
  });
  addFormula("Ceil", [](Node &, TensorBuilder &b, Value x) {
    return b.neg(b.map(Kind::Floor, b.neg(x)));
  });
  addFormula("IsNaN", [](Node &, TensorBuilder &b, Value x) {
    x = isStorageType(elementOf(x)) ? b.widen(x) : x;
    return b.negate(b.eq(x, x));
  });
  addFormula("Mean", [](Node &node, TensorBuilder &b, Value x) {
    Value total;
    for (Value input : node.getInputs())
      if (node.require(input != nullptr, "an input is absent"))
        total = total ? node.map(Kind::Add, {total, b.widen(input)})
                      : b.widen(input);
    return b.cast(b.div(total, b.scalarLike(total, node.getInputs().size())),
                  elementOf(x));
  });
  addFormula("Reciprocal", [](Node &, TensorBuilder &b, Value x) {
    return b.div(b.scalarLike(x, 1), x);
  });
  addFormula("Relu", [](Node &, TensorBuilder &b, Value x) {
    return b.max(x, b.scalarLike(x, 0));
  });
  addFormula("Sign", [](Node &, TensorBuilder &b, Value x) {
    Value isPositive = b.lt(b.scalarLike(x, 0), x);
    Value rest = b.select(isPositive, b.scalarLike(x, 1), x);
    Value isBelow = isNegative(b, x);
    return b.select(isBelow, b.scalarLike(x, -1), rest);
  });
  addFormula("Softplus", [](Node &, TensorBuilder &b, Value x) {
    // ONNX's own definition overflows for a large x. Unlike a magnitude and a
    // maximum, these choices have the right slope at 0.
    Value wide = b.widen(x), zero = b.scalarLike(wide, 0),
          isPositive = b.lt(zero, wide);
    Value tail = buildLog1p(
        b, b.map(Kind::Exp, b.select(isPositive, b.neg(wide), wide)));
    return b.cast(b.add(b.select(isPositive, wide, zero), tail), elementOf(x));
  });

  rules["BitShift"] = {2, 0, importBitShift};
  rules["CastLike"] = {2, 0, [](Node &node) {
                         return node.give(convert(node, node.input(0),
                                                  elementOf(node.input(1))));
                       }};
  rules["Clip"] = {1, 0, importClip};
  rules["Dropout"] = {1, 0, importDropout};
  rules["Gelu"] = {1, 0, importGelu};
  rules["IsInf"] = {1, 0, importIsInf};
  rules["Mod"] = {2, 0, importMod};
  rules["Pow"] = {2, 0, importPow};
  rules["Where"] = {3, 0, [](Node &node) {
                      return node.give(node.map(
                          Kind::Select, node.getInputs().take_front(3)));
                    }};
}
