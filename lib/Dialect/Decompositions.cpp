//===- Decompositions.cpp - What each composite op means ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;

Value RopeOp::decompose(TensorBuilder &b) {
  int64_t last = getType().getRank() - 1, width = getWidth(), half = width / 2;
  Value cos = getCos(), sin = getSin();
  if (Value positions = getPositions()) {
    cos = b.gather(cos, positions, 0);
    sin = b.gather(sin, positions, 0);
  }

  bool interleaved = getLayout() == RopeLayout::Interleaved;
  auto firsts = [&](Value lanes) {
    return b.slice(lanes, last, 0, half, interleaved ? 2 : 1);
  };
  auto seconds = [&](Value lanes) {
    return b.slice(lanes, last, interleaved ? 1 : half, half,
                   interleaved ? 2 : 1);
  };
  auto pair = [&](Value first, Value second) {
    if (!interleaved)
      return b.concat({first, second}, last);
    Shape shape = b.shape(first);
    shape.back() = width;
    first = b.unsqueeze(first, last + 1);
    second = b.unsqueeze(second, last + 1);
    return b.reshape(b.concat({first, second}, last + 1), shape);
  };
  if (hasPairTables()) {
    cos = pair(cos, cos);
    sin = pair(sin, sin);
  }

  Value x = b.cast(b.slice(getInput(), last, 0, width), elementOf(cos));
  Value first = firsts(x), second = seconds(x);
  Value turned =
      getReversed() ? pair(second, b.neg(first)) : pair(b.neg(second), first);
  Value straight = b.mul(x, cos);
  Value rotated = b.add(straight, b.mul(turned, sin));
  rotated = b.cast(rotated, getType().getElementType());
  int64_t passed = getType().getDimSize(last) - width;
  if (passed == 0)
    return rotated;
  return b.concat({rotated, b.slice(getInput(), last, width, passed)}, last);
}

Value weft::repeatHeads(TensorBuilder &b, Value input, const SizeExpr &heads) {
  Shape shape = b.shape(input);
  if (b.areEqual(shape[1], heads))
    return input;
  Value repeated = b.broadcast(
      b.unsqueeze(input, 2),
      {shape[0], shape[1], floorDiv(heads, shape[1]), shape[2], shape[3]});
  shape[1] = heads;
  return b.reshape(repeated, shape);
}

static SizeExpr getFirstPosition(TensorBuilder &b, AttentionOp op) {
  return (op.getLength() ? b.size(op.getLength()) : b.size(op.getKey(), 2)) -
         b.size(op.getQuery(), 2);
}

static Value findVisible(TensorBuilder &b, AttentionOp::Adaptor op,
                         const SizeExpr &first) {
  Value visible = op.getMask();
  if (!op.getCausal() && !op.getWindow())
    return visible;
  Value key = b.iotaAlong(b.size(op.getKey(), 2), 3, 4);
  Value position = b.iotaAlong(b.size(op.getQuery(), 2), 2, 4);
  if (first != 0)
    position = b.add(position, b.fromSize(first));
  if (op.getCausal())
    visible = b.both(visible, b.le(key, position));
  if (std::optional<uint64_t> window = op.getWindow())
    visible = b.both(visible, b.lt(b.sub(position, b.fromSize(*window)), key));
  return visible;
}

Value weft::buildVisibility(TensorBuilder &b, AttentionOp op) {
  return findVisible(b, op, getFirstPosition(b, op));
}

Value weft::buildValidity(TensorBuilder &b, AttentionOp op, int64_t axis) {
  if (!op.getLength())
    return nullptr;
  Value key = b.iotaAlong(b.size(op.getKey(), 2), axis, 4);
  return b.lt(key, b.fromSize(b.size(op.getLength())));
}

/// Heads of `lhs` that share a head of `rhs` are stacked into one matrix.
static Value multiplyHeads(TensorBuilder &b, Value lhs, Value rhs) {
  Shape shape = b.shape(lhs);
  SizeExpr groups = b.size(rhs, 1);
  if (b.areEqual(shape[1], groups))
    return b.matmul(lhs, rhs);
  lhs = b.reshape(
      lhs, {shape[0], groups, floorDiv(shape[1], groups) * shape[2], shape[3]});
  shape[3] = b.size(rhs, 3);
  return b.reshape(b.matmul(lhs, rhs), shape);
}

Value weft::decomposeAttention(TensorBuilder &b, AttentionOp op,
                               ValueRange operands, const SizeExpr &first,
                               bool stacksGroups) {
  AttentionOp::Adaptor given(operands, op);
  SizeExpr heads = b.size(given.getQuery(), 1),
           keys = b.size(given.getKey(), 2);
  Value query = b.widen(given.getQuery());
  auto repeat = [&](Value shared) {
    return stacksGroups ? shared : repeatHeads(b, shared, heads);
  };
  Value key = repeat(b.widen(given.getKey()));
  Value value = b.widen(given.getValue());
  Type wide = elementOf(query);
  if (Value isValid = buildValidity(b, op, 2))
    value = b.select(isValid, value, b.scalar(wide, 0));
  value = repeat(value);

  Value scores = multiplyHeads(b, query, b.swapAxes(key, 2, 3));
  scores = b.scale(scores, op.getScale().convertToDouble());
  if (op.getSoftcap())
    scores = b.softcap(scores, op.getSoftcap()->convertToDouble());
  auto hide = [&](bool isDue) {
    if (Value visible = isDue ? findVisible(b, given, first) : Value())
      scores = b.select(visible, scores, b.scalar(wide, op.getFillValue()));
  };
  bool hidesLast = op.getFillValue() == -HUGE_VALF;
  hide(!hidesLast);
  if (given.getBias())
    scores = b.add(scores, b.cast(given.getBias(), wide));
  hide(hidesLast);
  if (Value isValid = buildValidity(b, op, 3))
    scores = b.select(isValid, scores, b.scalar(wide, -HUGE_VAL));
  if (given.getSinks()) {
    Shape column = b.shape(scores);
    column.back() = 1;
    Value sinks = b.reshape(b.cast(given.getSinks(), wide), {heads, 1, 1});
    scores = b.concat({scores, b.broadcast(sinks, column)}, 3);
  }

  Value weights = b.slice(b.softmax(scores, 3), 3, 0, keys);
  if (op.getNanGuard()) {
    Value isNumber = b.eq(weights, weights);
    weights = b.select(isNumber, weights, b.scalar(wide, 0));
  }
  return b.cast(multiplyHeads(b, weights, value), elementOf(given.getQuery()));
}

Value AttentionOp::decompose(TensorBuilder &b) {
  return decomposeAttention(b, *this, getOperands(),
                            getFirstPosition(b, *this));
}

Value KVUpdateOp::decompose(TensorBuilder &b) {
  return b.insert(getInput(), getPart(), getAxis(), b.size(getStart()));
}

Value NormOp::decompose(TensorBuilder &b) {
  int64_t last = getType().getRank() - 1;
  Value x = b.widen(getInput());
  Type wide = elementOf(x);
  if (getKind() == NormKind::Layer)
    x = b.sub(x, b.mean(x, last));
  Value power = b.mean(b.mul(x, x), last);
  power = b.add(power, b.scalar(wide, getEpsilon().convertToDouble()));
  x = b.div(x, b.map(ScalarKind::Sqrt, power));
  if (getScale())
    x = b.mul(x, b.cast(getScale(), wide));
  if (getBias())
    x = b.add(x, b.cast(getBias(), wide));
  return b.cast(x, getType().getElementType());
}

Value LinearOp::decompose(TensorBuilder &b) {
  Value weight = getWeight(), input = getInput();
  if (getReduces()) {
    input = b.widen(input);
    Type wide = elementOf(input);
    Value sum =
        b.create<AllReduceOp>(wide,
                              b.create<LinearOp>(wide, input, b.widen(weight),
                                                 Value(), getTransposed()),
                              IntegerAttr());
    return b.cast(getBias() ? b.add(sum, b.widen(getBias())) : sum,
                  elementOf(*this));
  }
  if (getTransposed())
    weight = b.swapAxes(weight, 0, 1);
  if (rankOf(input) == 1)
    input = b.unsqueeze(input, 0);
  Value result = b.reshape(b.matmul(input, weight), b.shape(getResult()));
  return getBias() ? b.add(result, getBias()) : result;
}

Value LMHeadOp::decompose(TensorBuilder &b) {
  Value logits = b.create<LinearOp>(getType().getElementType(), getInput(),
                                    getWeight(), getBias(), getTransposed());
  if (getScale())
    logits = b.scale(logits, getScale()->convertToDouble());
  if (getSoftcap())
    logits = b.softcap(logits, getSoftcap()->convertToDouble());
  return logits;
}

Value EmbeddingOp::decompose(TensorBuilder &b) {
  return b.gather(getTable(), getIds(), 0);
}

Value SoftmaxOp::decompose(TensorBuilder &b) {
  Value x = b.widen(getInput());
  x = b.map(ScalarKind::Exp, b.sub(x, b.reduce(Combiner::Max, x, getAxis())));
  x = b.div(x, b.reduce(Combiner::Add, x, getAxis()));
  return b.cast(x, getType().getElementType());
}

/// Multiplies the filter with a matrix that holds one window in each column.
Value ConvOp::decompose(TensorBuilder &b) {
  ArrayRef<int64_t> filter = getFilter().getType().getShape();
  int64_t spatial = getStrides().size(), groups = getGroups();
  Value patches = getInput();
  SmallVector<int64_t> order = {0, 1};
  for (int64_t i = 0; i < spatial; ++i) {
    patches = b.windows(patches, 2 + 2 * i, filter[2 + i], getStrides()[i],
                        getDilations()[i]);
    order.push_back(3 + 2 * i);
  }
  for (int64_t i = 0; i < spatial; ++i)
    order.push_back(2 + 2 * i);

  Shape shape = b.shape(getResult());
  int64_t depth = ShapedType::getNumElements(filter.drop_front());
  patches = b.reshape(
      b.transpose(patches, order),
      {shape[0], groups, depth, product(ArrayRef(shape).drop_front(2))});
  Value rows = b.reshape(getFilter(), {groups, filter[0] / groups, depth});
  return b.reshape(b.matmul(rows, patches), shape);
}
