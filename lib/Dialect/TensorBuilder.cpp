//===- TensorBuilder.cpp - Builds ops from symbolic shapes ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/APSInt.h"

using namespace mlir;
using namespace mlir::weft;
using Atom = SizeExpr::Atom;

TypedAttr weft::getNumberAttr(Type element, double value) {
  if (isa<FloatType>(element))
    return FloatAttr::get(element, value);
  llvm::APSInt wide(64, /*isUnsigned=*/false);
  bool isExact = false;
  APFloat(value).convertToInteger(wide, APFloat::rmTowardZero, &isExact);
  return IntegerAttr::get(element,
                          wide.sextOrTrunc(element.getIntOrFloatBitWidth()));
}

TypedAttr weft::getIdentityAttr(Combiner combiner, Type element) {
  if (combiner == Combiner::Add || combiner == Combiner::Mul)
    return getNumberAttr(element, combiner == Combiner::Mul);
  bool lowest = combiner == Combiner::Max;
  if (isa<FloatType>(element))
    return getNumberAttr(element, lowest ? -HUGE_VAL : HUGE_VAL);
  unsigned width = element.getIntOrFloatBitWidth();
  APInt highest = element.isUnsignedInteger() ? APInt::getMaxValue(width)
                                              : APInt::getSignedMaxValue(width);
  return IntegerAttr::get(element, lowest ? ~highest : highest);
}

ScalarKind weft::getScalarKind(Combiner combiner) {
  return *symbolizeScalarKind(stringifyCombiner(combiner));
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

bool TensorBuilder::areSameShape(ArrayRef<SizeExpr> lhs,
                                 ArrayRef<SizeExpr> rhs) {
  return llvm::equal(lhs, rhs, [&](const SizeExpr &a, const SizeExpr &b) {
    return areEqual(a, b);
  });
}

Value TensorBuilder::materializeAtom(const Atom &atom) {
  if (atom.kind == Atom::Symbol)
    return atom.axis
               ? tensor::DimOp::create(builder, loc, atom.value, *atom.axis)
               : atom.value;
  Value lhs = materialize(atom.lhs);
  if (atom.kind == Atom::FloorDiv)
    return arith::FloorDivSIOp::create(builder, loc, lhs,
                                       materialize(maxOf(atom.rhs, 1)));
  Value rhs = materialize(atom.rhs);
  if (atom.kind == Atom::Min)
    return arith::MinSIOp::create(builder, loc, lhs, rhs);
  return arith::MaxSIOp::create(builder, loc, lhs, rhs);
}

Value TensorBuilder::materialize(const SizeExpr &size) {
  Value sum;
  auto accumulate = [&](const SizeExpr::Term &term) {
    SmallVector<Value> factors;
    for (const SizeExpr::AtomRef &factor : term.factors)
      factors.push_back(materializeAtom(*factor));
    bool subtract = sum && term.coefficient == -1 && !factors.empty();
    if (factors.empty() || (term.coefficient != 1 && !subtract))
      factors.push_back(
          arith::ConstantIndexOp::create(builder, loc, term.coefficient));
    Value value = factors.front();
    for (Value factor : llvm::drop_begin(factors))
      value = arith::MulIOp::create(builder, loc, value, factor);
    if (subtract)
      value = arith::SubIOp::create(builder, loc, sum, value);
    else if (sum)
      value = arith::AddIOp::create(builder, loc, sum, value);
    sum = value;
  };
  llvm::for_each(size.getTerms(), accumulate);
  if (!sum || size.getConstantTerm() != 0)
    accumulate({size.getConstantTerm(), {}});
  return sum;
}

static bool isClamp(const Atom &atom) {
  return atom.kind == Atom::Min && atom.rhs.getConstant() > 1;
}

SizeExpr TensorBuilder::withoutClamps(const SizeExpr &size) {
  return simplify(simplify(size).substitute([](const Atom &atom) {
    return isClamp(atom) ? std::optional(atom.lhs) : std::nullopt;
  }));
}

void TensorBuilder::assumeWithinClamps(const SizeExpr &size) {
  SmallVector<Atom, 2> clamps;
  simplify(size).anyAtom([&](const Atom &atom) {
    if (isClamp(atom))
      clamps.push_back(atom);
    return false;
  });
  for (const Atom &clamp : clamps)
    addAssumption(minOf(clamp.lhs, clamp.rhs), clamp.lhs,
                  clamp.lhs.str() + " must be at most " + clamp.rhs.str());
}

void TensorBuilder::assumeEqual(const SizeExpr &lhs, const SizeExpr &rhs,
                                const Twine &message) {
  if (areEqual(lhs, rhs))
    return;
  // That no clamp bites says more than that the sizes are equal. It does not
  // follow if they are equal too when all bite, as two slices [8:16] are.
  auto bite = [](const Atom &atom) {
    return isClamp(atom) ? std::optional(atom.rhs) : std::nullopt;
  };
  if (withoutClamps(lhs - rhs) == 0 &&
      simplify(simplify(lhs - rhs).substitute(bite)) != 0)
    assumeWithinClamps(lhs - rhs);
  addAssumption(lhs, rhs, message);
}

void TensorBuilder::addAssumption(const SizeExpr &lhs, const SizeExpr &rhs,
                                  const Twine &message) {
  if (areEqual(lhs, rhs))
    return;
  SizeExpr left = simplify(lhs), right = simplify(rhs);
  std::string text = message.isTriviallyEmpty()
                         ? left.str() + " must equal " + right.str()
                         : message.str();
  if (left.getConstant() && right.getConstant()) {
    if (!std::exchange(failed, true))
      emitError(loc, "sizes do not fit: ") << text;
    return;
  }
  Value leftValue = materialize(left), rightValue = materialize(right);
  bool isCondition = !message.isTriviallyEmpty() && right != 0;
  sizes.record(
      AssumeOp::create(builder, loc, leftValue, rightValue, text, isCondition));
}

void TensorBuilder::assumeNonNegative(const SizeExpr &size,
                                      const Twine &message) {
  assumeEqual(minOf(simplify(size), 0), 0, message);
}

FailureOr<SmallVector<Shape>> TensorBuilder::assumeDemandsOf(Operation *op) {
  std::vector<std::pair<SizeExpr, SizeExpr>> equalities;
  FailureOr<SmallVector<Shape>> shape = sizes.infer(op, equalities);
  failed |= mlir::failed(shape);
  for (const auto &[lhs, rhs] : equalities)
    assumeEqual(lhs, rhs);
  return shape;
}

Value TensorBuilder::inferType(Operation *op) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(op);
  FailureOr<SmallVector<Shape>> shapes = assumeDemandsOf(op);
  Value result = op->getResult(0);

  // An op whose result must have an operand's type says so itself.
  SmallVector<Type> types;
  if (auto typed = dyn_cast<InferTypeOpInterface>(op);
      typed && succeeded(typed.inferReturnTypes(
                   op->getContext(), std::nullopt, op->getOperands(),
                   op->getRawDictionaryAttrs(), op->getPropertiesStorage(),
                   op->getRegions(), types)))
    result.setType(types.front());
  else if (succeeded(shapes))
    result.setType(
        RankedTensorType::get(getDims(shapes->front()), elementOf(result)));
  return result;
}

SmallVector<int64_t> TensorBuilder::getDims(ArrayRef<SizeExpr> shape) {
  auto dims = llvm::map_to_vector(shape, [&](const SizeExpr &size) -> int64_t {
    std::optional<int64_t> constant = simplify(size).getConstant();
    if (!constant || *constant >= 0)
      return constant.value_or(ShapedType::kDynamic);
    if (!std::exchange(failed, true))
      emitError(loc, "a size of ") << *constant << " is negative";
    return 0;
  });
  if (isWithinLimits(dims))
    return dims;
  if (!std::exchange(failed, true))
    emitError(loc, "a tensor would have ") << beyondLimits;
  llvm::fill(dims, 0);
  return dims;
}

SmallVector<Value> TensorBuilder::materializeDynamic(ArrayRef<SizeExpr> shape,
                                                     ArrayRef<int64_t> dims) {
  SmallVector<Value> values;
  for (auto [size, dim] : llvm::zip_equal(shape, dims))
    if (ShapedType::isDynamic(dim))
      values.push_back(materialize(simplify(size)));
  return values;
}

//===----------------------------------------------------------------------===//
// Data
//===----------------------------------------------------------------------===//

Value TensorBuilder::constant(DenseElementsAttr value) {
  return ConstantOp::create(builder, loc, value.getType(),
                            mlir::cast<DenseIntOrFPElementsAttr>(value));
}

Value TensorBuilder::scalar(Type element, double value) {
  return constant(DenseElementsAttr::get(RankedTensorType::get({}, element),
                                         getNumberAttr(element, value)));
}

Value TensorBuilder::fromSize(const SizeExpr &size) {
  auto type = RankedTensorType::get({}, builder.getI64Type());
  SizeExpr simplified = simplify(size);
  if (std::optional<int64_t> value = simplified.getConstant())
    return constant(DenseElementsAttr::get(type, *value));
  return FromSizeOp::create(builder, loc, type, materialize(simplified));
}

Value TensorBuilder::checkRange(Value numbers, const SizeExpr &most) {
  // A gather checks its indices where they are, so no device is waited for.
  Value zero = fromSize(0);
  Value places = select(lt(numbers, zero), fromSize(most + 1), numbers);
  return add(numbers, gather(broadcast(zero, most + 1), places, 0));
}

Value TensorBuilder::indices(ArrayRef<int64_t> values) {
  return constant(builder.getI64TensorAttr(values));
}

Value TensorBuilder::iota(const SizeExpr &length) {
  SmallVector<int64_t> dims = getDims(length);
  return IotaOp::create(builder, loc,
                        RankedTensorType::get(dims, builder.getI64Type()),
                        materializeDynamic(length, dims));
}

Value TensorBuilder::random(ArrayRef<SizeExpr> shape, int64_t stream) {
  SmallVector<int64_t> dims = getDims(shape);
  return RandomOp::create(builder, loc,
                          RankedTensorType::get(dims, builder.getF32Type()),
                          materializeDynamic(shape, dims), stream);
}

Value TensorBuilder::iotaAlong(const SizeExpr &length, int64_t axis,
                               int64_t rank) {
  return layAlong(iota(length), axis, rank);
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

Shape TensorBuilder::getBroadcastShape(ArrayRef<Shape> shapes) {
  Shape common;
  for (const Shape &shape : shapes) {
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    for (auto [chosen, size] :
         llvm::zip(llvm::reverse(common), llvm::reverse(shape)))
      if (size != 1 &&
          (chosen == 1 || (size.getConstant() && !chosen.getConstant())))
        chosen = size;
  }
  return common;
}

SmallVector<Value> TensorBuilder::broadcastTogether(ArrayRef<Value> tensors) {
  Shape common = getBroadcastShape(
      llvm::map_to_vector(tensors, [&](Value each) { return shape(each); }));
  return llvm::map_to_vector(
      tensors, [&](Value each) { return broadcast(each, common); });
}

Value TensorBuilder::map(ScalarKind kind, ArrayRef<Value> operands,
                         Type target) {
  SmallVector<Value> inputs(operands);
  if (inputs.size() > 1)
    inputs = broadcastTogether(inputs);
  if (kind == ScalarKind::Eq || kind == ScalarKind::Lt ||
      kind == ScalarKind::Le)
    target = builder.getI1Type();
  else if (kind != ScalarKind::Cast)
    target = elementOf(inputs.back());
  OperationState state(loc, ("weft." + stringifyScalarKind(kind)).str());
  state.addOperands(inputs);
  state.addTypes(typeOf(inputs.back()).clone(target));
  return builder.create(state)->getResult(0);
}

Value TensorBuilder::cast(Value input, Type element) {
  return elementOf(input) == element ? input
                                     : map(ScalarKind::Cast, input, element);
}

Value TensorBuilder::both(Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return map(ScalarKind::And, {lhs, rhs});
}

Value TensorBuilder::softcap(Value input, double limit) {
  Value ratio = div(input, scalarLike(input, limit));
  return scale(map(ScalarKind::Tanh, ratio), limit);
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

template <typename OpType>
Value TensorBuilder::resize(Value input, ArrayRef<SizeExpr> shape,
                            ArrayRef<int64_t> dims) {
  return OpType::create(builder, loc,
                        RankedTensorType::get(dims, elementOf(input)), input,
                        materializeDynamic(shape, dims));
}

Value TensorBuilder::reshape(Value input, ArrayRef<SizeExpr> target) {
  Shape source = shape(input);
  assumeEqual(product(source), product(target));
  SmallVector<int64_t> dims = getDims(target);
  if (typeOf(input).getShape() == ArrayRef(dims) &&
      areSameShape(source, target))
    return input;
  return resize<ReshapeOp>(input, target, dims);
}

Value TensorBuilder::conform(Value input, Type type) {
  if (input.getType() == type)
    return input;
  return resize<ReshapeOp>(input, shape(input),
                           mlir::cast<ShapedType>(type).getShape());
}

Value TensorBuilder::unsqueeze(Value input, int64_t axis) {
  Shape target = shape(input);
  target.insert(target.begin() + axis, 1);
  return reshape(input, target);
}

Value TensorBuilder::squeeze(Value input, int64_t axis) {
  Shape target = shape(input);
  assumeEqual(target[axis], 1);
  target.erase(target.begin() + axis);
  return reshape(input, target);
}

Value TensorBuilder::expandRank(Value input, int64_t rank) {
  return reshape(input,
                 joinShapes(Shape(rank - rankOf(input), 1), shape(input)));
}

Value TensorBuilder::layAlong(Value input, int64_t axis, int64_t rank) {
  Shape target(rank, 1);
  target[axis] = product(shape(input));
  return reshape(input, target);
}

Value TensorBuilder::broadcast(Value input, ArrayRef<SizeExpr> target) {
  Shape source = shape(input);
  bool repeats = source.size() != target.size();
  for (auto [from, to] :
       llvm::zip(llvm::reverse(source), llvm::reverse(target))) {
    if (from == 1) {
      repeats |= to != 1;
      continue;
    }
    assumeEqual(from, to);
    from = to;
  }
  if (!repeats)
    return reshape(input, target);
  // The reshape makes every size that is known to be 1 a static one.
  return resize<BroadcastOp>(reshape(input, source), target, getDims(target));
}

Value TensorBuilder::transpose(Value input, ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return input;
  return create<TransposeOp>(elementOf(input), input, permutation);
}

Value TensorBuilder::swapAxes(Value input, int64_t first, int64_t second) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(rankOf(input)));
  std::swap(order[first], order[second]);
  return transpose(input, order);
}

Value TensorBuilder::moveAxis(Value input, int64_t from, int64_t to) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(rankOf(input)));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(input, order);
}

Value TensorBuilder::slice(Value input, int64_t axis, const SizeExpr &start,
                           const SizeExpr &count, int64_t step) {
  Shape target = shape(input);
  if (step == 1 && areEqual(start, 0) && areEqual(count, target[axis]))
    return input;
  target[axis] = count;
  SmallVector<int64_t> dims = getDims(target);
  Value first = materialize(simplify(start));
  return SliceOp::create(
      builder, loc, RankedTensorType::get(dims, elementOf(input)), input, first,
      materializeDynamic(count, dims[axis]), axis, count == 1 ? 1 : step);
}

Value TensorBuilder::insert(Value input, Value part, int64_t axis,
                            const SizeExpr &start) {
  return create<InsertOp>(elementOf(input), input, part,
                          materialize(simplify(start)), axis);
}

Value TensorBuilder::concat(ArrayRef<Value> inputs, int64_t axis) {
  SmallVector<Value> parts = llvm::filter_to_vector(
      inputs, [&](Value input) { return size(input, axis) != 0; });
  if (parts.size() <= 1)
    return parts.empty() ? inputs.front() : parts.front();
  // A size that is static in one part is static in the whole.
  Shape known = shape(parts.front());
  for (Value part : parts)
    for (auto [size, other] : llvm::zip(known, shape(part)))
      if (other.getConstant() && !size.getConstant())
        size = other;
  known[axis] = size(parts.front(), axis);
  parts.front() = reshape(parts.front(), known);
  return create<ConcatOp>(elementOf(parts.front()), parts, axis);
}

Value TensorBuilder::gather(Value input, ArrayRef<Value> indices,
                            int64_t axis) {
  return create<GatherOp>(elementOf(input), input, broadcastTogether(indices),
                          axis);
}

Value TensorBuilder::take(Value input, int64_t axis,
                          ArrayRef<int64_t> positions) {
  int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  bool isEven = step != 0 && !positions.empty();
  for (auto [i, position] : llvm::enumerate(positions))
    isEven &= position == positions[0] + static_cast<int64_t>(i) * step;
  if (isEven)
    return slice(input, axis, positions[0], positions.size(), step);
  return gather(input, indices(positions), axis);
}

Value TensorBuilder::windows(Value input, int64_t axis, int64_t taps,
                             int64_t stride, int64_t dilation) {
  Shape source = shape(input);
  SizeExpr count = countWindows(source[axis], taps, stride, dilation);
  if (dilation == 1 && stride == taps) {
    source[axis] = count;
    source.insert(source.begin() + axis + 1, taps);
    return reshape(slice(input, axis, 0, count * taps), source);
  }
  Value starts = scale(iotaAlong(count, 0, 2), stride);
  return gather(input, add(starts, scale(iota(taps), dilation)), axis);
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

Value TensorBuilder::reduce(Combiner combiner, Value input,
                            ArrayRef<int64_t> axes) {
  if (axes.empty())
    return input;
  return create<ReduceOp>(elementOf(input), combiner, input, axes);
}

Value TensorBuilder::mean(Value input, ArrayRef<int64_t> axes) {
  SizeExpr count = 1;
  for (int64_t axis : axes)
    count = count * size(input, axis);
  Type element = elementOf(input);
  bool isShortInteger = element.isInteger() && !element.isInteger(64);
  Value x = isShortInteger ? cast(input, builder.getI64Type()) : widen(input);
  auto total = [&](Value terms) { return reduce(Combiner::Add, terms, axes); };
  if (!element.isInteger(64)) {
    Value sum = total(x);
    return cast(
        div(sum, cast(fromSize(isShortInteger ? maxOf(count, 1) : count),
                      elementOf(x))),
        element);
  }

  // No type is wider, so quotients and remainders are summed apart.
  Value divisor = cast(fromSize(maxOf(count, 1)), element),
        zero = scalar(element, 0);
  Value quotients = div(x, divisor);
  Value rest = total(sub(x, mul(quotients, divisor))),
        carry = div(rest, divisor);
  Value whole = add(total(quotients), carry);
  rest = sub(rest, mul(carry, divisor));
  // A remainder of the other sign takes the mean one step towards zero.
  Value up = cast(both(lt(whole, zero), lt(zero, rest)), element);
  Value down = cast(both(lt(zero, whole), lt(rest, zero)), element);
  return sub(add(whole, up), down);
}

Value TensorBuilder::matmul(Value lhs, Value rhs) {
  Shape left = shape(lhs), right = shape(rhs);
  Shape batch = getBroadcastShape({Shape(ArrayRef(left).drop_back(2)),
                                   Shape(ArrayRef(right).drop_back(2))});
  lhs = broadcast(lhs, joinShapes(batch, ArrayRef(left).take_back(2)));
  rhs = broadcast(rhs, joinShapes(batch, ArrayRef(right).take_back(2)));
  return create<MatmulOp>(elementOf(lhs), lhs, rhs);
}

Value TensorBuilder::softmax(Value input, int64_t axis) {
  return create<SoftmaxOp>(elementOf(input), input, axis);
}

Value TensorBuilder::logSoftmax(Value input, int64_t axis) {
  Value x = widen(input);
  x = sub(x, reduce(Combiner::Max, x, axis));
  Value total = reduce(Combiner::Add, map(ScalarKind::Exp, x), axis);
  return sub(x, map(ScalarKind::Log, total));
}

Value TensorBuilder::topK(Value input, const SizeExpr &count, bool smallest) {
  Shape target = shape(input);
  assumeNonNegative(target.back() - count,
                    "more elements are asked for than there are");
  target.back() = count;
  SmallVector<int64_t> dims = getDims(target);
  return TopKOp::create(
      builder, loc, RankedTensorType::get(dims, builder.getI64Type()), input,
      materializeDynamic(count, dims.back()), smallest);
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

SmallVector<Value> TensorBuilder::forEachSlice(
    const SizeExpr &length, int64_t step, ArrayRef<Value> state,
    function_ref<SmallVector<Value>(const SizeExpr &, const SizeExpr &,
                                    ValueRange)>
        body) {
  auto bounds = llvm::map_to_vector(
      Shape{0, simplify(length), step},
      [&](const SizeExpr &bound) { return materialize(bound); });
  auto loop =
      scf::ForOp::create(builder, loc, bounds[0], bounds[1], bounds[2], state);
  loop->setAttr(keepsSizesAttrName, builder.getUnitAttr());
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());

  // The maximum changes nothing, but shows that no slice is empty.
  SizeExpr start = size(loop.getInductionVar());
  bool isEven = step == 1 || divideExactly(length, step);
  SizeExpr count = isEven ? step : maxOf(minOf(length - start, step), 1);
  SmallVector<Value> next = body(start, count, loop.getRegionIterArgs());
  for (auto [value, initial] : llvm::zip_equal(next, state))
    value = conform(reshape(value, shape(initial)), initial.getType());
  if (!state.empty())
    scf::YieldOp::create(builder, loc, next);
  return loop.getResults();
}
