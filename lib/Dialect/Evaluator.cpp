//===- Evaluator.cpp - Computes small tensors at compile time -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Evaluator.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Numbers
//===----------------------------------------------------------------------===//

static Number fromBits(const APInt &bits, Type element) {
  if (auto type = dyn_cast<FloatType>(element))
    return {0, APFloat(type.getFloatSemantics(), bits).convertToDouble()};
  bool isUnsigned = element.isUnsignedInteger() || element.isInteger(1);
  return {isUnsigned ? static_cast<int64_t>(bits.getZExtValue())
                     : bits.getSExtValue()};
}

Number weft::readNumber(const char *bytes, Type element) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, getByteWidth(element));
  unsigned width = element.getIntOrFloatBitWidth();
  return fromBits(APInt(width, width == 1 ? bits != 0 : bits,
                        /*isSigned=*/false, /*implicitTrunc=*/true),
                  element);
}

static Number fromAttr(Attribute attr, Type element) {
  if (auto real = dyn_cast<FloatAttr>(attr))
    return {0, real.getValueAsDouble()};
  return fromBits(cast<IntegerAttr>(attr).getValue(), element);
}

static APFloat roundTo(double value, Type element) {
  APFloat rounded(value);
  bool losesInfo = false;
  rounded.convert(cast<FloatType>(element).getFloatSemantics(),
                  APFloat::rmNearestTiesToEven, &losesInfo);
  return rounded;
}

static APInt truncateTo(int64_t value, Type element) {
  return APInt(64, value, /*isSigned=*/true)
      .sextOrTrunc(element.getIntOrFloatBitWidth());
}

static std::optional<double> toDouble(const Number &number, Type element) {
  if (isa<FloatType>(element))
    return number.real;
  int64_t integer = *number.integer.getConstant();
  if (!llvm::isInt<53>(integer) || (integer < 0 && element.isUnsignedInteger()))
    return std::nullopt;
  return integer;
}

std::optional<double> weft::getSplat(Value tensor) {
  while (isa_and_present<BroadcastOp, ReshapeOp, TransposeOp, SliceOp>(
      tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant || !constant.getValue().isSplat() ||
      constant.getValue().empty())
    return std::nullopt;
  Number number = fromAttr(constant.getValue().getSplatValue<Attribute>(),
                           elementOf(tensor));
  return toDouble(number, elementOf(tensor));
}

bool KnownTensor::isConstant() const {
  return llvm::all_of(elements, [](const Number &number) {
    return number.integer.getConstant().has_value();
  });
}

std::optional<SmallVector<int64_t>> KnownTensor::getIntegers() const {
  if (!isConstant() || isa<FloatType>(type.getElementType()))
    return std::nullopt;
  return llvm::map_to_vector(elements, [](const Number &number) {
    return *number.integer.getConstant();
  });
}

double KnownTensor::getNumber(size_t index) const {
  return isa<FloatType>(type.getElementType())
             ? elements[index].real
             : elements[index].integer.getConstantTerm();
}

DenseElementsAttr KnownTensor::getAttr() const {
  Type element = type.getElementType();
  if (isa<FloatType>(element))
    return DenseElementsAttr::get(
        type, llvm::map_to_vector(elements, [&](const Number &number) {
          return roundTo(number.real, element);
        }));
  return DenseElementsAttr::get(
      type, llvm::map_to_vector(elements, [&](const Number &number) {
        return truncateTo(*number.integer.getConstant(), element);
      }));
}

//===----------------------------------------------------------------------===//
// Scalar functions
//===----------------------------------------------------------------------===//

static std::optional<double> applyToReals(ScalarKind kind, double x, double y) {
  switch (kind) {
  case ScalarKind::Sigmoid:
    // Only its limits are exact.
    return std::isinf(x) ? std::optional<double>(x > 0) : std::nullopt;
  case ScalarKind::Neg:
    return -x;
  case ScalarKind::Abs:
    return std::abs(x);
  case ScalarKind::Sqrt:
    return std::sqrt(x);
  case ScalarKind::Floor:
    return std::floor(x);
  case ScalarKind::Round:
    return std::nearbyint(x);
  case ScalarKind::Exp:
    return std::exp(x);
  case ScalarKind::Log:
    return std::log(x);
  case ScalarKind::Add:
    return x + y;
  case ScalarKind::Sub:
    return x - y;
  case ScalarKind::Mul:
    return x * y;
  case ScalarKind::Div:
    return x / y;
  case ScalarKind::Pow:
    return std::pow(x, y);
  case ScalarKind::Min:
    return llvm::minimum(APFloat(x), APFloat(y)).convertToDouble();
  case ScalarKind::Max:
    return llvm::maximum(APFloat(x), APFloat(y)).convertToDouble();
  case ScalarKind::Eq:
    return x == y;
  case ScalarKind::Lt:
    return x < y;
  case ScalarKind::Le:
    return x <= y;
  default:
    return std::nullopt;
  }
}

static std::optional<SizeExpr> divideTowardsZero(const SizeExpr &x,
                                                 const SizeExpr &y) {
  if (x.getConstant() && y.getConstant())
    return y == 0 ? 0 : y == -1 ? -x : *x.getConstant() / *y.getConstant();
  if (!y.isNonNegative() || y == 0)
    return std::nullopt;
  if (std::optional<SizeExpr> exact = divideExactly(x, y))
    return exact;
  // PyTorch spells a strided length as `(length - 1) / stride + 1`.
  SizeExpr below = (x + y - 1).isNonNegative() ? 0 : floorDiv(maxOf(-x, 0), y);
  return floorDiv(maxOf(x, 0), y) - below;
}

static double getMagnitude(const SizeExpr &size, double largest) {
  double total = std::abs(static_cast<double>(size.getConstantTerm()));
  for (const SizeExpr::Term &term : size.getTerms()) {
    double value = std::abs(static_cast<double>(term.coefficient));
    for (const SizeExpr::AtomRef &atom : term.factors) {
      double lhs = getMagnitude(atom->lhs, largest),
             rhs = getMagnitude(atom->rhs, largest);
      if (atom->kind == SizeExpr::Atom::Symbol)
        value *= largest;
      else if (atom->kind == SizeExpr::Atom::FloorDiv)
        value *= atom->rhs.getConstant() ? lhs / rhs + 1 : lhs;
      else if (atom->kind == SizeExpr::Atom::Min && atom->rhs.getConstant() &&
               SizeExpr(atom).isNonNegative())
        value *= std::min(lhs, rhs);
      else
        value *= std::max(lhs, rhs);
    }
    total += value;
  }
  return total;
}

bool weft::fitsType(const SizeExpr &size, Type element, double largest) {
  return getMagnitude(size, largest) <
         std::ldexp(1, element.getIntOrFloatBitWidth() - 1);
}

/// A formula can double with each op, so a long one is left to the run.
static bool isTooLong(const SizeExpr &size) {
  return size.getLength() > 4 * SizeExpr::longLength;
}

static std::optional<SizeExpr> applyToIntegers(ScalarKind kind,
                                               bool areBooleans,
                                               const SizeExpr &x,
                                               const SizeExpr &y) {
  // Sizes are small, but their sum with a huge constant could wrap.
  if (!(x.getConstant() && y.getConstant()) &&
      !(llvm::isInt<48>(x.getConstantTerm()) &&
        llvm::isInt<48>(y.getConstantTerm())))
    return std::nullopt;
  if (isTooLong(x) || isTooLong(y))
    return std::nullopt;
  auto ifBooleans = [&](const SizeExpr &result) {
    return areBooleans ? std::optional(result) : std::nullopt;
  };
  switch (kind) {
  case ScalarKind::Neg:
    return -x;
  case ScalarKind::Abs:
    return maxOf(x, -x);
  case ScalarKind::Add:
    return x + y;
  case ScalarKind::Sub:
    return x - y;
  case ScalarKind::Mul:
    return x * y;
  case ScalarKind::Div:
    return divideTowardsZero(x, y);
  case ScalarKind::Rem:
    if (std::optional<SizeExpr> quotient = divideTowardsZero(x, y))
      return y == 0 ? 0 : x - *quotient * y;
    return std::nullopt;
  case ScalarKind::Min:
    return minOf(x, y);
  case ScalarKind::Max:
    return maxOf(x, y);
  case ScalarKind::Eq:
    return isEqual(x, y);
  case ScalarKind::Lt:
    return isLess(x, y);
  case ScalarKind::Le:
    return 1 - isLess(y, x);
  case ScalarKind::Not:
    return ifBooleans(1 - x);
  case ScalarKind::And:
    return ifBooleans(minOf(x, y));
  case ScalarKind::Or:
    return ifBooleans(maxOf(x, y));
  case ScalarKind::Xor:
    return ifBooleans(1 - isEqual(x, y));
  default:
    return std::nullopt;
  }
}

static std::optional<Number> convertReal(double value, Type target) {
  // APFloat cannot round every number to these.
  if (isa<FloatType>(target) && isStorageType(target))
    return std::nullopt;
  if (isa<FloatType>(target))
    return Number{0, roundTo(value, target).convertToDouble()};
  if (target.isInteger(1))
    return Number{value != 0};
  if (!(std::abs(value) < 0x1p63))
    return std::nullopt;
  return fromBits(truncateTo(static_cast<int64_t>(value), target), target);
}

static std::optional<Number> convertInteger(const SizeExpr &value,
                                            Type target) {
  if (target.isInteger(1))
    return Number{1 - isEqual(value, 0)};
  std::optional<int64_t> constant = value.getConstant();
  if (!constant) {
    bool holdsSizes =
        target.isSignlessInteger(32) || target.isSignlessInteger(64);
    return holdsSizes ? std::optional(Number{value}) : std::nullopt;
  }
  if (isa<FloatType>(target))
    return convertReal(*constant, target);
  return fromBits(truncateTo(*constant, target), target);
}

static std::optional<Number> applyScalar(ElementwiseOp op,
                                         ArrayRef<Number> operands) {
  ScalarKind kind = op.getScalarKind();
  Type source = elementOf(op->getOperands().back());
  Type target = elementOf(op->getResult(0));
  const Number &x = operands.front(), &y = operands.back();
  // The upper half of these does not fit a signed integer.
  if (source.isUnsignedInteger(64))
    return std::nullopt;

  if (kind == ScalarKind::Select) {
    if (std::optional<int64_t> condition = x.integer.getConstant())
      return operands[*condition ? 1 : 2];
    if (isa<FloatType>(source) ||
        !llvm::isInt<48>(operands[1].integer.getConstantTerm()) ||
        !llvm::isInt<48>(y.integer.getConstantTerm()))
      return std::nullopt;
    return Number{choose(x.integer, operands[1].integer, y.integer)};
  }
  if (isa<FloatType>(source)) {
    std::optional<double> real =
        kind == ScalarKind::Cast ? x.real : applyToReals(kind, x.real, y.real);
    return real ? convertReal(*real, target) : std::nullopt;
  }
  if (kind == ScalarKind::Cast)
    return convertInteger(x.integer, target);
  std::optional<SizeExpr> integer =
      applyToIntegers(kind, source.isInteger(1), x.integer, y.integer);
  if (integer && target.isInteger(1))
    return Number{*integer};
  return integer ? convertInteger(*integer, target) : std::nullopt;
}

std::optional<double> weft::evaluateScalar(ElementwiseOp op,
                                           ArrayRef<double> operands) {
  SmallVector<Number, 3> numbers;
  for (auto [operand, value] : llvm::zip_equal(op->getOperands(), operands))
    numbers.push_back(isa<FloatType>(elementOf(operand))
                          ? Number{0, value}
                          : Number{static_cast<int64_t>(value)});
  std::optional<Number> result = applyScalar(op, numbers);
  return result ? toDouble(*result, elementOf(op->getResult(0))) : std::nullopt;
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

using Position = SmallVector<int64_t>;
using ElementRule = function_ref<std::optional<Number>(Position &)>;

static std::optional<KnownTensor> tabulate(RankedTensorType type,
                                           ElementRule rule) {
  KnownTensor result{type, {}};
  SmallVector<int64_t> strides = computeSuffixProduct(type.getShape());
  for (int64_t i = 0; i < type.getNumElements(); ++i) {
    Position position = delinearize(i, strides);
    std::optional<Number> number = rule(position);
    if (!number)
      return std::nullopt;
    result.elements.push_back(std::move(*number));
  }
  return result;
}

/// Returns nothing for a position outside the tensor.
static std::optional<Number> at(const KnownTensor *tensor,
                                ArrayRef<int64_t> position) {
  int64_t index = 0;
  for (auto [place, size] :
       llvm::zip_equal(position, tensor->type.getShape())) {
    if (place < 0 || place >= size)
      return std::nullopt;
    index = index * size + place;
  }
  return tensor->elements[index];
}

static std::optional<Number> gatherElement(GatherOp op,
                                           ArrayRef<const KnownTensor *> inputs,
                                           ArrayRef<int64_t> position) {
  int64_t axis = op.getAxis(), indexRank = inputs[1]->type.getRank();
  Position source(position.take_front(axis));
  for (const KnownTensor *indices : inputs.drop_front()) {
    std::optional<int64_t> index =
        at(indices, position.slice(axis, indexRank))->integer.getConstant();
    if (!index)
      return std::nullopt;
    int64_t size = inputs[0]->type.getDimSize(source.size());
    source.push_back(*index < 0 ? *index + size : *index);
  }
  llvm::append_range(source, position.drop_front(axis + indexRank));
  return at(inputs[0], source);
}

/// Only integers are reduced: a float sum would depend on its order.
static std::optional<KnownTensor> reduceAll(ReduceOp op,
                                            const KnownTensor &input) {
  if (!op.getType().getElementType().isSignlessInteger(64) ||
      op.getType().getNumElements() != 1 || input.elements.empty())
    return std::nullopt;
  std::optional<SizeExpr> total = input.elements.front().integer;
  for (const Number &number : llvm::drop_begin(input.elements))
    if (total)
      total = applyToIntegers(getScalarKind(op.getCombiner()),
                              /*areBooleans=*/false, *total, number.integer);
  if (!total)
    return std::nullopt;
  return KnownTensor{op.getType(), {Number{*total}}};
}

std::optional<KnownTensor> Evaluator::compute(Operation *op) {
  RankedTensorType type = typeOf(op->getResult(0));
  Type element = type.getElementType();
  SmallVector<const KnownTensor *> inputs;
  for (Value operand : op->getOperands()) {
    if (operand.getType().isIndex())
      continue;
    inputs.push_back(known.find(operand)->second.get());
  }

  return llvm::TypeSwitch<Operation *, std::optional<KnownTensor>>(op)
      .Case([&](ConstantOp op) {
        auto next = op.getValue().value_begin<Attribute>();
        return tabulate(type,
                        [&](Position &) { return fromAttr(*next++, element); });
      })
      .Case([&](WeightOp op) -> std::optional<KnownTensor> {
        // So few floats are a weight only if they are to be trained.
        auto function = op->getParentOfType<func::FuncOp>();
        bool mayChange = type.getNumElements() <= largestInlineFloats ||
                         (function && function->hasAttr(learnsAttrName));
        if (!op.hasData() || (isa<FloatType>(element) && mayChange))
          return std::nullopt;
        const char *bytes = op.getValue().getData().data();
        return tabulate(type, [&](Position &) {
          return readNumber(std::exchange(bytes, bytes + getByteWidth(element)),
                            element);
        });
      })
      .Case([&](FromSizeOp op) {
        return KnownTensor{type, {Number{b.size(op.getSize())}}};
      })
      .Case([&](IotaOp) {
        return tabulate(type, [](Position &place) { return Number{place[0]}; });
      })
      .Case([&](ElementwiseOp op) {
        return tabulate(type, [&](Position &place) {
          return applyScalar(
              op, llvm::map_to_vector<3>(inputs, [&](const KnownTensor *input) {
                return *at(input, place);
              }));
        });
      })
      .Case([&](ReshapeOp) { return KnownTensor{type, inputs[0]->elements}; })
      .Case([&](BroadcastOp) {
        ArrayRef<int64_t> shape = inputs[0]->type.getShape();
        return tabulate(type, [&](Position &place) {
          Position source(place.end() - shape.size(), place.end());
          for (auto [index, size] : llvm::zip_equal(source, shape))
            index = size == 1 ? 0 : index;
          return at(inputs[0], source);
        });
      })
      .Case([&](TransposeOp op) {
        Position inverse = invertPermutationVector(op.getPermutation());
        return tabulate(type, [&](Position &place) {
          return at(inputs[0], applyPermutation(place, inverse));
        });
      })
      .Case([&](SliceOp op) -> std::optional<KnownTensor> {
        std::optional<int64_t> start = b.size(op.getStart()).getConstant();
        if (!start)
          return std::nullopt;
        return tabulate(type, [&](Position &place) {
          place[op.getAxis()] = *start + place[op.getAxis()] * op.getStep();
          return at(inputs[0], place);
        });
      })
      .Case([&](ConcatOp op) {
        return tabulate(type, [&](Position &place) -> std::optional<Number> {
          for (const KnownTensor *input : inputs) {
            if (std::optional<Number> number = at(input, place))
              return number;
            place[op.getAxis()] -= input->type.getDimSize(op.getAxis());
          }
          return std::nullopt;
        });
      })
      .Case([&](GatherOp op) {
        return tabulate(type, [&](Position &place) {
          return gatherElement(op, inputs, place);
        });
      })
      .Case([&](ReduceOp op) { return reduceAll(op, *inputs[0]); })
      .Default([](Operation *) { return std::nullopt; });
}

/// Formulas are exact, where the model's integers wrap around.
static bool mayWrap(const KnownTensor &known, bool areSizes) {
  Type element = known.type.getElementType();
  double largest = areSizes ? 0x1p6 : element.isInteger(32) ? 0x1p29 : 0x1p20;
  return !element.isInteger(1) &&
         llvm::any_of(known.elements, [&](const Number &number) {
           return !number.integer.getConstant() &&
                  !fitsType(number.integer, element, largest);
         });
}

const KnownTensor *Evaluator::evaluate(Value tensor) {
  // After a failure an op's type may not match its elements.
  if (b.hasFailed())
    return nullptr;
  // A work list, since a chain of small tensors may be as long as the model.
  SmallVector<Value> pending = {tensor};
  while (!pending.empty()) {
    Value value = pending.back();
    if (known.contains(value)) {
      pending.pop_back();
      continue;
    }
    Operation *op = value.getDefiningOp<SizedOp>();
    RankedTensorType type = typeOf(value);
    bool hopeless = !op || isa<CompositeOp, MatmulOp, AfterOp>(op) ||
                    !type.hasStaticShape() || type.getNumElements() > limit;
    Value missing;
    for (Value operand : hopeless ? ValueRange() : op->getOperands()) {
      if (operand.getType().isIndex())
        continue;
      auto entry = known.find(operand);
      if (entry == known.end())
        missing = operand;
      else
        hopeless |= !entry->second;
    }
    if (missing && !hopeless) {
      pending.push_back(missing);
      continue;
    }
    std::optional<KnownTensor> result = hopeless ? std::nullopt : compute(op);
    if (result && isa<ElementwiseOp, ReduceOp>(op) &&
        mayWrap(*result, wantsSizes))
      result.reset();
    known[value] =
        result ? std::make_unique<KnownTensor>(std::move(*result)) : nullptr;
  }
  return known[tensor].get();
}
